"""Which events are raised, and when a worker is given each."""

import json

import pytest

from reprieve_scheduler.dispatch.webhook_status import webhook_statuses
from reprieve_scheduler.ledger.keys import key
from reprieve_scheduler.ledger.messages import Promotion, Report
from reprieve_scheduler.ledger.outbox import EndedAttempt
from reprieve_scheduler.ledger.records import StoredResult, WaitRecord
from tests.ledger.scripted import ABANDON_AFTER, LEASE, ScriptedLedger

TOP = {"": "url"}


@pytest.fixture
def ledger(redis):
    ledger = ScriptedLedger(redis)
    offer(ledger, "w", TOP)
    ledger.start_run("r")
    return ledger


def offer(ledger, worker, webhooks):
    id = f"offer{sorted((webhooks or {}).items())}"
    ledger.publish_offer(worker, id, ["c"], b"{}", [], webhooks)
    ledger.workers[worker] = {"offer": id}
    ledger.beat(worker)


def complete(ledger, *ids):
    for id in ids:
        ledger.now += 0.001
        ledger.submit(id, background=True)
        ledger.cancel(None, id, "")


def take(ledger, ended=(), urls=TOP, holding=(), uptime=10**6, at_once=16):
    under_way = {"": [each.event for each in holding]} if holding else {}
    return ledger.exchange_events(
        "w", urls, list(ended), under_way, at_once=at_once, lease=LEASE, uptime=uptime
    )


def ended(taken, **how):
    return [EndedAttempt(tenant=each.tenant, event=each.event, url="url", **how) for each in taken]


def ids(taken):
    return [json.loads(each.event)["data"]["id"] for each in taken]


def raised(ledger, type):
    events = map(json.loads, ledger.redis.zrange(key("outbox", ""), 0, -1))
    return [{"run": each["run"], **each["data"]} for each in events if each["type"] == type]


def status(ledger):
    return webhook_statuses(ledger.read_outboxes())[0]


def test_nothing_is_written_without_a_webhook(redis):
    offer(ledger := ScriptedLedger(redis), "w", None)
    ledger.start_run("r")
    complete(ledger, "a-r")
    ledger.close_run("r", False, "cli:someone")
    assert redis.keys("*outbox*") == [] and ledger.read_outboxes().outboxes == {}


def test_a_webhook_outlasts_its_workers_by_an_hour_when_others_take_their_place(ledger, redis):
    offer(ledger, "w", None)
    ledger.sweep(3500, beating=["w"])
    complete(ledger, "a-r")
    assert status(ledger).backlog == 1
    ledger.sweep(101, beating=["w"])
    complete(ledger, "b-r")
    assert redis.keys("*outbox*") == [] and ledger.read_outboxes().outboxes == {}


def test_with_no_worker_left_a_sweep_still_raises_events(ledger):
    ledger.submit("a-r", background=True)
    ledger.claim("a-r/1", "w")
    for _ in range(30):
        ledger.sweep(3)
    ledger.sweep(ABANDON_AFTER)
    assert raised(ledger, "job.completed") == [{"run": "r", "id": "a-r", "tool": "t", "status": "lost"}]
    assert raised(ledger, "run.closed") == [{"run": "r", "why": "abandoned"}]
    assert (status(ledger).backlog, status(ledger).advice) == (
        2,
        "no ready worker has this webhook in its settings",
    )


def test_a_result_that_its_caller_never_got_is_a_completion(ledger):
    ledger.submit("a-r", caller="gone")
    ledger.claim("a-r/1", "w")
    ledger.finish("a-r/1", Report(status="succeeded"))
    ledger.sweep(2)
    assert ids(take(ledger)) == ["a-r"]


@pytest.mark.parametrize(("by", "whys"), [("agent", []), ("token:blue", []), ("cli:ann", ["by an operator"])])
def test_a_run_is_reported_closed_unless_its_owner_closed_it(ledger, by, whys):
    ledger.start_run("child", "r")
    ledger.close_run("r", False, by)
    assert sorted(each["why"] for each in raised(ledger, "run.closed")) == [*whys, "its parent closed"]


def test_each_wait_that_needs_the_agent_is_reported_once(ledger):
    def reported(kind, promotion=None, **more):
        ledger.now += 0.01
        before = len(raised(ledger, "job.waiting"))
        waiting = kind and WaitRecord(kind=kind, **more)
        ledger.progress("a-r/1", StoredResult(), "", None, waiting=waiting, promotion=promotion)
        return [each["kind"] for each in raised(ledger, "job.waiting")[before:]]

    ledger.submit("a-r")
    ledger.claim("a-r/1", "w")
    assert reported("input") == []  # It is no job yet.
    assert reported("input", Promotion(early=True)) == ["input"]
    assert reported("input") == []
    assert reported("input", inputs=1) == ["input"]
    assert reported("timer") == reported("listening") == reported(None) == []
    assert reported("lock") == ["lock"]
    assert reported("network", detail="elsewhere") == reported(None) == []
    assert reported("network") == ["network"]


def test_a_long_silence_with_no_known_cause_is_reported_once(ledger):
    def reported(quiet):
        ledger.now += 0.01
        ledger.progress("a-r/1", StoredResult(), "", None, quiet=quiet)
        return [each["kind"] for each in raised(ledger, "job.waiting")]

    ledger.submit("a-r", background=True)
    ledger.claim("a-r/1", "w")
    assert reported(59) == []
    assert reported(61) == reported(121) == reported(1) == ["other"]
    assert reported(61) == ["other", "other"]


def test_a_tenants_events_go_to_its_own_webhook_or_else_the_top_level_one(ledger):
    offer(ledger, "other", {"blue": "b"})
    for tenant in ("blue", "green"):
        ledger.start_run(tenant, tenant=tenant)
    complete(ledger, "a-blue", "a-green", "a-r")
    assert take(ledger, urls={"red": "r"}) == []
    assert sorted(ids(take(ledger))) == ["a-green", "a-r"]
    assert [(each.tenant, each.webhook) for each in take(ledger, urls={"blue": "b"})] == [("blue", "blue")]
    offer(ledger, "third", {"": "another"})
    assert "disagree" in status(ledger).advice


def test_an_event_is_one_workers_until_that_stops_renewing_it(ledger):
    complete(ledger, "a-r", "b-r", "c-r")
    taken = take(ledger, at_once=2)
    assert ids(taken) == ["a-r", "b-r"]
    ledger.now += LEASE - 1
    assert take(ledger, holding=taken, at_once=2) == []
    ledger.now += LEASE - 1
    assert take(ledger, ended(take(ledger))) == []
    ledger.now += 2
    assert take(ledger) == taken


def test_a_failing_receiver_gets_few_retries_and_then_the_whole_backlog(ledger):
    complete(ledger, *(f"j{n}-r" for n in range(40)))
    assert take(ledger, ended(take(ledger, at_once=40), failure="down")) == []
    retried = []
    for _ in range(150):
        ledger.now += 2
        retried.append(len(taken := take(ledger)))
        assert take(ledger, ended(taken, failure="down")) == []
    assert retried[0] == 2 and 4 <= sum(retried[-50:]) <= 10
    assert (status(ledger).backlog, status(ledger).failing) == (40, True)
    ledger.now += 31
    assert take(ledger, ended(take(ledger, ended(take(ledger)), at_once=40))) == []
    assert (status(ledger).backlog, status(ledger).failing, status(ledger).last_failure) == (0, False, "down")


def test_events_that_always_fail_hold_up_no_other(ledger):
    complete(ledger, *(f"bad{n}-r" for n in range(10)))
    take(ledger, ended(take(ledger), failure="HTTP 400"))
    ledger.now += 0.5
    complete(ledger, "good-r")
    taken = take(ledger)
    assert ids(taken) == ["good-r"]
    take(ledger, ended(taken, failure="by chance"))
    ledger.now += 2
    assert "good-r" in ids(take(ledger))


def test_a_pause_holds_back_even_new_events(ledger):
    complete(ledger, "a-r")
    take(ledger, ended(take(ledger), failure="HTTP 429", pause=100))
    complete(ledger, "b-r")
    ledger.now += 99
    assert take(ledger) == [] and "asked for a pause" in status(ledger).advice
    ledger.now += 2
    assert ids(take(ledger, ended(take(ledger)))) == ["a-r"]


@pytest.mark.parametrize("cure", [{"uptime": 1}, {"urls": {"": "another"}}])
def test_a_receiver_that_is_gone_gets_nothing_until_a_worker_starts_or_the_url_changes(ledger, cure):
    complete(ledger, "a-r")
    take(ledger, ended(take(ledger), failure="HTTP 410", gone=True))
    ledger.now += 100
    assert take(ledger) == [] and "is gone" in status(ledger).advice
    assert ids(take(ledger, **cure)) == ["a-r"]


@pytest.mark.parametrize("by_sweep", [True, False])
def test_an_event_ends_with_its_runs_retention(ledger, redis, by_sweep):
    complete(ledger, "a-r")
    redis.delete(key("run", "r"))
    assert not (ledger.sweep(1) if by_sweep else take(ledger))
    assert not redis.exists(key("outbox", ""), key("outbox_due", ""))
    assert redis.hget(key("counters"), "webhooks||expired") == "1"


def test_a_full_outbox_drops_its_oldest(ledger, redis):
    complete(ledger, "first-r")
    redis.zadd(key("outbox", ""), dict.fromkeys(range(49_999), 2**50))
    complete(ledger, "last-r")
    assert (ids(take(ledger)), status(ledger).backlog) == (["last-r"], 50_000)
    assert redis.hget(key("counters"), "webhooks||dropped") == "1"
