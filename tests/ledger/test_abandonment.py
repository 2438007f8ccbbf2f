"""Which jobs keep a run that nobody holds from being abandoned."""

import pytest

from reprieve_scheduler.ledger.keys import key
from reprieve_scheduler.ledger.messages import Report
from reprieve_scheduler.ledger.records import StoredResult, WaitRecord
from tests.ledger.scripted import ABANDON_AFTER, ScriptedLedger

LONG = 10 * ABANDON_AFTER


@pytest.fixture
def ledger(redis):
    return ScriptedLedger(redis)


def open_after(ledger, seconds):
    ledger.sweep(seconds, beating=["w"])
    return set(ledger.redis.zrange(key("runs"), 0, -1))


@pytest.mark.parametrize("budget", [{}, {"wall": LONG / 2}])
def test_a_job_with_a_hard_limit_keeps_its_run_and_ancestors_open(ledger, budget):
    ledger.start_run("top", **budget)
    for child in ("busy", "idle"):
        ledger.start_run(child, "top")
    ledger.submit("a-busy", background=True, hard=LONG)
    ledger.claim("a-busy/1", "w")
    assert open_after(ledger, ABANDON_AFTER + 1) == {"top", "busy"}
    assert open_after(ledger, ABANDON_AFTER + 1) == {"top", "busy"}
    ledger.now += ABANDON_AFTER / 2
    ledger.finish("a-busy/1", Report(status="succeeded"))
    assert open_after(ledger, ABANDON_AFTER - 1) == {"top", "busy"}
    assert open_after(ledger, 2) == set()


@pytest.mark.parametrize("budget", [{}, {"wall": LONG}])
def test_jobs_that_last_until_the_run_ends_do_not(ledger, budget):
    ledger.start_run("r", **budget)
    ledger.submit("server-r", background=True)
    ledger.claim("server-r/1", "w")
    ledger.submit("found-r", background=True, hard=LONG / 2, default_hard=True)
    ledger.claim("found-r/1", "w")
    ledger.progress("found-r/1", StoredResult(), "", None, waiting=WaitRecord(kind="listening"))
    ledger.submit("a-r", hard=LONG)
    ledger.claim("a-r/1", "w")
    ledger.finish("a-r/1", Report(status="succeeded", leftover="left-r/1"))
    assert open_after(ledger, ABANDON_AFTER + 1) == set()
