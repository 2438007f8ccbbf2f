"""When the sweep gives a worker up."""

import pytest

from tests.ledger.scripted import LEASE, ScriptedLedger

CALL = "call-run"


@pytest.fixture
def ledger(redis):
    ledger = ScriptedLedger(redis)
    ledger.start_run("run")
    ledger.submit(CALL)
    ledger.claim(f"{CALL}/1", "silent")
    return ledger


@pytest.mark.parametrize("lead", [0.25, 0], ids=["taking turns", "just ahead each time"])
def test_one_sweeper_with_a_bad_connection_cannot_put_off_a_rescue(ledger, lead):
    for _ in range(4 * LEASE):
        ledger.sweep(0.5 - lead, steady=False)
        ledger.sweep(lead)
    assert ledger.record(CALL).status == "lost"


def test_suspicion_starts_afresh_after_an_outage(ledger):
    ledger.sweep(LEASE + 1)
    ledger.sweep(0.5)
    ledger.sweep(60, steady=False)
    ledger.sweep(0.5)
    assert ledger.record(CALL).status == "running"
    ledger.sweep(LEASE / 2)
    assert ledger.record(CALL).status == "lost"
