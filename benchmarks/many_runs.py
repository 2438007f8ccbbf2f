"""1,000 runs and 1,000 jobs from one AsyncClient, and what a call costs Redis."""

import asyncio
import itertools
import time

from benchmarks.measuring import cluster, ms, show, succeeded
from benchmarks.stopwatch import async_rate, async_timings

RUNS = 1000


def _redis_usage(stack):
    info = stack.redis.info()
    return info["used_cpu_sys"] + info["used_cpu_user"], info["used_memory"]


async def _cost(stack, runs, label):
    turns, calls = itertools.cycle(runs), itertools.count()

    async def call():
        next(calls)
        succeeded(await next(turns).call("noop"))

    await async_rate(call, 32, 3)
    p50 = ms(await async_timings(call, 2000))
    first, before = next(calls), _redis_usage(stack)
    rate = await async_rate(call, 32, 8)
    made = next(calls) - first
    cpu, memory = ((new - old) / made for old, new in zip(before, _redis_usage(stack), strict=True))
    show(
        label, f"p50 {p50:.2f} ms, {rate:.0f} calls/s; Redis {cpu * 1e6:.0f} µs and {memory:.0f} bytes a call"
    )


async def _measure(stack):
    async with stack.async_client() as client:
        runs = await asyncio.gather(*(client.start_run(stack.folder) for _ in range(100)))
        await _cost(stack, runs, "100 runs")
        runs += await asyncio.gather(*(client.start_run(stack.folder) for _ in range(RUNS - 100)))
        await _cost(stack, runs, f"{RUNS:,} runs")

        began = time.perf_counter()
        command = {"command": "read x; echo $x", "interactive": True}
        jobs = await asyncio.gather(*(run.call("shell", command, background=True) for run in runs))
        for run, job in zip(runs, jobs, strict=True):
            while (await run.get(job.id)).status == "queued":
                await asyncio.sleep(0.05)
        states = await asyncio.gather(*(run.get(job.id) for run, job in zip(runs, jobs, strict=True)))
        running = sum(state.status == "running" for state in states)
        show(
            "jobs running at once",
            f"{running:,}, started in {time.perf_counter() - began:.1f} s",
            f"{RUNS:,}",
            running == RUNS,
        )
        await _cost(stack, runs, f"{RUNS:,} runs, {RUNS:,} jobs")

        waiting = asyncio.gather(*(run.completions(timeout=60) for run in runs))
        await asyncio.gather(*(run.send(job.id, run.id) for run, job in zip(runs, jobs, strict=True)))
        right = sum(
            [done.output for done in found] == [f"{run.id}\n"]
            for run, found in zip(runs, await waiting, strict=True)
        )
        show("completions delivered, each to its own run", f"{right:,}", f"{RUNS:,}", right == RUNS)
        await _cost(
            stack,
            runs[:100],
            f"100 runs again, after {stack.redis.xlen('reprieve:v1:history'):,} entries of history",
        )
        connections = len(stack.redis.client_list())
    await asyncio.sleep(0.5)
    show("connections that the client held", connections - len(stack.redis.client_list()))


def main():
    with cluster(background_places=RUNS) as stack:
        stack.worker("default"), stack.worker("shell")
        asyncio.run(_measure(stack))
