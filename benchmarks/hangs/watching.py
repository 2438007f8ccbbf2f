"""What it costs a worker to watch quiet jobs."""

import time

import psutil

from benchmarks.measuring import cluster, show
from tests.support.cluster import until
from tests.support.gates import sh

JOBS, SECONDS = 200, 10
QUIET = {
    "are asleep": "sleep 600",
    "wake twice a second": "perl -e 'select(undef, undef, undef, 0.5) while 1'",
}


def _share_of_a_core(processes):
    def used():
        return sum(sum(process.cpu_times()[:2]) for process in processes)

    before = used()
    time.sleep(SECONDS)
    return (used() - before) / SECONDS


def main():
    with cluster() as stack:
        worker = psutil.Process(stack.worker().pid)
        ours = [worker, *worker.children()]  # Its one child is the guardian.
        for manner, command in QUIET.items():
            with stack.client().start_run(stack.folder) as run:
                for n in range(JOBS):
                    sh(run, f"{command} # {n}", background=True)
                until(lambda: all(job.waiting_on for job in run.jobs()), 60, every=1)
                share = _share_of_a_core(ours)
            show(
                f"worker's CPU with {JOBS} jobs that {manner}", f"{share:.1%} of a core", "5%", share <= 0.05
            )
