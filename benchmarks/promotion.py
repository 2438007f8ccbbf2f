"""How promptly control and results come back, and what background jobs cost."""

import time

import psutil

from benchmarks.measuring import cluster, ms, show, succeeded, timings
from tests.support.cluster import until
from tests.support.gates import sh

JOBS, SOFT = 100, 0.2


def _memory(worker):
    """The worker process alone, and with its guardian and keepers. The tools' own processes are left out."""
    main = psutil.Process(worker.pid)
    ours = [
        main,
        *(child for child in main.children(recursive=True) if "guardian" in " ".join(child.cmdline())),
    ]
    return main.memory_info().rss / 2**20, sum(process.memory_full_info().pss for process in ours) / 2**20


def _foreground(run):
    return [
        ms(timings(lambda: succeeded(run.call("noop")), 1500)),
        ms(timings(lambda: succeeded(sh(run, "true")), 300)),
    ]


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
        idle, before = _foreground(run), _memory(worker)
        jobs = [sh(run, f"sleep 600 # {n}", soft=0.02) for n in range(JOBS)]
        until(lambda: all(run.get(job.id).status == "running" for job in jobs))
        loaded, after = _foreground(run), _memory(worker)
        for name, quiet, busy in zip(("Python", "shell"), idle, loaded, strict=True):
            figure = f"{quiet:.2f} → {busy:.2f} ms, {busy / quiet:.2f}×"
            show(f"{name} call p50, idle → with {JOBS} jobs", figure, "1.25×", busy <= 1.25 * quiet)
        for name, old, new in zip(
            ("worker RSS", "worker, guardian and keepers PSS"), before, after, strict=True
        ):
            show(f"growth per job, {name}", f"{(new - old) / JOBS:.2f} MB", "1 MB", new - old < JOBS)
