"""How promptly control and results come back, and what background jobs cost."""

import time

import psutil

from benchmarks.measuring import cluster, ms, show, succeeded
from benchmarks.stopwatch import timings
from tests.support.cluster import until
from tests.support.gates import sh

JOBS, SOFT, ROUNDS = 100, 0.2, 5


def _memory(worker):
    """The worker process alone, and with its guardian and keepers. The tools' own processes are left out."""
    main = psutil.Process(worker.pid)
    ours = [
        main,
        *(child for child in main.children(recursive=True) if "guardian" in " ".join(child.cmdline())),
    ]
    return main.memory_info().rss / 2**20, sum(process.memory_full_info().pss for process in ours) / 2**20


def _foreground(run):
    return {
        "Python": timings(lambda: succeeded(run.call("noop")), 500),
        "shell": timings(lambda: succeeded(sh(run, "true")), 100),
    }


def _idle_then_loaded(run, worker):
    idle, before = _foreground(run), _memory(worker)
    jobs = [sh(run, f"sleep 600 # {n}", soft=0.02) for n in range(JOBS)]
    until(lambda: all(run.get(job.id).status == "running" for job in jobs))
    loaded, after = _foreground(run), _memory(worker)
    for job in jobs:
        run.cancel(job.id)
    return idle, loaded, [(new - old) / JOBS for old, new in zip(before, after, strict=True)]


def main():
    with cluster() as stack:
        worker = stack.worker(slots=8)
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
        idle, loaded, growth = zip(*(_idle_then_loaded(run, worker) for _ in range(ROUNDS)), strict=True)
        for name in idle[0]:
            quiet, busy = (ms([sample for each in side for sample in each[name]]) for side in (idle, loaded))
            figure = f"{quiet:.2f} → {busy:.2f} ms, {busy / quiet:.2f}×"
            show(f"{name} call p50, idle → with {JOBS} jobs", figure, "1.25×", busy <= 1.25 * quiet)
        # The first round's, since later ones reuse the memory that it took.
        for name, size in zip(("worker RSS", "worker, guardian and keepers PSS"), growth[0], strict=True):
            show(f"growth per job, {name}", f"{size:.2f} MB", "1 MB", size < 1)
