import re
from pathlib import Path

import psutil
import pytest

from reprieve import tool
from tests.support.cluster import alive, until
from tests.support.gates import pids_in, printed, running


def test_arguments_and_results_are_typed(run):
    assert run.call("add", {"a": 2}).value == 3
    assert run.call("mirror", {"point": {"x": 1, "y": 2}, "schema": "z"}).value == {"x": 2, "y": 1}


def test_agents_learn_tools_from_workers(client):
    add = next(info for info in client.tools() if info.name == "add")
    assert (add.description, add.category, add.parameters["required"]) == (
        "Add two numbers.",
        "default",
        ["a"],
    )


def test_a_tool_has_a_context(run, tmp_path):
    outcome = run.call("whereabouts", hard=50)
    assert (outcome.output, outcome.value["workspace"]) == ("looking around\n", str(tmp_path))
    assert 0 < outcome.value["remaining"] <= 50


def test_one_runs_variables_do_not_reach_the_next(client, run, tmp_path):
    with client.start_run(tmp_path, env={"PRIVATE": "1"}) as other:
        assert other.call("whereabouts").value["env"]["PRIVATE"] == "1"
    assert "PRIVATE" not in run.call("whereabouts").value["env"]


def test_a_slow_python_call_is_promoted_and_delivered(run, tmp_path):
    job = run.call("until_file", {"path": "answer"}, soft=0.2)
    assert job.promoted
    printed(run, job, "waiting")
    (tmp_path / "draft").write_text("42")
    (tmp_path / "draft").rename(tmp_path / "answer")
    assert [done.value for done in run.completions(timeout=30)] == ["42"]


def test_a_tool_hears_of_its_cancellation_before_the_kill(run, tmp_path):
    job = run.call("tidy", background=True)
    printed(run, job, "started")
    assert run.cancel(job.id).status == "cancelled"
    assert (tmp_path / "tidied").exists()


@pytest.mark.parametrize(
    ("tool_name", "args", "named"),
    [
        ("misbehave", {"how": "segfault"}, "signal 11"),
        ("misbehave", {"how": "exit"}, "code 7"),
        ("misbehave", {"how": "raise"}, "ValueError: no such invoice"),
        ("misbehave", {"how": "huge"}, "max_result_size"),
        ("misbehave", {"how": "opaque"}, "not JSON"),
        ("hoard", {"megabytes": 400}, "limit is 300 MB"),
    ],
)
def test_a_broken_tool_fails_alone(run, tmp_path, tool_name, args, named):
    neighbour = run.call("until_file", {"path": "gate"}, background=True)
    outcome = run.call(tool_name, args)
    assert outcome.status == "failed" and named in outcome.error
    (tmp_path / "gate").touch()
    assert run.wait(neighbour.id, 30).status == "succeeded"


def test_a_worker_never_unpacks_a_value(run, shared):
    """Unpacked, these 2 MB take over 50, and the worker's loop would stand still meanwhile."""
    worker = psutil.Process(shared.shared_worker.pid)
    Path(f"/proc/{worker.pid}/clear_refs").write_text("5")  # Forgets its peak so far.
    before = worker.memory_info().rss
    assert len(run.wait(run.call("misbehave", {"how": "crowded"}).id, 60).value) == 250_000
    peak = int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{worker.pid}/status").read_text())[1]) * 1024
    assert peak - before < 30 * 2**20


def test_a_process_that_a_tool_leaves_behind_is_ended(run):
    pid = run.call("misbehave", {"how": "leak"}).value
    until(lambda: not alive(pid))


def test_runners_stay_warm_until_recycled_by_count_or_memory(cluster, tmp_path):
    stack = cluster(runners={"max_calls": 4, "max_memory": "150MB"})
    stack.worker("default")
    with stack.client().start_run(tmp_path) as run:
        pids = [run.call("whereabouts").value["pid"] for _ in range(12)]
        assert max(map(pids.count, pids)) == 4
        used = run.call("hoard", {"megabytes": 200}).value["pid"]
        until(lambda: not alive(used))


@pytest.mark.parametrize(
    ("source", "named"),
    [
        ("import absent_library", "No module named 'absent_library'"),
        ("x = 1", "no function marked with @tool"),
        ("from reprieve import tool\n@tool(category='wbe')\ndef f(): ...", "unknown category 'wbe'"),
    ],
)
def test_a_bad_tool_module_stops_the_worker_with_one_line(shared, tmp_path, source, named):
    (tmp_path / "mine.py").write_text(source)
    result = shared.command("worker", cwd=tmp_path, tool_modules=["mine"])
    assert result.returncode == 2 and named in result.stderr and result.stderr.count("\n") == 1


def test_a_tool_is_still_a_function():
    assert tool(soft="5s")(len_of)("abc") == 3


def len_of(text: str) -> int:
    return len(text)


# A runner cannot finish starting until the test lets it.
SLOW_IMPORT = """
import os, time
from tests.support.sample_tools import add, until_file
open("runners", "a").write(f"{os.getpid()}\\n")
while not os.path.exists("all-may-start"):
    try:
        os.rmdir("one-may-start")
        break
    except FileNotFoundError:
        time.sleep(0.02)
"""


def test_runs_take_turns_for_runners_and_idle_runners_go(cluster):
    stack = cluster(tool_modules=["slow_import"])
    (stack.folder / "slow_import.py").write_text(SLOW_IMPORT)
    (stack.folder / "one-may-start").mkdir()
    stack.worker(slots=2)
    client = stack.client()
    flooder, other = client.start_run(stack.folder), client.start_run(stack.folder)
    flood = [
        running(flooder, flooder.call("until_file", {"path": "gate"}, background=True)) for _ in range(4)
    ]
    late = running(other, other.call("add", {"a": 1}, background=True))
    (stack.folder / "one-may-start").mkdir()
    assert other.wait(late.id, 15).value == 2

    (stack.folder / "all-may-start").touch()
    for job in flood:
        printed(flooder, job, "waiting")
    (stack.folder / "gate").touch()
    assert {flooder.wait(job.id, 30).status for job in flood} == {"succeeded"}
    until(lambda: sum(map(alive, pids_in(stack.folder / "runners", 4))) == 2)


LIKE_A_PROGRAM = """
import atexit, os, pathlib, random, signal, time
from reprieve import tool

atexit.register(pathlib.Path(f"exited.{os.getpid()}").absolute().touch)
AT_IMPORT = [os.getpid(), random.random(), time.tzname[0], os.getsid(0), str(signal.getsignal(signal.SIGHUP))]

@tool
def at_import() -> list:
    return AT_IMPORT
"""


def test_a_forked_runner_starts_and_ends_like_a_program_of_its_own(cluster):
    stack = cluster(tool_modules=["like_a_program"], runners={"max_calls": 1})
    (stack.folder / "like_a_program.py").write_text(LIKE_A_PROGRAM)
    stack.worker("default", env={"TZ": "XYZ-3"})
    run = stack.client().start_run(stack.folder)
    first, second = (run.call("at_import").value for _ in range(2))
    assert first[0] != second[0] and first[1] != second[1]
    assert first[2:] == ["XYZ", first[0], "0"]
    assert until((stack.folder / f"exited.{first[0]}").exists)
