"""How promptly control and results come back, and what background jobs cost."""

import time

from benchmarks.measuring import cluster, ms, show, succeeded
from benchmarks.stopwatch import timings
from tests.support.cluster import until
from tests.support.gates import sh

JOBS, SOFT, ROUNDS = 100, 0.2, 5


def _foreground(run):
    return {
        "Python": timings(lambda: succeeded(run.call("noop")), 500),
        "shell": timings(lambda: succeeded(sh(run, "true")), 100),
    }


def _idle_then_loaded(run):
    idle = _foreground(run)
    jobs = [sh(run, f"sleep 600 # {n}", soft=0.02) for n in range(JOBS)]
    until(lambda: all(run.get(job.id).status == "running" for job in jobs))
    loaded = _foreground(run)
    for job in jobs:
        run.cancel(job.id)
    return idle, loaded


def main():
    with cluster() as stack:
        stack.worker(slots=8)
        run = stack.client().start_run(stack.folder)
        late, arrival = [], []
        for _ in range(40):
            began = time.perf_counter()
            job = sh(run, "sleep 0.3; echo $EPOCHREALTIME", soft=SOFT)
            late.append(time.perf_counter() - began - SOFT)
            [done] = run.completions(timeout=10)
            arrival.append(time.time() - float(done.output))
            run.ack(job.id)
        for label, samples in (
            ("caller back after the soft limit", late),
            ("completion after the command's last act", arrival),
        ):
            show(
                f"{label}, median (worst)",
                f"{ms(samples):.1f} ms ({ms(samples, 1):.1f})",
                "25 ms",
                ms(samples) <= 25,
            )

        _foreground(run)
        # In turn, so that a drift of the machine falls on both.
        idle, loaded = zip(*(_idle_then_loaded(run) for _ in range(ROUNDS)), strict=True)
        for name in idle[0]:
            quiet, busy = (ms([sample for each in side for sample in each[name]]) for side in (idle, loaded))
            figure = f"{quiet:.2f} → {busy:.2f} ms, {busy / quiet:.2f}×"
            show(f"{name} call p50, idle → with {JOBS} jobs", figure, "1.25×", busy <= 1.25 * quiet)
