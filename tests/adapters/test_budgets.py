"""Steps, tokens, time and the landing, the same in every framework."""

import pytest

from tests.adapters.frameworks import FRAMEWORKS, PROMPT
from tests.adapters.scripts import HANG, RESULT, SLOW, Say, Script, use

# Under a third of a second to work in, and a landing that need not hurry.
SHORT_WALL = {"wall": 60, "reserve": 0.995}


def test_spent_steps_end_in_one_call_without_tools(play_each_way, start, client):
    run, script, landings = start(steps=2), Script(use("add", a=100)), []
    assert play_each_way(run, script, on_landing=landings.append) == "partial answer"
    assert [bool(seen.tools) for seen in script.seen] == [True, True, False]
    last = script.seen[-1]
    assert "run_step_cap" in last.data
    assert last.user == PROMPT
    assert "Be brief." in last.instructions and "final answer" in last.instructions
    assert [(each.expiry.clock, each.summary) for each in landings] == [("run_step_cap", "partial answer")]
    with client.start_run(resume=run.id) as again:
        assert "partial answer" in again.resumed.briefing


def test_on_landing_can_use_the_blocking_client(play, start):
    run, seen = start(steps=1), []
    play(run, Script(use("noop")), on_landing=lambda _: seen.append(run.remaining().steps))
    assert seen == [0]


def test_a_landed_run_makes_no_more_model_calls(play, start):
    run, later = start(steps=1), Script(Say("more"))
    play(run, Script(use("noop")))
    assert play(run, later) == "partial answer"
    assert later.seen == []


def test_an_answer_on_the_last_step_is_not_partial(play, start):
    landings = []
    assert play(start(steps=1), Script(Say("done")), on_landing=landings.append) == "done"
    assert landings == []


def test_a_job_that_outlasts_the_last_step_still_informs_the_answer(play, start, gate_opens_when_awaited):
    script = Script(use("shell", **SLOW), Say("still waiting"))
    assert play(start(steps=2), script) == "partial answer"
    assert RESULT in script.seen[-1].data


def test_tokens_are_charged_and_cap_the_output(play, start):
    run = start(tokens=10_000)
    script = Script(Say(calls=[("noop", {})], input_tokens=2900, output_tokens=100))
    assert play(run, script) == "partial answer"
    # 9,000 and 6,000 are more than some models accept. The landing has the reserve.
    assert [seen.max_tokens for seen in script.seen] == [None, None, 3000, 1000]
    assert run.land().tokens_left == 1000 - 15


@pytest.mark.parametrize(("tokens", "own", "sent"), [(10**6, 50, 50), (1000, 50, 50), (10_000, 20_000, 9000)])
def test_the_users_own_cap_is_only_ever_lowered(play, start, tokens, own, sent):
    script = Script(Say("done"))
    play(start(tokens=tokens), script, max_tokens=own)
    assert script.seen[0].max_tokens == sent


@pytest.mark.parametrize("cut_short", [Say("The answer i", output_tokens=900), ValueError("incomplete")])
def test_a_reply_that_the_cap_cut_short_is_not_the_answer(play, start, cut_short):
    assert play(start(tokens=1000), Script(cut_short)) == "partial answer"


def test_an_overspent_reserve_still_leaves_room_to_answer(play, start):
    script = Script(Say(calls=[("noop", {})], input_tokens=5000))
    assert play(start(tokens=1000), script) == "partial answer"
    assert script.seen[-1].max_tokens == 256


@pytest.mark.parametrize("name", ["pydantic_ai", "openai_agents"])
def test_the_timeout_is_what_the_step_has_left(name, start):
    script = Script(Say("done"))
    FRAMEWORKS[name].blocking(start(wall=5000, step=500), script)
    assert 0 < script.seen[0].timeout <= 500


def test_a_model_call_that_outlasts_the_run_ends_in_a_landing(play_each_way, start):
    script = Script(HANG)
    assert play_each_way(start(**SHORT_WALL), script) == "partial answer"
    assert "run_wall_clock" in script.seen[-1].data


def test_a_job_that_outlasts_the_run_ends_in_a_landing(play, start):
    run = start(wall=60, reserve=0.975)
    assert play(run, Script(use("shell", **SLOW), Say("still waiting"))) == "partial answer"
    assert all(job.done for job in run.jobs())


def test_one_timeout_costs_a_step_and_not_the_run(play_each_way, start):
    run = start(steps=10)
    assert play_each_way(run, Script(TimeoutError(), use("noop"), TimeoutError(), Say("done"))) == "done"
    assert run.remaining().steps == 6


def test_a_model_that_always_hangs_still_leaves_an_answer(play, start):
    answer = play(start(step=0.1), Script(HANG, landing=HANG))
    assert answer == "Partial: the run was stopped early, and the model gave no last answer."


@pytest.mark.parametrize("last_words", [RuntimeError("overloaded"), use("shell", command="touch ran")])
def test_without_last_words_the_answer_lists_the_calls(play_each_way, start, last_words, tmp_path):
    answer = play_each_way(start(steps=1), Script(use("shell", command="true"), landing=last_words))
    assert "(run_step_cap)" in answer
    assert answer.endswith("- shell true: succeeded")
    assert not (tmp_path / "ran").exists()


def test_other_errors_of_the_model_are_raised(play_each_way, start):
    with pytest.raises(RuntimeError, match="bad key"):
        play_each_way(start(tokens=100_000), Script(RuntimeError("bad key")))
