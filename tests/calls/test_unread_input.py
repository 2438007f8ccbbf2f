"""Input waits in bounded room until its command reads it."""

import pytest

from reprieve import UsageError
from reprieve.backends.redis import calls
from reprieve_scheduler.ledger.keys import key

PART = "x" * (4 * 2**20 - 100)


@pytest.mark.parametrize("kind", ["interactive", "tty"])
def test_a_job_that_never_reads_takes_only_so_much(run, monkeypatch, kind):
    monkeypatch.setattr(calls, "_ROOM_WITHIN", 0.5)
    job = run.call("shell", {"command": "stty raw -echo; echo up; sleep 100", kind: True}, until="up")
    with pytest.raises(UsageError, match=r"is not reading its input.*nothing was sent"):
        for _ in range(8):
            run.send(job.id, PART)
    assert run.cancel(job.id).status == "cancelled"


def test_a_job_that_reads_takes_any_amount_and_redis_keeps_none_of_it(shared, run):
    job = run.call("shell", {"command": "sleep 1; wc -c", "interactive": True}, background=True)
    for _ in range(8):
        run.send(job.id, PART, newline=False)
    assert len([name for name in shared.redis.hkeys(key("store", run.id)) if ":input:" in name]) <= 4
    run.send(job.id, "", eof=True)
    assert int(run.wait(job.id, 60).output) == 8 * len(PART)
