"""The longest that one command holds Redis, by SLOWLOG, at the largest sizes that the settings allow."""

import asyncio
import signal
from contextlib import contextmanager, suppress

from benchmarks.measuring import cluster, show, succeeded
from reprieve import UsageError, tool
from reprieve_scheduler.ledger import linker
from reprieve_scheduler.ledger.keys import key
from reprieve_scheduler.ledger.store import Ledger
from reprieve_scheduler.settings.model import Settings
from tests.support.cluster import ROOT, until

TARGET_MS = 50
JOBS, CHILDREN, HELD, LATENCY_KEYS = 20_000, 2000, 5000, 20_000
LARGEST = {"max_jobs": JOBS, "output_chars": 1_000_000, "output_kept": 16_000_000}
SCRIPT_NAMES = {
    linker.assemble(path.stem)[0]: path.stem
    for path in (ROOT / "scheduler/reprieve_scheduler/ledger/lua").glob("*.lua")
}


@tool
def large(size: int, text: str = "") -> str:
    return "x" * size


@contextmanager
def measured(stack, label):
    stack.redis.slowlog_reset()
    yield
    entries = stack.redis.execute_command("SLOWLOG", "GET", 100_000, NEVER_DECODE=True)
    worst = max(entries, key=lambda entry: entry[2], default=[0, 0, 0, [b"nothing"]])
    command, sha = (word.decode(errors="replace") for word in [*worst[3], b""][:2])
    figure = f"{worst[2] / 1000:.0f} ms, in {SCRIPT_NAMES.get(sha, command)}"
    show(label, figure, f"{TARGET_MS} ms", worst[2] <= TARGET_MS * 1000)


async def in_batches(action, count):
    done = []
    for start in range(0, count, 100):
        done += await asyncio.gather(*map(action, range(start, min(count, start + 100))))
    return done


async def large_results(stack, client):
    run = await client.start_run(stack.folder)
    with measured(stack, "one call with 4 MB of arguments and an 8 MB result"):
        succeeded(await run.call("large", {"size": 8 * 2**20 - 2, "text": "y" * (4 * 2**20 - 99)}, soft=60))
    with measured(stack, "60 jobs with 4 MB results: jobs, completions"):
        for n in range(60):
            job = await run.call("large", {"size": 4 * 2**20 + n}, background=True)
            while not (await run.get(job.id)).done:
                await asyncio.sleep(0.05)
        assert len(await run.jobs()) == len(await run.completions()) == 60
    with measured(stack, "the same: taking ten, landing, resuming"):
        await client.backend.connection.ledger.take_completions(run.id, 10, None, "once")
        await run.land()
        await run.conclude("enough")
        resumed = await client.start_run(resume=run.id)
        assert sum(len(call.value) for call in resumed.resumed.finished) > 240 * 2**20
    stack.redis.unlink(key("store", run.id), key("run", run.id))


async def large_text(stack, client):
    async with await client.start_run(stack.folder) as run:
        with measured(stack, "16,000,000 characters of output: waiting, reading"):
            command = "yes $(printf %999s | tr ' ' é) | head -n 16000; echo over; sleep 1"
            job = await run.call("shell", {"command": command}, background=True)
            await run.wait(job.id, 120, until="over")
            succeeded(await run.wait(job.id, 120))
            assert len((await run.output(job.id)).text) > 15_000_000
        with measured(stack, "4 inputs of 4 MB, all that may wait, sent while the job is queued"):
            worker = stack.workers[0]
            worker.send(signal.SIGSTOP)
            job = await run.call("shell", {"command": "wc -l", "interactive": True}, background=True)
            for n in range(4):
                await run.send(job.id, "z" * (4 * 2**20 - 99), eof=n == 3)
            worker.send(signal.SIGCONT)
            assert succeeded(await run.wait(job.id, 120)).output.strip() == "4"
        with measured(stack, "a promoted command that fills the shell state: 990 variables of 1 KB"):
            command = 'sleep 0.3; v=$(printf %1000s); for n in {1..990}; do declare v$n="$v"; done'
            job = await run.call("shell", {"command": command}, soft=0.1)
            assert succeeded(await run.wait(job.id, 120)).shell_changes.applied
            succeeded(await run.call("shell", {"command": "unset ${!v*}"}, soft=60))
    with measured(stack, "an env of 40 MB, which is refused, and one of 2 MB"):
        with suppress(UsageError):
            await client.start_run(stack.folder, env={"HUGE": "x" * 40 * 2**20})
        env = {f"V{n}": "x" * 1000 for n in range(2000)}
        async with await client.start_run(stack.folder, env=env) as run:
            succeeded(await run.call("large", {"size": 1}, soft=60))


async def many_jobs(stack, client):
    """No worker is left, so that calls stay queued until the benchmark claims them."""
    ledger = Ledger(Settings(**stack.settings))
    run = await client.start_run(stack.folder)
    with measured(stack, f"submitting and listing {JOBS:,} jobs"):
        jobs = await in_batches(lambda n: run.call("large", {"size": n}, background=True), JOBS)
        assert len(await run.jobs()) == JOBS
    await in_batches(
        lambda n: ledger.claim(jobs[n].id, "reprieve.default@", f"{jobs[n].id}/1", "holder", 600, "host:one"),
        HELD,
    )
    with measured(stack, f"retiring a worker that holds {HELD:,} of them"):
        await ledger.retire("holder", "died")
        assert len(await run.completions()) == 1000
    stack.redis.sadd(key("owned", run.id), *(key("output", job.id) for job in jobs))
    with measured(stack, "closing that run"):
        await run.close()
        await asyncio.to_thread(until, lambda: not stack.redis.exists(key("unfinished", run.id)))
    await ledger.link.close()


async def family(stack, client):
    root = await client.start_run(stack.folder)

    async def child(n):
        run = await root.child()
        await run.call("large", {"size": n}, background=True)
        await run.detach()

    await in_batches(child, CHILDREN)
    with measured(stack, f"landing {CHILDREN:,} child runs, each with a job"):
        await root.land()
    with measured(stack, "the sweep closing them, once abandoned"):
        await root.detach()
        record = stack.redis.get(key("run", root.id))
        stack.redis.set(key("run", root.id), record.replace('"abandon_after":3600', '"abandon_after":1'))
        stack.redis.zadd(key("runs"), {root.id: 0})
        before = stack.redis.zcard(key("runs"))
        async with await client.start_run(stack.folder):  # A client sweeps while it holds a run.
            await asyncio.to_thread(until, lambda: stack.redis.zcard(key("runs")) <= before - CHILDREN, 120)


async def latency(stack, client):
    with stack.redis.pipeline(transaction=False) as pipeline:
        for n in range(LATENCY_KEYS):
            pipeline.rpush(key("latency", f"shell|{n}"), *["0.1234"] * 30)
            pipeline.zadd(key("latency_index"), {f"shell|{n}": n})
        pipeline.execute()
    with measured(stack, f"reading the latency of {LATENCY_KEYS:,} keys"):
        assert len(await client.backend.connection.ledger.read_latency()) >= LATENCY_KEYS


async def measure(stack, parts):
    async with stack.async_client() as client:
        for part in parts:
            if part is many_jobs:
                stack.workers[0].stop()
            await part(stack, client)


def main():
    options = ["--slowlog-log-slower-than", "2000", "--slowlog-max-len", "100000"]
    with cluster(
        redis_options=options, tool_modules=[__name__], redis_timeout=60, lease=60, **LARGEST
    ) as stack:
        for name in SCRIPT_NAMES.values():
            stack.redis.script_load(linker.assemble(name)[1])
        stack.workers = [stack.worker()]
        asyncio.run(measure(stack, (large_results, large_text, many_jobs, family, latency)))
