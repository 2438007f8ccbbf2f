"""Where a call waits while some workers cannot take it."""

import json

import pytest

from reprieve_policies.limits.gates import all_gates
from reprieve_scheduler.ledger.keys import key
from reprieve_scheduler.results.outcome import outcome_from
from tests.ledger.scripted import LEASE, ScriptedLedger

CALL, SHARED, PARKED = "call-run", key("queue", "c"), key("parked_queue")


def join(ledger, worker, offer, rules=None):
    ledger.workers[worker] = {"serves": {"c": ""}, "offer": offer, "slots": 1}
    ledger.publish_offer(worker, offer, ["c"], b'{"rules":"{}"}', rules and all_gates(rules))
    ledger.beat(worker)


def leave(ledger, worker):
    del ledger.workers[worker]
    ledger.retire(worker, "left")


def queue_after(ledger, seconds):
    ledger.sweep(seconds, ledger.workers)
    assert ledger.read_fleet(["c"]).queues["c"].depth == 1
    queue = ledger.record(CALL).queue
    assert [json.loads(each)["headers"]["id"] for each in ledger.redis.lrange(queue, 0, -1)] == [CALL]
    return queue


@pytest.fixture
def ledger(redis):
    ledger = ScriptedLedger(redis)
    join(ledger, "ada", "old")
    join(ledger, "bob", "new")
    ledger.start_run("run")
    ledger.submit(CALL, unfit={"old": True})
    assert queue_after(ledger, 1) == key("direct_queue", "bob")
    return ledger


@pytest.mark.parametrize("trouble", ["draining", "silent", "gone"])
def test_a_call_waits_for_the_next_worker_that_can_take_it(ledger, trouble):
    if trouble == "draining":
        ledger.workers["bob"]["draining"] = True
    elif trouble == "silent":
        del ledger.workers["bob"]
    else:
        leave(ledger, "bob")
    assert queue_after(ledger, LEASE) == PARKED
    join(ledger, "cy", "newer")
    assert queue_after(ledger, 1) == key("direct_queue", "cy")
    leave(ledger, "ada")
    assert queue_after(ledger, 1) == SHARED


def test_a_call_moves_from_a_full_worker_to_a_free_one(ledger):
    ledger.workers["bob"]["busy"] = {"c": 1}
    join(ledger, "cy", "new")
    assert queue_after(ledger, 1) == key("direct_queue", "cy")


def test_an_offer_lapses_a_minute_after_its_last_worker_unless_it_is_the_last(ledger):
    def offers_after(seconds):
        ledger.sweep(seconds, ledger.workers)
        return {name for name in ledger.read_catalog() if name.startswith("offer:")}

    leave(ledger, "bob")
    assert offers_after(59) == {"offer:old", "offer:new"}
    assert offers_after(1) == {"offer:old"}
    leave(ledger, "ada")
    assert offers_after(600) == {"offer:old"}


def test_a_declined_call_leaves_no_pin_and_is_refused_once_every_offer_has_declined(ledger):
    ledger.submit("pinned-run", affinity="shell")
    for worker, offer, status in (("ada", "old", "queued"), ("bob", "new", "refused")):
        assert ledger.claim(f"pinned-run/{worker}", worker)
        ledger.decline(f"pinned-run/{worker}", "not here", [offer])
        assert (ledger.record("pinned-run").status, ledger.read_run("run").run.pins) == (status, {})


def test_a_declined_call_leaves_a_pin_that_another_call_has_used(ledger):
    for id in ("first-run", "second-run"):
        ledger.submit(id, affinity="shell")
        ledger.claim(f"{id}/1", "ada")
    ledger.decline("first-run/1", "it has no such tool", ["old"])
    assert ledger.read_run("run").run.pins == {"shell": "ada"}


def told(ledger, id):
    return str(outcome_from(ledger.read_call("run", id)))


def test_a_model_is_told_the_true_reason_that_a_call_has_not_started(ledger):
    for id in ("first-run", "second-run"):
        ledger.submit(id, affinity="shell", soft=50)
        ledger.claim("first-run/1", "ada")
    ledger.workers["ada"]["draining"] = True
    ledger.sweep(1, ledger.workers)
    assert "the worker that holds its state is busy" in told(ledger, "second-run")
    ledger.sweep(2 * LEASE, ["bob"])
    assert "the worker that holds its state is unreachable" in told(ledger, "second-run")
    ledger.workers["ada"]["draining"] = False
    leave(ledger, "bob")
    ledger.sweep(1, ledger.workers)
    assert "no ready c worker has t with these parameters" in told(ledger, CALL)


def test_a_reader_sees_the_offer_of_a_first_release_worker_before_any_sweep(ledger):
    ledger.redis.hset(key("catalog"), mapping={"version": "theirs", "rules": "{}", "tools:c": "[]"})
    lineup = json.loads(ledger.read_catalog()["lineup"])
    assert {each["id"] for each in lineup} == {"old", "new", "first-release"}


def test_a_sweep_of_the_first_release_does_not_take_our_turn(ledger):
    ledger.workers["bob"]["draining"] = True
    ledger.redis.delete(key("swept"))
    ledger.redis.set("reprieve:v1:swept", "steady")
    assert queue_after(ledger, 0) == PARKED
