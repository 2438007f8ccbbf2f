from tests.ledger.scripted import ScriptedLedger


def test_an_order_to_stop_that_crosses_with_the_result_passes_to_what_was_left_running(redis):
    ledger = ScriptedLedger(redis)
    ledger.start_run("run")
    ledger.submit("call-run")
    ledger.claim("call-run/1", "ada")
    assert ledger.apply("close_run", run="run") == 1
    ledger.apply("finish", "null", "", token="call-run/1", status="succeeded", survivor="left-run/1")
    assert ledger.record("call-run")["status"] == "succeeded"
    assert ledger.apply("orders", token="left-run/1", inputs_seen=0)["stop"]
