"""How long a report over 100,000 calls takes, and how much of Redis its history fills."""

import asyncio
import json
import random
import sys
from contextlib import suppress

from benchmarks.measuring import cluster, show
from benchmarks.stopwatch import timings
from reprieve import Budget, Expired
from reprieve_policies.limits.rules import CallOverrides
from reprieve_scheduler import ids
from reprieve_scheduler.dispatch.dispatcher import Request
from reprieve_scheduler.ledger.keys import key
from reprieve_scheduler.ledger.messages import Queued, Report

CALLS, AGENTS, TARGET = 100_000, 8, 2
BUDGET = Budget(wall="1h", steps=40, step="5m", calls_per_step=6)
# Tool, arguments and median seconds.
WORK = [
    *[("read_file", {"path": "src/{}.py"}, 0.03)] * 4,
    *[("edit_file", {"path": "src/{}.py", "old": "a", "new": "b"}, 0.02)] * 3,
    *[("grep", {"pattern": "name{}"}, 0.05)] * 2,
    *(("shell", {"command": f"cargo {verb} -p c{{}}"}, 4) for verb in ("test", "build", "check", "clippy")),
    *(("shell", {"command": f"git {verb} f{{}}"}, 0.5) for verb in ("add", "diff", "log")),
    ("web_fetch", {"url": "https://host{}.example/"}, 0.8),
]


async def _call(connection, run, dice):
    """Through the real scripts. This stands in for the worker, so that no duration has to be waited out."""
    tool, template, usual = dice.choice(WORK)
    args = {name: text.format(dice.randrange(200)) for name, text in template.items()}
    call_id, seconds = ids.new_id(), round(usual * dice.lognormvariate(0, 0.8), 4)
    id, ledger = ids.id_of_call(run.id, call_id), connection.ledger
    request = Request(run.id, run.workspace, "place", False, id, call_id, tool, args, CallOverrides(), False)
    if not isinstance(answer := await connection.dispatcher.submit(request), Queued):
        return
    await ledger.claim(
        id, (await ledger.read_call(run.id, id)).call.queue, f"{id}/1", "stand-in", 3600, "host:one"
    )
    if promoted := seconds > answer.soft:
        await ledger.stop_waiting(run.id, id, "soft_limit", force=True)
    report = Report(status="succeeded", ran=seconds, sample=seconds)
    if dice.random() < 0.005:
        report = Report(status="timed_out", ran=seconds, clock=f"tool:{tool}")
    await ledger.finish(f"{id}/1", report)
    if promoted:
        await run.ack(id)


async def _fill(stack, calls):
    left = calls

    async def agent(client, number):
        nonlocal left
        dice = random.Random(number)
        while left:
            async with await client.start_run(budget=BUDGET, agent=f"agent-{number}") as run:
                with suppress(Expired):
                    for _ in range(dice.randint(5, 44)):
                        async with run.step():
                            size = min(left, dice.choices([1, 2, 3, 4, 8], [40, 25, 20, 14, 1])[0])
                            left -= size
                            for _ in range(size):
                                await _call(client.backend.connection, run, dice)

    async with stack.async_client() as client:
        await asyncio.gather(*(agent(client, number) for number in range(AGENTS)))


def main():
    calls = int(sys.argv[1]) if sys.argv[1:] else CALLS
    with cluster(redis_options=["--appendonly", "no"]) as stack:
        stack.worker().stop()  # It has published the tools.
        asyncio.run(_fill(stack, calls))
        found = json.loads(stack.command("report", "--json").stdout)
        assert found["calls"] == calls, found["calls"]
        show("on record", f"{calls:,} calls, {found['runs']:,} runs, {len(found['diagnoses']):,} diagnosed")
        for flags in ([], ["--json"], ["--html", "report.html"]):
            samples = timings(lambda flags=flags: stack.command("report", *flags).check_returncode(), 3)
            median = sorted(samples)[1]
            label = " ".join(["reprieve report", *flags[:1], "(whole command)"])
            show(label, f"{median:.2f} s", f"under {TARGET} s", median < TARGET)
        show("of which start-up", f"{min(timings(lambda: stack.command('--version'), 3)):.2f} s")
        for stream in ("history", "events"):
            size, entries = stack.redis.memory_usage(key(stream), samples=0), stack.redis.xlen(key(stream))
            show(f"Redis memory, {stream}", f"{size / 2**20:.1f} MB for {entries:,} entries")


if __name__ == "__main__":
    main()
