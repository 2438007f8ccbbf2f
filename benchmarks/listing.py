"""How long `reprieve ps` takes with 2,000 running jobs, and the longest that it holds Redis."""

import asyncio

from benchmarks.measuring import cluster, ms, show
from benchmarks.stalls import SCRIPT_NAMES, in_batches, measured
from benchmarks.stopwatch import timings
from reprieve_scheduler.ledger import scripts

JOBS, WORKERS, TARGET_MS = 2000, 10, 1000


async def start_jobs(stack):
    """Each has a run of its own. They are claimed in the ledger, so no process competes with the listing."""
    async with stack.async_client() as client:

        async def start(n):
            run = await client.start_run(stack.folder, agent=f"agent-{n % 50}")
            job = await run.call("shell", {"command": f"sleep {n}"}, background=True)
            await client._connection.ledger.claim(job.id, f"{job.id}/1", f"holder-{n % WORKERS}", 600)
            await run.detach()

        await in_batches(start, JOBS)


def main():
    with cluster(redis_options=["--slowlog-log-slower-than", "500"], redis_timeout=60) as stack:
        for name in SCRIPT_NAMES.values():
            stack.redis.script_load(scripts.assemble(name)[1])
        asyncio.run(start_jobs(stack))

        def ps():
            assert stack.command("ps").stdout.count("running job") == JOBS

        with measured(stack, "the longest command in Redis"):
            took = ms(timings(ps, 3))
        show("reprieve ps, the whole process", f"{took:.0f} ms", f"{TARGET_MS} ms", took <= TARGET_MS)
