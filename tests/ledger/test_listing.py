"""The listings, on the ledger alone."""

import pytest

from reprieve_scheduler.dispatch.listing import open_runs, unfinished_calls
from reprieve_scheduler.ledger.messages import Report
from tests.ledger.scripted import ABANDON_AFTER, ScriptedLedger


@pytest.fixture
def ledger(redis):
    return ScriptedLedger(redis)


def listed(ledger):
    return {call.id: call.doing for call in ledger.ask(unfinished_calls)}


def test_a_call_is_listed_until_it_has_stopped_though_its_run_has_closed(ledger):
    ledger.start_run("r")
    ledger.submit("a-r")
    assert listed(ledger) == {"a-r": "no worker"}
    ledger.claim("a-r/1", "w")
    ledger.close_run("r", False)
    assert listed(ledger) == {"a-r": "stopping"} and ledger.ask(open_runs) == []
    ledger.finish("a-r/1", Report(status="cancelled", instructed=True))
    assert listed(ledger) == {}


def test_listings_longer_than_a_page_are_whole_and_oldest_first(ledger):
    ids = [f"a-r{n}" for n in range(320)]
    for n, id in enumerate(ids):
        ledger.now += 1
        ledger.start_run(f"r{n}")
        ledger.submit(id, background=True)
        if n % 2:
            ledger.claim(f"{id}/1", f"w{n % 3}")
    assert list(listed(ledger)) == ids
    assert [f"a-{run.id}" for run in ledger.ask(open_runs)] == ids


def test_looking_does_not_keep_a_run_from_being_abandoned(ledger):
    ledger.start_run("r")
    ledger.submit("a-r")
    ledger.now += ABANDON_AFTER - 1
    assert listed(ledger) and ledger.ask(open_runs)
    ledger.sweep(2)
    assert ledger.ask(open_runs) == []
