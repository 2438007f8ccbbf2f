"""How far past `resources` a quick allocator and a quick forker get, and what the limits cost."""

import sys
import time

import psutil

from benchmarks.measuring import cluster, ms, show, succeeded
from benchmarks.stopwatch import timings

_MEMORY, _PROCESSES, _ROUNDS, _JOBS = 512, 200, 5, 50
# Each notes how far it has got, and would stop by itself at four times the limit.
_ALLOCATOR = f"""{sys.executable} -Sc "
held = []
while len(held) < {_MEMORY}: held.append(b'x' * 2**22); print(4 * len(held), flush=True)" """
_FORKER = f"trap '' TERM; for n in {{1..{4 * _PROCESSES}}}; do sleep 60 & echo $n; done; wait"


def _reached(run, command, resource):
    outcome = run.call("shell", {"command": command}, soft=30, hard=20)
    assert f"resources.{resource}" in outcome.error, outcome
    return max(int(word) for word in outcome.output.split() if word.isdigit())


def _idle_share(run, worker):
    for n in range(_JOBS):
        run.call("shell", {"command": f"sleep 60 # {n}"}, background=True)
    time.sleep(4)
    process = psutil.Process(worker.pid)
    before = sum(process.cpu_times()[:2])
    time.sleep(4)
    return (sum(process.cpu_times()[:2]) - before) / 4


def main():
    with (
        cluster() as plain,
        cluster(resources={"memory": f"{_MEMORY}MB", "processes": _PROCESSES}) as limited,
    ):
        workers = [stack.worker("shell") for stack in (plain, limited)]
        runs = [stack.client().start_run(stack.folder) for stack in (plain, limited)]
        reached = sorted(_reached(runs[1], _ALLOCATOR, "memory") for _ in range(_ROUNDS))
        show(f"an allocator, stopped for {_MEMORY} MB", f"at {reached[0]} to {reached[-1]} MB")
        reached = sorted(_reached(runs[1], _FORKER, "processes") for _ in range(_ROUNDS))
        show(f"a forker, stopped for {_PROCESSES} processes", f"at {reached[0]} to {reached[-1]}")
        without, within = (
            ms(timings(lambda run=run: succeeded(run.call("shell", {"command": "echo hi"})), 200))
            for run in runs
        )
        show("echo, p50", f"{without:.2f} ms, with limits {within:.2f} ms")
        without, within = map(_idle_share, runs, workers)
        show(f"a worker's CPU with {_JOBS} idle jobs", f"{without:.1%}, with limits {within:.1%}")
