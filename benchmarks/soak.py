"""The worker's memory and descriptors over 100,000 calls, and what Redis keeps of them."""

import asyncio
import time

import psutil

from benchmarks.measuring import cluster, show, succeeded

CALLS, PER_RUN, AGENTS, RETENTION, HISTORY = 100_000, 100, 10, 5, 20_000


async def _agent(client, folder, runs):
    for _ in range(runs):
        async with await client.start_run(folder) as run:
            job = await run.call("shell", {"command": "echo one; sleep 0.07; echo two"}, soft=0.01)
            succeeded(await run.call("shell", {"command": "export A=1"}, soft=60))
            for _ in range(PER_RUN - 2):
                succeeded(await run.call("noop", soft=60))
            succeeded(await run.wait(job.id))


async def _measure(stack, worker):
    process = psutil.Process(worker.pid)
    async with stack.async_client() as client:
        for fifth in range(1, 6):
            await asyncio.gather(
                *(_agent(client, stack.folder, CALLS // 5 // PER_RUN // AGENTS) for _ in range(AGENTS))
            )
            figure = f"worker {process.memory_info().rss / 2**20:.1f} MB, {process.num_fds()} descriptors"
            show(f"after {fifth * CALLS // 5:,} calls", f"{figure}; Redis {_held(stack)}")


def _held(stack):
    keys = sum(1 for _ in stack.redis.scan_iter(count=1000))
    return f"{stack.redis.info()['used_memory'] / 2**20:.1f} MB, {keys} keys"


def main():
    with cluster(retention=RETENTION, history=HISTORY) as stack:
        asyncio.run(_measure(stack, stack.worker()))
        time.sleep(RETENTION + 2)
        show(f"after the {RETENTION} s retention, with history = {HISTORY:,}", f"Redis {_held(stack)}")
        left = stack.redis.keys("reprieve:v1:run:*") + stack.redis.keys("reprieve:v1:output:*")
        show("keys of runs left", len(left), "0", not left)
