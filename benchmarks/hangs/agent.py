"""Makes the calls, with no option set, and keeps a Trial of each."""

import asyncio
import os
import sys
import time
from contextlib import contextmanager
from pathlib import Path

from benchmarks.hangs.scores import Trial
from benchmarks.hangs.workspace import prepared
from benchmarks.measuring import cluster, succeeded
from reprieve_scheduler import ids

ROUNDS = 4


@contextmanager
def stage():
    """Gives a stack with a worker, the workspace, and the variables that the commands use."""
    with cluster() as stack, prepared(stack.folder / "workspace") as (folder, env):
        stack.worker(slots=32, env={"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"})
        yield stack, folder, env


async def in_lanes(act, cases):
    """Commands that use the CPU take turns, one a core."""
    waiting = iter(cases)

    async def lane():
        for case in waiting:
            await act(case)

    await asyncio.gather(*(lane() for _ in range(min(os.cpu_count(), 4))))


class Agent:
    def __init__(self, client, folder, env):
        self._client, self._folder, self._env = client, folder, env
        self.trials = []

    async def _start_run(self):
        return await self._client.start_run(self._folder, env=self._env)

    async def _call(self, run, case, round):
        """Make the call with no option set, and note when its output changes."""
        trial = Trial(case, round, time.monotonic())
        self.trials.append(trial)
        call = asyncio.create_task(run.call("shell", case.arguments, call_id="trial"))
        listener = asyncio.create_task(self._listen(run, ids.id_of_call(run.id, "trial"), trial))
        trial.first = await call
        trial.released = time.monotonic() - trial.began
        return trial, listener

    async def _listen(self, run, id, trial):
        shown = ""
        while True:
            await asyncio.sleep(0.5)
            if shown != (shown := (await run.get(id)).output):
                trial.printed.append(time.monotonic() - trial.began)

    async def work(self, case, round):
        async with await self._start_run() as run:
            trial, listener = await self._call(run, case, round)
            trial.last = await run.wait(trial.first.id)
            trial.ended = time.monotonic() - trial.began
            listener.cancel()
        assert trial.last.status != "failed", f"{case.name} is not healthy here:\n{trial.last}"

    async def hang(self, case, round, delay, over):
        """It is left running until `over`, which shows whether it goes on printing."""
        await asyncio.sleep(delay)
        async with await self._start_run() as run:
            trial, listener = await self._call(run, case, round)
            assert trial.first.status == "running", f"{case.name} did not hang here:\n{trial.first}"
            await over.wait()
            trial.ended = time.monotonic() - trial.began
            listener.cancel()

    async def teach(self, case):
        """Three runs that end at once, under the same key."""
        async with await self._start_run() as run:
            for _ in range(3):
                trial = Trial(case, None, time.monotonic())
                trial.last = succeeded(await run.call("shell", {"command": f"exit 0\n{case.command}"}))
                trial.ended = time.monotonic() - trial.began
                self.trials.append(trial)
