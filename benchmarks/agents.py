"""Agents replaying a trace with hangs injected, against Celery with a flat timeout.

Set TRACE to a CSV with run, tool, key and duration_s. Without it, a seeded synthetic trace is used.
"""

import asyncio
import csv
import os
import random
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.measuring import cluster
from benchmarks.peers import APPS, peer_worker
from reprieve import Budget
from reprieve_policies.limits.rules import Rules

SPEED, HANG_SHARE, HANG, AT_ONCE = 50, 0.02, 10**6, 16
TOOLS = """
import time
from reprieve import tool
for name in {names!r}:
    def take(seconds: float, key: str) -> None:
        time.sleep(seconds)
    globals()[f"tool_{{name}}"] = tool(name=name, key="key")(take)
"""


def _synthetic(chance):
    typical = [("read_file", "", 0.05)] * 6 + [("grep", "", 0.2)] * 3 + [("edit_file", "", 0.05)] * 4
    typical += [("shell", "git status", 0.1)] * 4 + [("shell", "make", 8), ("shell", "pytest", 25)]
    for run in range(32):
        for tool, key, seconds in chance.choices(typical, k=60):
            yield {
                "run": run,
                "tool": tool,
                "key": key,
                "duration_s": seconds * chance.lognormvariate(0, 0.8),
            }


def _runs():
    """Each run's calls, and its wall clock: one and a half times its healthy work, and five minutes."""
    chance, runs = random.Random(1), defaultdict(list)
    trace = os.environ.get("TRACE")
    for row in csv.DictReader(Path(trace).read_text().splitlines()) if trace else _synthetic(chance):
        runs[row["run"]].append((row["tool"], row["key"], float(row["duration_s"])))
    return [
        (
            [(tool, key, HANG if chance.random() < HANG_SHARE else seconds) for tool, key, seconds in calls],
            1.5 * sum(call[2] for call in calls) + 300,
        )
        for calls in runs.values()
    ]


async def _on_reprieve(client, folder, calls, wall, turn):
    """The agent carries on past a promotion, and waits for its jobs before it answers."""
    tally, healthy = Counter(), {}
    async with turn, await client.start_run(folder, budget=Budget(wall=wall / SPEED)) as run:
        began = time.monotonic()
        for tool, key, seconds in calls:
            outcome = await run.call(tool, {"seconds": seconds / SPEED, "key": key})
            if outcome.status == "refused":
                break
            healthy[outcome.id] = seconds != HANG
        tally["blocked"] = time.monotonic() - began
        outcomes = [await run.wait(id) for id in healthy]
        tally["waited"] = time.monotonic() - began - tally["blocked"]
        tally["done"] = sum(outcome.status == "succeeded" for outcome in outcomes)
        tally["killed"] = sum(healthy[outcome.id] and outcome.status != "succeeded" for outcome in outcomes)
        if not (await run.remaining()).seconds or len(healthy) < len(calls):
            tally["partial" if (await run.land()).seconds_left else "nothing"] = 1
    return tally


def _on_celery(calls, wall, limit):
    from celery.exceptions import TimeLimitExceeded
    from celery.exceptions import TimeoutError as StillRunning

    from benchmarks.peers_apps.stock_celery import take

    tally, began = Counter(), time.monotonic()
    for _, _, seconds in calls:
        result = take.apply_async([seconds / SPEED], time_limit=limit / SPEED)
        try:
            result.get(timeout=max(0.001, began + wall / SPEED - time.monotonic()))
            tally["done"] += 1
        except (TimeLimitExceeded, StillRunning) as error:
            result.backend.remove_pending_result(result)
            result.backend = None  # Or its finalizer would go on calling Redis after Redis has stopped.
            tally["killed"] += seconds != HANG
            if isinstance(error, StillRunning):
                tally["nothing"] = 1
                break
    tally["blocked"] = time.monotonic() - began
    return tally


def _on_paper(calls, wall, limit):
    """A flat limit with no overhead. Celery stalls after a kill, and the replay's speed magnifies that."""
    tally, elapsed = Counter(), 0
    for _, _, seconds in calls:
        elapsed += min(seconds, limit)
        if elapsed > wall or seconds > limit:
            tally["killed"] += seconds != HANG
        else:
            tally["done"] += 1
        if elapsed > wall:
            tally["nothing"] = 1
            break
    tally["blocked"] = min(elapsed, wall) / SPEED
    return tally


def _scaled_settings():
    durations = ("soft", "soft_floor", "hard_floor", "hard_ceiling")
    categories = {
        name: {field: getattr(category, field) / SPEED for field in durations}
        for name, category in Rules().categories.items()
    }
    return {
        "categories": categories,
        "min_useful": 1 / SPEED,
        "breaker": {"cooldown": 30 / SPEED},
        "tool_modules": ["trace_tools"],
    }


async def _replay(stack, runs):
    async with stack.async_client() as client:
        # At this speed a runner's start would count as many seconds, so enough are started beforehand.
        async with await client.start_run(stack.folder) as run:
            await asyncio.gather(
                *(run.call("warm_up", {"seconds": 4, "key": ""}, soft=90) for _ in range(8 * AT_ONCE))
            )
        turn = asyncio.Semaphore(AT_ONCE)
        return await asyncio.gather(*(_on_reprieve(client, stack.folder, *run, turn) for run in runs))


def _show(name, tallies):
    total = sum(tallies, Counter())
    minutes = [total[what] * SPEED / 60 for what in ("blocked", "waited")]
    print(
        f"{name:20}{minutes[0]:10.0f}{minutes[1]:12.0f}{total['done']:8}{total['killed']:8}{total['partial']:9}{total['nothing']:9}",
        flush=True,
    )


def main():
    runs = _runs()
    calls = [call for calls, _ in runs for call in calls]
    print(
        f"{len(runs)} runs, {len(calls)} calls, {sum(call[2] == HANG for call in calls)} hangs, "
        f"at {SPEED}× speed; minutes are the trace's"
    )
    print(f"{'':20}{'blocked':>10}{'final wait':>12}{'done':>8}{'killed':>8}{'partial':>9}{'nothing':>9}")
    with cluster(**_scaled_settings()) as stack:
        (stack.folder / "trace_tools.py").write_text(
            TOOLS.format(names={"warm_up", *(call[0] for call in calls)})
        )
        worker = stack.worker(slots=4 * AT_ONCE)
        _show("Reprieve", asyncio.run(_replay(stack, runs)))
        worker.stop()
        for limit in (120, 300):
            arguments = (
                "-A",
                f"{APPS}.stock_celery",
                "worker",
                "-c",
                2 * AT_ONCE,
                "--prefetch-multiplier",
                1,
                "--without-mingle",
            )
            with peer_worker(stack, "celery", *arguments), ThreadPoolExecutor(AT_ONCE) as agents:
                _on_celery([("", "", 0)], 60 * SPEED, limit)
                _show(
                    f"Celery, flat {limit} s",
                    agents.map(lambda run, limit=limit: _on_celery(*run, limit), runs),
                )
            _show("  with no overhead", (_on_paper(*run, limit) for run in runs))
