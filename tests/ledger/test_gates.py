"""Who gets through `rate`, `concurrency` and `max_running`, and when."""

import json
import random

import pytest

from reprieve_policies.limits.gates import gates_for
from reprieve_policies.limits.rules import Rules
from reprieve_scheduler.ledger.keys import key
from reprieve_scheduler.ledger.messages import Report
from reprieve_scheduler.ledger.records import CallRecord
from reprieve_scheduler.results.job_state import activity
from reprieve_scheduler.results.outcome import outcome_from
from tests.ledger.scripted import MAX_QUEUE, ScriptedLedger, parse_exactly
from tests.ledger.test_routing import join, leave
from tests.ledger.test_shares import MANY, in_small_scripts

RULES = Rules(
    tools={"pay_*": {"concurrency": 1}, "ask": {"rate": "2/3s"}, "both": {"rate": "3/2s", "concurrency": 2}},
    tenant_rules={"blue": {"max_running": 2}, "green": {}},
)
DONE = Report(status="succeeded")


@pytest.fixture
def ledger(redis):
    ledger = ScriptedLedger(redis)
    join(ledger, "ada", "offer", RULES)
    for run in ("run", "blue", "green"):
        ledger.start_run(run)
    return ledger


def submit(ledger, tool, *ids, **fields):
    """A run has the name of its tenant."""
    for id in ids:
        gates = gates_for(RULES, tool, id.partition("-")[2])
        ledger.submit(id, **{"tool": tool, "gates": gates, "background": True} | fields)


def sent(ledger):
    """The calls that have a Celery message."""
    lists = ledger.redis.keys("reprieve.*@*")
    return sorted(
        json.loads(each)["headers"]["id"] for name in lists for each in ledger.redis.lrange(name, 0, -1)
    )


def start(ledger, id, worker="ada", attempt=1):
    for name in ledger.redis.keys("reprieve.*@*"):
        for message in ledger.redis.lrange(name, 0, -1):
            if json.loads(message)["headers"]["id"] == id:
                ledger.redis.lrem(name, 1, message)
    assert ledger.claim(f"{id}/{attempt}", worker)
    ledger.pace(f"{id}/{attempt}")


def read(ledger, id):
    return outcome_from(ledger.read_call(id.partition("-")[2], id))


def test_tools_share_the_limit_of_the_most_specific_pattern_that_sets_it():
    rules = Rules(tools={"pay_*": {"rate": "1/s", "concurrency": 2}, "pay_status": {"rate": "9/m"}})
    gates = [(gate.name, gate.most, gate.period) for gate in gates_for(rules, "pay_status")]
    assert gates == [("concurrency:pay_*", 2, None), ("rate:pay_status", 9, 60)]
    assert gates_for(rules, "shell") is None


@pytest.mark.parametrize("ending", ["finish", "cancel queued", "cancel running", "close", "death", "timeout"])
def test_every_ending_passes_the_place_on_in_order(ledger, ending):
    submit(ledger, "pay_a", "a-green")
    ledger.sweep(3, ledger.workers)
    submit(ledger, "pay_b", "z-run", "b-run")
    assert sent(ledger) == ["a-green"]
    assert not ledger.claim("z-run/1", "ada")
    if ending in ("finish", "cancel running", "death"):
        start(ledger, "a-green", "bob")
    if ending.startswith("cancel"):
        ledger.cancel("green", "a-green", "no")
    if ending in ("finish", "cancel running"):
        assert sent(ledger) == []
        ledger.finish("a-green/1", DONE)
    elif ending == "close":
        ledger.close_run("green", False)
    elif ending == "death":
        ledger.retire("bob", "died")
    elif ending == "timeout":
        ledger.sweep(MAX_QUEUE - 2, ledger.workers)
    assert sent(ledger) == ["z-run"]


def test_a_rate_counts_from_when_each_tool_began(ledger):
    submit(ledger, "ask", "a-run", "b-run", "c-run", "d-run")
    ledger.sweep(5, ledger.workers)
    assert sent(ledger) == ["a-run", "b-run"]
    start(ledger, "a-run")
    ledger.now += 1
    start(ledger, "b-run")
    ledger.finish("b-run/1", DONE)
    ledger.sweep(1, ledger.workers)
    assert sent(ledger) == []
    ledger.now += 1
    ledger.pace("a-run/1")
    assert sent(ledger) == ["c-run"]
    ledger.sweep(1, ledger.workers)
    assert sent(ledger) == ["c-run", "d-run"]


def test_a_retry_keeps_its_turn_and_counts_as_another_start(ledger):
    submit(ledger, "ask", "a-run", "b-run", "c-run", "d-run", background=False, idempotent=True)
    start(ledger, "a-run", "bob")
    start(ledger, "b-run")
    ledger.retire("bob", "died")
    assert sent(ledger) == []
    ledger.sweep(3, ledger.workers)
    assert sent(ledger) == ["a-run", "c-run"]


def test_a_held_call_holds_up_no_other_tool_or_tenant(ledger):
    submit(ledger, "pay_a", "a-blue", "b-blue")
    submit(ledger, "free", "c-blue", "d-blue", "e-green")
    submit(ledger, "ask", "f-blue", "g-green")
    submit(ledger, "pay_a", "h-green")
    assert sent(ledger) == ["a-blue", "c-blue", "e-green", "g-green"]
    for cancelled, admitted in [("c-blue", "d-blue"), ("a-blue", "b-blue"), ("d-blue", "f-blue")]:
        before = sent(ledger)
        ledger.cancel("blue", cancelled, "no")
        assert set(sent(ledger)) - set(before) == {admitted}


def test_what_a_call_leaves_running_keeps_its_place(ledger):
    submit(ledger, "free", "a-blue", "b-blue", "c-blue")
    start(ledger, "a-blue")
    ledger.finish("a-blue/1", Report(status="succeeded", leftover="left-blue/1"))
    assert sent(ledger) == ["b-blue"]
    ledger.finish("left-blue/1", DONE)
    assert sent(ledger) == ["b-blue", "c-blue"]


def test_a_held_call_learns_that_the_worker_with_its_state_is_gone(ledger):
    join(ledger, "bob", "offer", RULES)
    submit(ledger, "pay_a", "a-run", affinity="browser")
    start(ledger, "a-run", "bob")
    submit(ledger, "pay_a", "b-green")
    submit(ledger, "pay_a", "c-run", affinity="browser")
    leave(ledger, "bob")
    ledger.cancel("green", "b-green", "no")
    ledger.sweep(1, ledger.workers)
    assert "state it held for this run is gone" in read(ledger, "c-run").error


@pytest.mark.parametrize(("tool", "gate"), [("pay_a", "concurrency:pay_*"), ("free", "tenant:blue")])
def test_calls_from_before_any_worker_are_held_to_its_limits(redis, tool, gate):
    ledger, ids = ScriptedLedger(redis), ["a-blue", "b-blue", "c-blue"]
    ledger.start_run("blue", tenant="blue")
    for id in ids:
        ledger.submit(id, tool=tool)
    join(ledger, "ada", "offer", RULES)
    for id in ids:
        ledger.claim(f"{id}/1", "ada", gates_for(RULES, tool))
    assert ledger.record("c-blue").held_by == gate


def test_a_call_gets_its_turn_while_others_keep_its_two_limits_full_by_turns(ledger):
    submit(ledger, "pay_a", "pay0-green")
    submit(ledger, "free", "server-blue", "free0-blue")
    submit(ledger, "pay_a", "both-blue")
    for n in range(3):
        submit(ledger, "pay_a", f"pay{n + 1}-green")
        submit(ledger, "free", f"free{n + 1}-blue")
        ledger.cancel("green", f"pay{n}-green", "done")
        ledger.cancel("blue", f"free{n}-blue", "done")
    assert sent(ledger) == ["both-blue", "server-blue"]


def test_a_call_whose_tenant_stays_full_keeps_no_shared_place_from_others(ledger):
    submit(ledger, "free", "one-blue", "two-blue")
    submit(ledger, "pay_a", "both-blue")
    for n in range(3):
        submit(ledger, "pay_a", f"pay{n}-green")
        assert f"pay{n}-green" in sent(ledger)
        ledger.cancel("green", f"pay{n}-green", "done")
        ledger.sweep(1, ledger.workers)


def test_the_notice_names_the_jobs_that_hold_the_places_but_not_another_tenants(ledger):
    ledger.start_run("other", tenant="other")
    for id, tool in (("a-blue", "free"), ("b-blue", "free"), ("c-other", "pay_a")):
        submit(ledger, tool, id)
        start(ledger, id)
    submit(ledger, "free", "held-blue")
    submit(ledger, "pay_a", "held-green")
    assert "The places are held by jobs a-blue, b-blue." in str(read(ledger, "held-blue"))
    assert activity(read(ledger, "held-blue")).endswith("held by jobs a-blue, b-blue")
    assert "c-other" not in str(read(ledger, "held-green"))


@pytest.mark.parametrize(
    ("tool", "cause"),
    [
        ("pay_a", "pay_* is limited to 1 at once (concurrency)"),
        ("ask", "ask is limited to 2/3s (rate)"),
        ("free", "tenant blue is limited to 2 at once, jobs included (max_running)"),
    ],
)
def test_a_model_reads_the_true_cause(ledger, tool, cause):
    run = "blue" if tool == "free" else "run"
    submit(ledger, tool, f"a-{run}", f"b-{run}")
    submit(ledger, tool, id := f"c-{run}", background=False)
    for _ in range(3):
        ledger.sweep(3, ledger.workers)
    assert str(read(ledger, id)).startswith(f"[Job {id} has not started: {cause}, so calls wait their turn.")
    assert activity(read(ledger, id)).startswith(cause)
    assert ledger.record(id).missing is None and id not in sent(ledger)
    if tool != "ask":
        for each in sent(ledger):
            start(ledger, each)
        ledger.sweep(MAX_QUEUE, ledger.workers)
        assert read(ledger, id).error == f"never started: {cause}, so calls wait their turn"


def test_no_script_grows_with_the_backlog_and_nothing_is_left(ledger):
    submit(ledger, "pay_a", "first-green")
    submit(ledger, "pay_a", *(f"c{n}-blue" for n in range(MANY)))
    with in_small_scripts(ledger, most_commands=150):
        ledger.cancel("green", "first-green", "no")
        submit(ledger, "pay_a", "last-blue")
    assert ledger.read_fleet(["c"]).queues["c"].held_back == MANY
    with in_small_scripts(ledger):
        ledger.close_run("blue", True)
    assert not [name for kind in ("gate", "line", "held-back") for name in ledger.redis.keys(f"*:{kind}*")]


def test_random_histories_keep_every_limit_and_strand_no_call(ledger):
    chance, waiting, running, starts = random.Random(7), {}, {}, []
    for n in range(300):
        ready, action = sent(ledger), chance.choice(["submit", "start", "start", "finish", "cancel", "wait"])
        if action == "submit" or n < 30:
            id = f"c{n}-{chance.choice(['blue', 'green'])}"
            waiting[id] = chance.choice(["pay_a", "both", "free"])
            submit(ledger, waiting[id], id)
        elif action == "start" and ready:
            start(ledger, id := chance.choice(ready))
            running[id] = waiting.pop(id)
            starts += [ledger.now] * (running[id] == "both")
        elif action == "finish" and running:
            ledger.finish(f"{(id := chance.choice(list(running)))}/1", DONE)
            del running[id]
        elif action == "cancel" and waiting:
            id = chance.choice(list(waiting))
            ledger.cancel(id.partition("-")[2], id, "no")
            del waiting[id]
        elif action == "wait" and n % 3 == 0:
            ledger.sweep(1, ledger.workers)
        stored = ledger.redis.hgetall(key("store", "blue")) | ledger.redis.hgetall(key("store", "green"))
        records = {id: parse_exactly(CallRecord, stored[id]) for id in waiting}
        waiting = {id: tool for id, tool in waiting.items() if not records[id].finished}
        placed = running | {id: waiting[id] for id in sent(ledger)}
        tools, recent = list(placed.values()), sum(ledger.now - each < 2 for each in starts)
        held = {id: records[id] for id in waiting.keys() - placed.keys()}
        kept = [gate.name for call in held.values() for gate in call.gates[: call.permits_kept or 0]]
        room = {
            "tenant:blue": 2 - sum(id.endswith("blue") for id in placed),
            "concurrency:pay_*": 1 - tools.count("pay_a"),
            "concurrency:both": 2 - tools.count("both"),
            "rate:both": 3 - recent - [waiting.get(id) for id in placed].count("both"),
        }
        room = {name: left - kept.count(name) for name, left in room.items()}
        assert min(room.values()) >= 0
        for call in held.values():
            assert 0 in (room[gate.name] for gate in call.gates[call.permits_kept or 0 :])
    assert len(starts) > 3


@pytest.mark.parametrize("rate", ["100/s", None])
def test_held_calls_follow_a_limit_that_is_raised_or_lifted(ledger, rate):
    slow, raised = (Rules(tools={"ask": {"rate": each}}) for each in ("1/h", rate))
    ledger.now += 1
    join(ledger, "ada", "slow", slow)
    submit(ledger, "ask", "a-run", "b-run", gates=gates_for(slow, "ask"))
    start(ledger, "a-run")
    leave(ledger, "ada")
    ledger.now += 1
    join(ledger, "bob", "raised", raised)
    ledger.sweep(0, ledger.workers)
    submit(ledger, "ask", "c-run", gates=gates_for(raised, "ask"))
    assert sent(ledger) == ["b-run", "c-run"]
