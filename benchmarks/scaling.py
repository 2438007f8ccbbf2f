"""Throughput of calls that wait 200 ms, as 8-slot workers are added."""

import asyncio

from benchmarks.measuring import cluster, show, succeeded
from benchmarks.stopwatch import async_rate


async def _rate(stack, workers):
    async with stack.async_client() as client, await client.start_run(stack.folder) as run:

        async def call():
            succeeded(await run.call("nap", {"seconds": 0.2}, soft=60))

        await async_rate(call, 16 * workers, 3 + 2 * workers)  # Until every slot has a warm runner.
        return await async_rate(call, 16 * workers, 10)


def main():
    with cluster() as stack:
        rates = {}
        for workers in (1, 2, 4):
            for _ in range(workers - max(rates, default=0)):
                stack.worker("default")
            rates[workers] = asyncio.run(_rate(stack, workers))
            share = rates[workers] / (workers * rates[1])
            show(
                f"{workers} × 8 slots",
                f"{rates[workers]:.1f} calls/s, {share:.0%} of linear",
                "90%",
                share >= 0.9 if workers > 1 else None,
            )
