"""Real commands that work or hang, under the activity policy and beside other rules."""

import asyncio
import os
import sys
import time
from pathlib import Path

from benchmarks.hangs import cases, scores, watching
from benchmarks.hangs.cases import BLOCKING, BUSY, ENDLESS, PATIENT, PROMPTS
from benchmarks.hangs.scores import Trial
from benchmarks.hangs.workspace import prepared
from benchmarks.measuring import cluster, succeeded
from reprieve_scheduler import ids

ROUNDS = 4
_STAGGER = 0.5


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


async def _hangs(agent, round):
    # Those that spin start last, so that they do not slow the start of the others.
    chosen = cases.available(PROMPTS + BLOCKING + ENDLESS)
    over = asyncio.Barrier(len(chosen))
    await asyncio.gather(*(agent.hang(case, round, n * _STAGGER, over) for n, case in enumerate(chosen)))


async def _healthy(agent, round):
    """Commands that use the CPU take turns, one a core. Those that mostly wait run beside them."""
    busy = iter(cases.available(BUSY))

    async def lane():
        for case in busy:
            await agent.work(case, round)

    lanes = (lane() for _ in range(min(os.cpu_count(), 4)))
    await asyncio.gather(*lanes, *(agent.work(case, round) for case in cases.available(PATIENT)))


async def _trials(stack, folder, env):
    async with stack.async_client() as client:
        agent = Agent(client, folder, env)
        await _hangs(agent, 1)  # A hang leaves no sample, so the healthy commands start with none too.
        for round in range(1, ROUNDS + 1):
            await _healthy(agent, round)
        for case in cases.available(PROMPTS + BLOCKING + ENDLESS):
            await agent.teach(case)
        await _hangs(agent, ROUNDS)
        return agent.trials


def main():
    every = PROMPTS + BLOCKING + ENDLESS + BUSY + PATIENT
    if missing := [case.name for case in every if case not in cases.available(every)]:
        print(f"Left out, as their programs are not installed: {', '.join(missing)}")
    with cluster() as stack, prepared(stack.folder / "workspace") as (folder, env):
        stack.worker(slots=32, env={"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"})
        scores.show_all(asyncio.run(_trials(stack, folder, env)), ROUNDS)
    watching.main()
