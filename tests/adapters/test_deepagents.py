"""Real deepagents agents on a run, with a scripted model."""

import asyncio
import re

import pytest
from deepagents import create_deep_agent

from reprieve import Budget
from reprieve.adapters.deepagents import ReprieveSandbox
from reprieve.adapters.langchain import ReprieveMiddleware
from tests.adapters.frameworks import FRAMEWORKS
from tests.adapters.scripts import RESULT, SLOW, Say, Script, use
from tests.support.gates import sh


def agent_on(run, script, **options):
    return create_deep_agent(FRAMEWORKS["langchain"].model(script), backend=ReprieveSandbox(run), **options)


def tool_replies(state):
    return [message.text for message in state["messages"] if message.type == "tool"]


@pytest.fixture(params=["blocking", "awaited"])
def converse(request, shared, run):
    async def awaited(script):
        async with shared.async_client() as client, await client.attach(run.id) as attached:
            return await agent_on(attached, script).ainvoke({"messages": "Go."})

    if request.param == "blocking":
        return lambda *lines: tool_replies(agent_on(run, Script(*lines)).invoke({"messages": "Go."}))
    return lambda *lines: tool_replies(asyncio.run(awaited(Script(*lines))))


def test_a_slow_command_is_promoted_and_the_model_collects_it_as_it_is_told(converse, run, tmp_path):
    def do_as_told(seen):
        (tmp_path / "gate").touch()
        return use("execute", command=re.search("execute `(.+?)`", seen.data)[1])

    slow = "while [ ! -e gate ]; do sleep 0.05; done; echo result-$((6 * 7))"
    notice, result = converse(use("execute", command=slow, timeout=1), do_as_told, Say("done"))
    [job] = run.jobs()
    assert job.id in notice and "will follow" not in notice and "exit code" not in notice
    assert "succeeded" in result and result.endswith(RESULT)
    assert not run.completions()


def test_the_file_tools_are_apart_from_the_models_shell_and_its_modules(converse, run, tmp_path):
    file, long = str(tmp_path / "a.txt"), "one " * 50_000
    (tmp_path / "json.py").write_text("raise SystemExit")
    replies = converse(
        use("execute", command="export PATH=/nowhere; echo failing; exit 3"),
        use("write_file", file_path=file, content=f"{long}\n"),
        use("edit_file", file_path=file, old_string=long, new_string="two"),
        use("read_file", file_path=file),
        use("delete", file_path=file),
        use("delete", file_path=file),
        Say("done"),
    )
    assert replies[0] == "failing\n\n[Command failed with exit code 3]"
    assert replies[3].endswith("two")
    assert "No such file" not in replies[4] and "No such file" in replies[5]


def test_a_long_output_reaches_the_model_cut_and_it_reads_the_rest_as_it_is_told(run):
    def do_as_told(seen):
        return use("execute", command=re.search(r"job_output id=\S+", seen.data)[0] + " pattern='^77777$'")

    script = Script(use("execute", command="seq 200000"), do_as_told, Say("done"))
    cut, found = tool_replies(agent_on(run, script).invoke({"messages": "Go."}))
    assert len(cut) < 40_000 and "\n77777\n" not in cut
    assert "77777" in found


def test_with_the_middleware_a_result_comes_unasked(run, gate_opens_when_awaited):
    script = Script(use("execute", **SLOW), Say("too early"), lambda seen: Say(seen.data))
    agent = agent_on(run, script, middleware=[ReprieveMiddleware(run, tools=[])])
    assert agent.invoke({"messages": "Go."})["messages"][-1].text.count(RESULT) == 1


@pytest.mark.parametrize(
    ("command", "reply"),
    [
        ("job_cancel {id}", "was cancelled"),
        ("job_wait --id={id} timeout=0", "Do not repeat it. "),
        ("job_list", "{id} (running"),
        ("job_wait id={id} timeout=soon", "not of type 'number'"),
        ("job_wait id={id} && touch ran", "Execute it alone"),
        ("job_output id='{id}", "job_output id=… cursor=…"),
    ],
)
def test_job_commands_as_models_type_them(run, command, reply):
    sandbox = ReprieveSandbox(run)
    job = sh(run, "echo up; sleep 60", until="up")
    answer = sandbox.execute(command.format(id=job.id))
    assert reply.format(id=job.id) in answer.output and answer.exit_code is None


def test_a_script_that_did_not_run_is_no_empty_folder(client, tmp_path):
    with client.start_run(tmp_path, env={"PATH": "/nowhere"}) as run:
        assert "python3" in ReprieveSandbox(run).ls(str(tmp_path)).error
    with client.start_run(tmp_path, budget=Budget(wall=0.01)) as run:
        assert "run.exec ended" in ReprieveSandbox(run).grep("text", str(tmp_path)).error


def test_the_default_hard_limit_advises_what_this_model_can_do_and_that_works(cluster, tmp_path):
    stack = cluster(categories={"shell": {"soft": 1, "soft_floor": 1, "hard_floor": 1, "hard_ceiling": 1}})
    stack.worker()
    with stack.client().start_run(tmp_path) as run:
        sandbox = ReprieveSandbox(run)
        assert "or use timeout=0" in sandbox.execute("sleep 60", timeout=30).output
        assert sandbox.execute("sleep 1.5", timeout=0).exit_code == 0


def test_what_deepagents_saves_under_the_root_stays_with_the_run_and_out_of_git(run, tmp_path):
    def report() -> str:
        """Gives more than deepagents lets a model read at once."""
        return "".join(f"line {number}\n" for number in range(20_000))

    def read_as_told(seen):
        path = re.search(r"/large_tool_results/[\w-]+", seen.data)[0]
        return use("read_file", file_path=path, offset=7777, limit=1)

    search = use("grep", pattern="line 19999", path="/large_tool_results/", output_mode="content")
    script = Script(use("report"), read_as_told, search, Say("done"))
    _, read, found = tool_replies(agent_on(run, script, tools=[report]).invoke({"messages": "Go."}))
    assert "line 7777" in read and "line 19999" in found
    assert len(list(tmp_path.glob(".deepagents/large_tool_results/*"))) == 1
    assert run.exec("git init -q; git status --short").stdout == b""
