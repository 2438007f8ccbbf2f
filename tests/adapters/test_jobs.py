"""Tools and jobs, the same in every framework."""

import re

import pytest
from langchain.agents import create_agent

from reprieve import UsageError
from reprieve.adapters.langchain import ReprieveMiddleware
from tests.adapters.frameworks import PROMPT, LangChain
from tests.adapters.scripts import RESULT, SLOW, Say, Script, use
from tests.support.cluster import until
from tests.support.pictures import write_screenshot_and_notebook


def test_a_completion_arrives_once_as_data_while_the_agent_works(play_each_way, run, tmp_path):
    def let_the_job_end(_seen):
        (tmp_path / "gate").touch()
        until(run.completions)
        return use("add", a=3, b=4)

    script = Script(use("shell", **SLOW), use("add", a=100), let_the_job_end, use("noop"), Say("done"))
    assert play_each_way(run, script) == "done"
    assert [job.promoted_by for job in run.jobs()] == ["soft"]
    assert "101" in script.seen[2].data.splitlines()
    assert [seen.data.count(RESULT) for seen in script.seen] == [0, 0, 0, 1, 1]
    assert {seen.user for seen in script.seen} == {PROMPT}
    assert run.completions() == []


def test_an_early_answer_waits_for_the_job_without_model_turns(play_each_way, start, gate_opens_when_awaited):
    run, script = start(steps=10), Script(use("shell", **SLOW), Say("still waiting"), Say("done"))
    assert play_each_way(run, script) == "done"
    assert [seen.data.count(RESULT) for seen in script.seen] == [0, 0, 1]
    assert script.seen[-1].user == PROMPT
    assert run.remaining().steps == 7


def test_a_result_that_the_model_waited_for_is_not_delivered_again(play, run, gate_opens_when_awaited):
    script = Script(use("shell", **SLOW), use("job_wait"), Say("done"))
    assert play(run, script) == "done"
    assert [seen.data.count(RESULT) for seen in script.seen] == [0, 0, 1]


def test_more_completions_than_one_reply_holds_come_before_the_next_model_call(play, run):
    for number in range(12):
        run.call("shell", {"command": f"echo result-$((100 + {number}))"}, background=True)
    until(lambda: len(run.completions()) == 12)
    script = Script(Say("done"))
    assert play(run, script) == "done"
    (seen,) = script.seen
    assert sorted(re.findall(r"result-(\d+)", seen.data)) == [str(100 + number) for number in range(12)]


def test_a_server_in_the_background_does_not_hold_up_the_answer(play, run):
    assert play(run, Script(use("shell", **SLOW, background=True), Say("it is up"))) == "it is up"
    assert [(job.promoted_by, job.done) for job in run.jobs()] == [("request", False)]


def test_a_repeated_call_runs_again_though_the_model_reuses_its_id(play, run, tmp_path):
    tally = use("shell", command="echo x >> tally")
    play(run, Script(tally, tally, Say("done")))
    assert (tmp_path / "tally").read_text() == "x\nx\n"


def test_mistakes_and_failures_go_back_to_the_model(play, run):
    wrong = [("add", {"a": "one"}), ("shell", {"command": "exit 3"}), ("job_cancel", {"id": "nope"})]
    script = Script(Say(calls=wrong), Say(calls=wrong), Say(calls=wrong), Say("gave up"))
    assert play(run, script) == "gave up"
    for complaint in ("bad arguments for add", "exit code 3", "job_list gives the ids"):
        assert script.seen[-1].data.count(complaint) == 3


def test_only_the_chosen_tools_and_the_job_tools_are_offered(play, run):
    script = Script(Say("done"))
    play(run, script, tools=["shell", "read_*"])
    tools = script.seen[0].tools
    assert {name for name in tools if not name.startswith("job_")} == {"shell", "read_file"}
    assert "job_wait" in tools
    assert [name for name in tools if "background" in tools[name]["properties"]] == ["shell"]


def test_a_tool_that_was_not_chosen_cannot_be_called(play, run, tmp_path):
    script = Script(use("shell", command="touch ran"), Say("done"))
    try:
        play(run, script, tools=["add"])
    except Exception as error:  # The OpenAI SDK raises, and the others tell the model.
        assert "shell not found" in str(error)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(("tools", "complaint"), [(["shel"], "did you mean shell"), ("shell", "a list")])
def test_a_wrong_choice_of_tools_is_explained(play, run, tools, complaint):
    with pytest.raises(UsageError, match=complaint):
        play(run, Script(Say("done")), tools=tools)


def test_a_model_reads_a_screenshot_and_a_notebook(play, run, tmp_path):
    write_screenshot_and_notebook(tmp_path)
    script = Script(use("read_file", path="shot.png"), use("read_file", path="plot.ipynb"), Say("done"))
    play(run, script)
    assert [seen.images for seen in script.seen] == [0, 1, 2]
    assert '[cell 0, id "plot", code]' in script.seen[-1].data


@pytest.mark.parametrize(("profile", "images"), [({"image_inputs": True}, 2), ({}, 0)])
def test_langchain_gives_a_model_images_only_as_its_profile_allows(run, tmp_path, profile, images):
    write_screenshot_and_notebook(tmp_path)
    script = Script(Say(calls=[("read_file", {"path": "shot.png"})] * 2), Say("done"))
    agent = create_agent(LangChain.model(script, profile=profile), middleware=[ReprieveMiddleware(run)])
    messages = agent.invoke({"messages": PROMPT})["messages"]
    seen = script.seen[-1]
    assert (seen.images, "cannot be shown" in seen.data, seen.user != PROMPT) == (
        images,
        not images,
        bool(images),
    )
    assert [each.type for each in messages] == ["human", "ai", "tool", "tool", "ai"]
    assert messages[2].artifact[0]["mimeType"] == "image/png"


def test_a_model_that_answers_while_a_job_needs_it_is_told_once(play, run):
    script = Script(use("shell", command="read line", interactive=True), Say("early"), Say("final"))
    assert play(run, script) == "final"
    assert [seen.data.count("may never end") for seen in script.seen] == [0, 0, 1]
    assert "waits for input" in script.seen[-1].data and [job.done for job in run.jobs()] == [False]
