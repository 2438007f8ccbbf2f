import json
import logging
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reprieve import Budget, Expired, Remaining, RunClosed
from tests.support.cluster import alive, until
from tests.support.gates import gated, pids_in, running, sh


def expiry_of_next_step(run):
    with pytest.raises(Expired) as raised, run.step():
        pass
    return raised.value.expiry


def test_the_step_cap_is_shared_by_every_handle(shared, client, tmp_path):
    with client.start_run(tmp_path, budget=Budget(steps=2)) as run, shared.client() as elsewhere:
        for handle in (run, elsewhere.attach(run.id)):
            with handle.step():
                assert handle.call("noop").status == "succeeded"
        expiry = expiry_of_next_step(run)
    assert (expiry.clock, expiry.step, expiry.remaining["steps"]) == ("run_step_cap", 2, 0)


def test_a_tenth_of_the_tokens_is_held_back_for_landing(client, tmp_path):
    with client.start_run(tmp_path, budget=Budget(tokens=1000)) as run:
        run.spend(tokens=300)
        assert run.remaining() == Remaining(tokens=600)
        run.spend(tokens=620)
        assert run.call("noop").expiry.clock == "run_token_cap"
        assert expiry_of_next_step(run).clock == "run_token_cap"
        assert run.land().tokens_left == 80


def test_the_working_deadline_ends_calls_and_jobs(client, tmp_path):
    with client.start_run(tmp_path, budget=Budget(wall=30, reserve=0.9)) as run:
        job = sh(run, "sleep 600 & echo $! >pids; wait", background=True)
        outcome = sh(run, "sleep 601")
        assert outcome.limits.soft == outcome.limits.hard <= 3
        for ended in (outcome, run.wait(job.id, 30)):
            assert (ended.status, ended.expiry.clock) == ("timed_out", "run_wall_clock")
        assert not outcome.promoted and not alive(*pids_in(tmp_path / "pids"))
        assert expiry_of_next_step(run).clock == "run_wall_clock"
        assert 0 < run.land().seconds_left <= 27


def test_a_call_that_cannot_get_useful_time_is_refused(client, tmp_path):
    with client.start_run(tmp_path, budget=Budget(wall=1)) as run:
        outcome = sh(run, "touch ran")
        assert (outcome.status, outcome.expiry.clock) == ("refused", "insufficient_budget")
        assert expiry_of_next_step(run).clock == "run_wall_clock"
    assert not (tmp_path / "ran").exists()


@pytest.mark.redis_only
def test_a_steps_deadline_promotes_its_calls_and_refuses_more(client, tmp_path, caplog):
    caplog.set_level(logging.INFO, "reprieve.events")
    with client.start_run(tmp_path, budget=Budget(step=2, wall=600), agent="ann") as run:
        with run.step() as step:
            assert (step.remaining().seconds or 0) <= 2 < run.remaining().seconds
            job = running(run, run.call("shell", gated()))
            until(lambda: step.remaining().seconds == 0)
            late = run.call("noop")
        with run.step():
            assert run.call("noop").status != "refused"
    assert job.promoted_by == "step"
    assert (late.status, late.expiry.clock, late.expiry.step) == ("refused", "step_deadline", 1)
    assert [call.id for call in late.expiry.in_flight] == [job.id]
    [logged] = [event for event in map(json.loads, caplog.messages) if event.get("id") == late.id]
    assert (logged["kind"], logged["agent"], logged["expiry"]["remaining"]["step"]) == ("refusal", "ann", 0)


def test_children_inherit_charge_and_end_with_their_parent(client, tmp_path):
    with client.start_run(tmp_path, budget=Budget(wall=100, steps=3, tokens=1000), env={"A": "1"}) as parent:
        child = parent.child(budget=Budget(wall=10_000, steps=50))
        grandchild = child.child()
        assert child.remaining().seconds < parent.remaining().seconds
        with grandchild.step():
            grandchild.spend(tokens=100)
            assert sh(grandchild, "echo $A").output == "1\n"
        assert (parent.remaining().steps, parent.remaining().tokens) == (2, 800)
        parent.spend(tokens=800)
        job = sh(child, "true")
        assert job.expiry.clock == expiry_of_next_step(grandchild).clock == "run_token_cap"
    with pytest.raises(RunClosed, match="parent"):
        grandchild.call("noop")


def test_closing_a_parent_ends_its_childrens_jobs(run):
    child = run.child()
    job = running(child, child.call("shell", gated(), background=True))
    run.close()
    assert child.get(job.id).status == "cancelled"


def test_caps_are_never_overspent_from_many_clients(shared, client, tmp_path):
    def granted(action):
        try:
            action()
        except Expired:
            return False
        return True

    def take_step(run):
        with run.step():
            pass

    with client.start_run(tmp_path, budget=Budget(steps=40, tokens=1000, reserve=0)) as parent:
        clients = [shared.client() for _ in range(4)]
        children = [other.attach(parent.id).child() for other in clients for _ in range(2)]
        with ThreadPoolExecutor(16) as threads:
            assert sum(threads.map(lambda run: granted(lambda: take_step(run)), children * 20)) == 40
            assert (
                sum(threads.map(lambda run: granted(lambda: run.spend(30, strict=True)), children * 20)) == 33
            )
        assert parent.remaining() == Remaining(steps=0, tokens=10)

    with client.start_run(tmp_path, budget=Budget(calls_per_step=7)) as run, run.step():
        handles = [other.attach(run.id) for other in clients] * 10
        with ThreadPoolExecutor(16) as threads:
            outcomes = list(threads.map(lambda handle: handle.call("noop"), handles))
    assert [outcome.expiry.clock for outcome in outcomes if outcome.status == "refused"] == [
        "step_call_cap"
    ] * 33


durations = st.none() | st.floats(0.5, 1e5)
budgets = st.builds(
    Budget,
    wall=st.none() | st.floats(200, 1e5),
    step=durations,
    steps=st.none() | st.integers(1, 100),
    tokens=st.none() | st.integers(100, 10**9),
    reserve=st.floats(0, 0.5),
)


@settings(max_examples=60)
@given(chain=st.lists(budgets, min_size=1, max_size=3), soft=durations, hard=durations | st.just("run"))
def test_no_limit_exceeds_its_parents_remainder(client, chain, soft, hard):
    def within(inner, outer):
        return outer is None or (inner is not None and inner <= outer + 1e-3)

    with client.start_run("/", budget=chain[0]) as run:
        for budget in chain[1:]:
            above, run = run.remaining(), run.child(budget=budget)
            assert all(
                within(getattr(run.remaining(), unit), getattr(above, unit))
                for unit in ("seconds", "steps", "tokens")
            )
        with run.step() as step:
            of_run, of_step = run.remaining().seconds, step.remaining().seconds
            limits = run.call("noop", soft=soft, hard=hard).limits
    assert within(of_step, of_run) and within(limits.soft, of_step) and within(limits.hard, of_run)
    assert within(limits.soft, soft) and (hard == "run" or within(limits.hard, hard))


def test_a_steps_deadline_promotes_a_call_whose_own_limit_kills(client, tmp_path):
    with client.start_run(tmp_path, budget=Budget(step=1)) as run, run.step():
        job = run.call("shell", gated(), soft=100, on_soft="kill")
        assert (job.done, job.promoted_by, job.limits.hard) == (False, "step", 100)


def test_a_refused_strict_spend_leaves_the_run_going(client, tmp_path):
    with client.start_run(tmp_path, budget=Budget(tokens=1000)) as run:
        with pytest.raises(Expired, match="run_token_cap"):
            run.spend(901, strict=True)
        with run.step():
            run.spend(900, strict=True)


def test_a_run_that_lands_on_a_refused_spend_names_the_token_cap(client, tmp_path):
    with client.start_run(tmp_path, budget=Budget(tokens=1000)) as run:
        with pytest.raises(Expired):
            run.spend(901, strict=True)
        assert run.land().expiry.clock == "run_token_cap"
