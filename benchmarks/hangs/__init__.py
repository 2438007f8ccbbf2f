"""Real commands that work, hang or loop, under the activity policy and beside other rules."""

import asyncio
from functools import partial

from benchmarks.hangs import cases, loops, scores, watching
from benchmarks.hangs.agent import ROUNDS, Agent, in_lanes, stage
from benchmarks.hangs.cases import BLOCKING, BUSY, ENDLESS, PATIENT, PROMPTS

_STAGGER = 0.5


async def _hangs(agent, round):
    # Those that spin start last, so that they do not slow the start of the others.
    chosen = cases.available(PROMPTS + BLOCKING + ENDLESS)
    over = asyncio.Barrier(len(chosen))
    await asyncio.gather(*(agent.hang(case, round, n * _STAGGER, over) for n, case in enumerate(chosen)))


async def _healthy(agent, round):
    """Those that mostly wait run beside those that use the CPU."""
    work = partial(agent.work, round=round)
    await asyncio.gather(in_lanes(work, cases.available(BUSY)), *map(work, cases.available(PATIENT)))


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
    cases.name_missing(PROMPTS + BLOCKING + ENDLESS + BUSY + PATIENT)
    with stage() as (stack, folder, env):
        scores.show_all(asyncio.run(_trials(stack, folder, env)), ROUNDS)
    loops.main()
    watching.main()
