"""After a failover, a call may be accepted when its soft limit is long past."""

import asyncio
import time

from reprieve_scheduler.dispatch import waiting
from reprieve_scheduler.dispatch.dispatcher import Dispatcher
from reprieve_scheduler.ledger.store import Ledger
from tests.support.gates import gated, pids_in


def test_its_caller_does_not_also_wait_for_the_worker_to_promote_it(shared, tmp_path, monkeypatch):
    submit, stop_waiting, forced = Dispatcher.submit, Ledger.stop_waiting, []

    async def answered_once_it_runs(self, request):
        answer = await submit(self, request)
        await asyncio.to_thread(pids_in, tmp_path / "pids")
        return answer

    def noted(self, *args, force):
        forced.append(force)
        return stop_waiting(self, *args, force=force)

    monkeypatch.setattr(Dispatcher, "submit", answered_once_it_runs)
    monkeypatch.setattr(Ledger, "stop_waiting", noted)
    monkeypatch.setattr(waiting, "soft_deadline", lambda *_: time.monotonic() - 1)
    with shared.client().start_run(tmp_path) as run:
        job = run.call("shell", gated(before="echo $$ >pids"), soft=60)
        assert job.promoted and forced == [True]
        (tmp_path / "gate").touch()
        assert run.wait(job.id, 30).status == "succeeded"
