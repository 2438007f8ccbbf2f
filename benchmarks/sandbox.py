"""What the sandbox adds to a run's first call, to later calls, and to the memory of an idle run.

A worker with the sandbox and one without take turns, so that the machine's drift reaches both.
"""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil

from benchmarks.measuring import cluster, ms, show, succeeded
from benchmarks.stopwatch import timings

CALLS = (
    ("shell", {"command": "true"}),
    ("read_file", {"path": "page"}),
    ("git_status", {}),
    ("grep", {"pattern": "line"}),
    ("noop", {}),
)
FIRST_MS, LATER_MS, IDLE_MB = 80, 5, 25
TURN, RUNS = 10, 10
SANDBOXES = ({"isolation": "namespaces", "network": "public"}, {"isolation": "landlock", "network": True})


def main():
    turns = int(sys.argv[1]) if sys.argv[1:] else 20
    for sandbox in SANDBOXES:
        with ExitStack() as cleanup:
            workspace, homes = (cleanup.enter_context(tempfile.TemporaryDirectory()) for _ in range(2))
            Path(workspace, "page").write_text("line\n" * 50)
            subprocess.run(["git", "init", "-q", workspace], check=True)
            stacks = [
                cleanup.enter_context(cluster(sandbox={"enabled": enabled, "homes": homes, **sandbox}))
                for enabled in (False, True)
            ]
            workers, clients = [stack.worker() for stack in stacks], [stack.client() for stack in stacks]
            print(f"{sandbox['isolation']}, network = {sandbox['network']}, user {os.geteuid()}")
            later_calls([client.start_run(workspace) for client in clients], turns)
            first_calls(clients, workspace, workers[1])


def call(run, tool, args, times):
    return timings(lambda: succeeded(run.call(tool, args, soft=30)), times)


def compare(name, off, on, target):
    before, after = ms(off), ms(on)
    figure = f"p50 {before:.2f} ms off, {after:.2f} ms on: {after - before:+.2f} ms"
    show(name, figure, f"{target} ms", after - before <= target)


def later_calls(runs, turns):
    for tool, args in CALLS:
        off, on = [], []
        for _ in range(turns + 1):
            for run, samples in zip(runs, (off, on), strict=True):
                samples += call(run, tool, args, TURN)
        compare(tool, off[TURN:], on[TURN:], LATER_MS)


def first_calls(clients, workspace, worker):
    """The runs stay open. Each has then used a command and a file tool, whose processes are still warm."""
    before, runs = memory_of(worker), []
    for first, second in (CALLS[:2], CALLS[1::-1]):
        firsts, seconds = ([], []), ([], [])
        for _ in range(RUNS):
            for side, client in enumerate(clients):
                runs.append(client.start_run(workspace))
                firsts[side].extend(call(runs[-1], *first, 1))
                seconds[side].extend(call(runs[-1], *second, 1))
                time.sleep(0.05)  # What one side does after its answer must not count against the other.
        compare(f"a run's first call, {first[0]}", *firsts, FIRST_MS)
        compare(f"then its first {second[0]}", *seconds, LATER_MS)
    each = (memory_of(worker) - before) / (2 * RUNS) / 2**20
    show("an idle run", f"{each:.1f} MB", f"{IDLE_MB} MB", each <= IDLE_MB)


def memory_of(worker):
    """Its processes' proportional share, which counts a shared page once."""
    total = 0
    for pid in (worker.pid, *worker.descendants()):
        with suppress(psutil.NoSuchProcess):
            total += psutil.Process(pid).memory_full_info().pss
    return total


if __name__ == "__main__":
    main()
