"""What a call over HTTP adds to one over Redis, and how many waiting calls one server holds."""

import asyncio
import time

import psutil

from benchmarks.measuring import cluster, ms, show, show_added, succeeded
from benchmarks.stopwatch import async_timings
from reprieve import AsyncClient
from reprieve_workers.processes.open_files import allow_many_files
from tests.support.api_server import TOKEN, serve

TARGET_MS, CALLS = 3, 100
WAITING, RUNS = 2000, 20


async def _cost(stack, far):
    async with stack.async_client() as near, await near.start_run(stack.folder) as run:
        remote = await far.attach(run.id)

        async def direct():
            succeeded(await run.call("noop"))

        async def served():
            succeeded(await remote.call("noop"))

        await show_added("a call over HTTP, and over Redis (median)", direct, served, TARGET_MS)


async def _capacity(stack, server, far):
    """The calls wait in a queue that has no worker yet, each on a connection of its own."""
    process, runs = psutil.Process(server.pid), [await far.start_run(stack.folder) for _ in range(RUNS)]
    memory, began = process.memory_info().rss, time.monotonic()
    calls = [
        asyncio.create_task(runs[n % RUNS].call("shell", {"command": f"echo {n}"}, soft=300))
        for n in range(WAITING)
    ]
    while sum(run.unfinished for run in await far.runs()) < WAITING:
        assert not any(call.done() for call in calls)
        await asyncio.sleep(0.25)
    placed, cpu, began = time.monotonic() - began, sum(process.cpu_times()[:2]), time.monotonic()
    await asyncio.sleep(4)
    busy = (sum(process.cpu_times()[:2]) - cpu) / (time.monotonic() - began)
    held, grown = len(process.net_connections()), process.memory_info().rss - memory
    other = await async_timings(lambda: runs[0].call("noop"), CALLS)
    await asyncio.to_thread(stack.worker, "shell")
    outcomes = await asyncio.gather(*calls)
    right = sum(outcome.output == f"{n}\n" and not outcome.promoted for n, outcome in enumerate(outcomes))
    met = right == WAITING <= held
    show("waiting calls that one server held, and answered", f"{right:,}", f"{WAITING:,}", met)
    show("  placing them took", f"{placed:.1f} s")
    show("  while they waited, the server used", f"{busy:.0%} of a core, and {grown / 2**20:.0f} MB more")
    show("  and another call took (median)", f"{ms(other):.2f} ms")


async def _measure(stack, server):
    async with AsyncClient(url=server.url, token=TOKEN) as far:
        await _cost(stack, far)
        await _capacity(stack, server, far)


def main():
    allow_many_files()
    with cluster() as stack:
        stack.worker("default")
        asyncio.run(_measure(stack, serve(stack)))
