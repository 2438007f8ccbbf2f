import pytest

from reprieve import Unreachable
from reprieve_scheduler.ledger.messages import Report
from reprieve_scheduler.ledger.records import StoredResult
from reprieve_scheduler.ledger.store import Ledger
from tests.ledger.scripted import ScriptedLedger


def test_a_completion_whose_large_result_could_not_be_read_is_taken_again(redis, monkeypatch):
    async def away(*_):
        raise Unreachable("Redis went away")

    ledger, result = ScriptedLedger(redis), StoredResult(value="x" * 100_000)
    ledger.start_run("run")
    ledger.submit("job-run", background=True)
    ledger.claim("job-run/1", "ada")
    ledger.finish("job-run/1", Report(status="succeeded"), result)
    with monkeypatch.context() as patch, pytest.raises(Unreachable):
        patch.setattr(Ledger, "_read_result", away)
        ledger.take_completions("run", 10, None)
    assert [view.result for view in ledger.take_completions("run", 10, None).calls] == [result]
    assert ledger.take_completions("run", 10, None).calls == []
