from reprieve_scheduler.ledger.messages import Report
from tests.ledger.scripted import ScriptedLedger


def test_completions_that_were_not_delivered_are_taken_again_however_much_later(redis):
    ledger = ScriptedLedger(redis)
    ledger.start_run("run")
    ledger.submit("job-run", background=True)
    ledger.claim("job-run/1", "ada")
    ledger.finish("job-run/1", Report(status="succeeded"))
    ledger.take_completions("run", 10, None, "interrupted")
    ledger._ledger.note_undelivered("run", "interrupted")
    for name in redis.scan_iter():
        if redis.ttl(name) < 600:
            redis.delete(name)
    assert [view.call.id for view in ledger.take_completions("run", 10, None, "next").calls] == ["job-run"]
    assert ledger.take_completions("run", 10, None, "last").calls == []
