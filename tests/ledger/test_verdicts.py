"""When the sweep gives up a worker, or a run."""

import pytest

from reprieve_scheduler.ledger.keys import key
from tests.ledger.scripted import ABANDON_AFTER, LEASE, LOST_AFTER, ScriptedLedger

CALL = "call-run"


@pytest.fixture
def ledger(redis):
    ledger = ScriptedLedger(redis)
    ledger.start_run("run")
    ledger.submit(CALL)
    ledger.claim(f"{CALL}/1", "silent")
    ledger.beat("silent")
    return ledger


def seconds_until_lost(ledger):
    began = ledger.now
    while ledger.record(CALL).status == "running" and ledger.now < began + 100:
        ledger.sweep(0.5)
    return ledger.now - began


@pytest.mark.parametrize(("lost_after", "expected"), [(60, 60), (1, 1.5 * LEASE)])
def test_a_silent_workers_call_is_lost_at_lost_after(ledger, lost_after, expected):
    ledger.beat("silent", lost_after)
    assert seconds_until_lost(ledger) == expected + 0.5


@pytest.mark.parametrize("lead", [0.25, 0], ids=["taking turns", "just ahead each time"])
def test_one_sweeper_with_a_bad_connection_cannot_put_off_a_rescue(ledger, lead):
    for _ in range(2 * LOST_AFTER + 2):
        ledger.sweep(0.5 - lead, recently_healthy=False)
        ledger.sweep(lead)
    assert ledger.record(CALL).status == "lost"


def test_suspicion_starts_afresh_after_an_outage(ledger):
    ledger.sweep(LEASE + 1)
    ledger.sweep(0.5)
    ledger.sweep(60, recently_healthy=False)
    assert seconds_until_lost(ledger) == LOST_AFTER - LEASE


def test_a_jump_of_the_clock_loses_no_call_of_a_worker_that_was_suspected(ledger):
    ledger.sweep(LEASE + 1)
    ledger.sweep(ABANDON_AFTER / 2)
    assert ledger.record(CALL).status == "running"
    ledger.sweep(60)
    assert ledger.record(CALL).status == "lost"


def test_a_jump_of_the_clock_abandons_only_the_runs_that_nobody_holds(ledger, redis):
    ledger.start_run("dropped")
    with redis.pubsub() as holder:
        holder.subscribe(key("run_channel", "run"))
        assert holder.get_message(timeout=30)["type"] == "subscribe"
        ledger.sweep(2 * ABANDON_AFTER)
    assert [bool(ledger.read_run(run).run.closed) for run in ("run", "dropped")] == [False, True]
    assert ledger.record(CALL).status == "running" and not ledger.record(CALL).stop


def test_a_caller_is_released_when_its_worker_goes_silent_unless_it_stated_its_soft_limit(ledger):
    for id, early in (("learned-run", "any"), ("stated-run", "input")):
        ledger.submit(id, soft=50, early=early)
        ledger.claim(f"{id}/1", "silent")
    ledger.sweep(LEASE + 1)
    ledger.sweep(LEASE / 2)
    assert [ledger.record(id).promoted_by for id in ("learned-run", "stated-run")] == ["soft", None]


def test_an_outage_after_the_first_suspicion_is_not_the_workers_silence(ledger):
    ledger.sweep(LEASE + 1, recently_healthy=False)
    ledger.sweep(10 * LOST_AFTER)
    assert ledger.record(CALL).status == "running"


def test_a_held_child_keeps_its_parent_open_through_a_jump_of_the_clock(ledger, redis):
    ledger.now += 1
    ledger.start_run("child", "run")
    with redis.pubsub() as holder:
        holder.subscribe(key("run_channel", "child"))
        assert holder.get_message(timeout=30)["type"] == "subscribe"
        ledger.sweep(2 * ABANDON_AFTER)
    assert not ledger.read_run("child").run.closed
