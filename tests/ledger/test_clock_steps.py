"""Redis's clock steps back an hour, as when it is corrected or a replica takes over."""

import pytest

from reprieve_scheduler.ledger.keys import key
from reprieve_scheduler.ledger.messages import Report
from tests.ledger.scripted import COOLDOWN, FAILURES, LOST_AFTER
from tests.ledger.test_gates import ledger, sent, start, submit

__all__ = ["ledger"]


def step_back(ledger):
    ledger.sweep(1, ledger.workers)
    ledger.redis.expire(key("swept"), 3600)  # Its lifetime is by the same clock.
    ledger.now -= 3600


def pass_time(ledger, seconds):
    for _ in range(int(seconds)):
        ledger.now += 1
        ledger.sweep(0, ["ada"])


@pytest.mark.parametrize("suspected", [False, True])
def test_a_silent_worker_is_still_given_up(ledger, suspected):
    ledger.submit("a-run")
    start(ledger, "a-run", "bob")
    ledger.beat("bob")
    pass_time(ledger, 6 * suspected)
    step_back(ledger)
    pass_time(ledger, LOST_AFTER + 3)
    assert ledger.record("a-run").status == "lost" and ledger.record("a-run").ran >= 0


def test_a_rate_lets_calls_through_a_period_later(ledger):
    submit(ledger, "ask", "a-run", "b-run", "c-run")
    for id in sent(ledger):
        start(ledger, id)
    step_back(ledger)
    pass_time(ledger, 2)
    assert sent(ledger) == []
    pass_time(ledger, 2)
    assert sent(ledger) == ["c-run"]


def test_messages_are_sent_again_only_if_they_have_vanished(ledger):
    ledger.submit("a-run", background=True)
    step_back(ledger)
    ledger.submit("b-green", background=True)
    pass_time(ledger, 5)
    assert sent(ledger) == ["a-run", "b-green"]
    ledger.redis.delete(ledger.record("a-run").queue)
    pass_time(ledger, 5)
    assert sent(ledger) == ["a-run", "b-green"]


def test_a_breaker_stays_open_no_longer_than_its_cooldown(ledger):
    for n in range(FAILURES):
        ledger.submit(f"c{n}-run", dependency="host")
        start(ledger, f"c{n}-run")
        ledger.finish(f"c{n}-run/1", Report(status="failed", transport=True))
    step_back(ledger)
    assert ledger.submit("early-run", dependency="host").call.retry_after <= COOLDOWN
    ledger.now += COOLDOWN
    ledger.submit("probe-run", dependency="host")
    assert sent(ledger) == ["probe-run"]
