from reprieve_scheduler.ledger.messages import Report
from tests.ledger.scripted import ScriptedLedger


def test_a_stop_that_crosses_with_the_result_passes_to_what_was_left_running(redis):
    ledger = ScriptedLedger(redis)
    ledger.start_run("run")
    ledger.submit("call-run")
    ledger.claim("call-run/1", "ada")
    assert ledger.close_run("run", False) == 1
    ledger.finish("call-run/1", Report(status="succeeded", leftover="left-run/1"))
    assert ledger.record("call-run").status == "succeeded"
    assert ledger.read_instructions("left-run/1", 0).stop
