"""How long agents wait in all, on a trace with hangs injected, beside flat limits.

Set TRACE to a CSV with run, tool, key and duration_s. Without it, a seeded synthetic trace is used.
"""

import asyncio
import csv
import fcntl
import os
import random
import re
import socket
import time
from collections import Counter, defaultdict
from pathlib import Path
from typing import NamedTuple

from benchmarks.measuring import cluster, show

HANG_SHARE = 0.02
PATIENCE = 120
"""The agent gives a call up after this long, as a flat limit would."""
TURN = 5
"""The seconds charged for the model's extra turn after a promotion."""

# One in three looks like work or a sleep, and so is never given up early.
HANGS = {
    "listening": "python3 -m http.server -b 127.0.0.1 0",
    "lock": "flock held true",
    "other": "tail -f /dev/null",
    "network": "curl -s $MUTE",
    "polling": "until [ -e ready ]; do sleep 1; done",
    "timer": "sleep 86400",
}
# Stands in for each of the trace's programs, under that program's name.
PROGRAM = "#!/bin/bash\ncase $1 in\n{}*) sleep $1;;\nesac\n".format(
    "".join(f"{name}) {command};;\n" for name, command in HANGS.items())
)
TOOLS = """
import threading, time
from reprieve import tool
for name in {names!r}:
    def take(seconds: float | None, key: str) -> None:
        threading.Event().wait() if seconds is None else time.sleep(seconds)
    globals()[f"tool_{{name}}"] = tool(name=name, key="key")(take)
"""


class Call(NamedTuple):
    tool: str
    key: str
    seconds: float
    hang: str | None

    @property
    def program(self):
        return "run_" + re.sub(r"\W", "_", self.key)

    @property
    def arguments(self):
        if self.tool == "shell":
            return {"command": f"./{self.program} {self.hang or f'{self.seconds:.3f}'}"}
        return {"seconds": None if self.hang else self.seconds, "key": self.key}


def _synthetic(chance):
    typical = [("read_file", "", 0.05)] * 6 + [("grep", "", 0.2)] * 3 + [("edit_file", "", 0.05)] * 4
    typical += [("shell", "git status", 0.1)] * 4 + [("shell", "make", 8), ("shell", "pytest", 25)]
    for run in range(48):
        for tool, key, seconds in chance.choices(typical, k=40):
            yield {
                "run": run,
                "tool": tool,
                "key": key,
                "duration_s": seconds * chance.lognormvariate(0, 0.8),
            }


def _runs():
    chance, runs = random.Random(1), defaultdict(list)
    trace = os.environ.get("TRACE")
    for row in csv.DictReader(Path(trace).read_text().splitlines()) if trace else _synthetic(chance):
        hang = chance.choice(list(HANGS)) if chance.random() < HANG_SHARE else None
        runs[row["run"]].append(Call(row["tool"], row["key"], float(row["duration_s"]), hang))
    return list(runs.values())


async def _agent(client, folder, env, calls, delay):
    """It needs each result before its next call, and cancels a job that is said to be blocked."""
    await asyncio.sleep(delay)
    tally = Counter()
    async with await client.start_run(folder, env=env) as run:
        for call in calls:
            began = time.monotonic()
            outcome = await run.call(call.tool, call.arguments)
            tally["promoted"] += outcome.promoted
            while outcome.status in ("queued", "running"):
                left = began + PATIENCE - time.monotonic()
                if left <= 0 or (outcome.waiting_on and outcome.waiting_on.kind != "timer"):
                    outcome = await run.cancel(outcome.id)
                else:
                    outcome = await run.wait(outcome.id, min(left, 0.5))
            assert outcome.status in ("succeeded", "cancelled"), outcome
            tally[_column(call)] += time.monotonic() - began
            tally["given up"] += not call.hang and outcome.status == "cancelled"
    return tally


def _column(call):
    return "healthy" if not call.hang else "shell hangs" if call.tool == "shell" else "other hangs"


async def _on_reprieve(stack, runs, env):
    async with stack.async_client() as client:
        agents = (_agent(client, stack.folder, env, calls, n / 2) for n, calls in enumerate(runs))
        return sum(await asyncio.gather(*agents), Counter())


def _on_a_flat_limit(calls, limit):
    tally = Counter()
    for call in calls:
        tally[_column(call)] += limit if call.hang else min(call.seconds, limit)
        tally["given up"] += not call.hang and call.seconds > limit
    return tally


def _show(name, tally):
    seconds = [
        *(tally[column] for column in ("healthy", "shell hangs", "other hangs")),
        TURN * tally["promoted"],
    ]
    minutes = "".join(f"{each / 60:13.1f}" for each in (*seconds, sum(seconds)))
    print(f"{name:22}{minutes}{tally['given up']:18}", flush=True)
    return sum(seconds)


def main():
    runs = _runs()
    calls = [call for run in runs for call in run]
    hangs = sum(bool(call.hang) for call in calls)
    print(f"{len(runs)} runs at once and in real time, {len(calls)} calls, {hangs} hangs; minutes of waiting")
    columns = "".join(
        f"{name:>13}" for name in ("healthy", "shell hangs", "other hangs", "extra turns", "total")
    )
    print(f"{'':22}{columns}{'healthy given up':>18}", flush=True)
    with (
        cluster(tool_modules=["trace_tools"]) as stack,
        socket.create_server(("127.0.0.1", 0)) as mute,
        (stack.folder / "held").open("w") as held,
    ):
        fcntl.flock(held, fcntl.LOCK_EX)
        (stack.folder / "trace_tools.py").write_text(
            TOOLS.format(names={call.tool for call in calls} - {"shell"})
        )
        for program in {stack.folder / call.program for call in calls if call.tool == "shell"}:
            program.write_text(PROGRAM)
            program.chmod(0o755)
        stack.worker(slots=len(runs))
        env = {"MUTE": f"http://127.0.0.1:{mute.getsockname()[1]}"}
        ours = _show("Reprieve, run", asyncio.run(_on_reprieve(stack, runs, env)))
    flat = {
        limit: _show(f"flat {limit} s, computed", _on_a_flat_limit(calls, limit))
        for limit in (30, PATIENCE, 300)
    }
    show(
        f"total waiting, against a flat {PATIENCE} s",
        f"{ours / flat[PATIENCE]:.2f}×",
        "below 1×",
        ours < flat[PATIENCE],
    )
