"""What becomes of jobs when a worker is cut off, stalled, replaced or killed, with default settings."""

import os
import signal
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import psutil

from benchmarks.measuring import cluster, show
from tests.support.cluster import alive, until
from tests.support.gates import printed, sh
from tests.support.proxy import Proxy
from tests.support.sentinel import SentinelCluster

TROUBLE, JOBS = 30, 10


def _signal(pids, number):
    for pid in pids:
        os.kill(pid, number)


def _start_jobs(stack):
    """The first ones end during the trouble, and the others after it."""
    run = stack.client(grace=2).start_run(stack.folder)
    counts = [10 + 4 * n for n in range(JOBS)]
    jobs = [
        sh(run, f"for n in $(seq {count}); do echo $n; sleep 1; done", background=True) for count in counts
    ]
    for job in jobs:
        printed(run, job, "1")
    return run, list(zip(jobs, counts, strict=True))


def _real_results(run, jobs):
    endings = [(run.wait(job.id, 200), count) for job, count in jobs]
    return sum(done.status == "succeeded" and len(done.output.split()) == count for done, count in endings)


@contextmanager
def _partition(stack):
    with Proxy(stack.port) as link:
        stack.worker("shell", redis_url=stack.url.replace(f":{stack.port}/", f":{link.port}/"))
        yield link.cut, link.heal


@contextmanager
def _stall(stack):
    worker = stack.worker("shell")
    yield lambda: worker.send(signal.SIGSTOP), lambda: worker.send(signal.SIGCONT)


@contextmanager
def _sleep(stack):
    worker = stack.worker("shell")
    # Signalled by process group, so that a child that is just starting is frozen too.
    groups = []

    def freeze():
        groups.extend(-pid for pid in [stack.server.pid, worker.pid, *worker.descendants()] if _leads(pid))
        _signal(groups, signal.SIGSTOP)

    yield freeze, lambda: _signal(groups, signal.SIGCONT)


def _leads(pid):
    try:
        return os.getpgid(pid) == pid
    except ProcessLookupError:
        return False


@contextmanager
def _deploy(stack):
    old = stack.worker("shell")
    yield lambda: (stack.worker("shell"), old.send(signal.SIGTERM)), lambda: None


def _through(trouble, seconds=TROUBLE):
    with cluster(grace=2) as stack, trouble(stack) as (begin, end):
        run, jobs = _start_jobs(stack)
        begin()
        time.sleep(seconds)
        end()
        return _real_results(run, jobs)


def _through_a_failover():
    with tempfile.TemporaryDirectory() as folder, SentinelCluster(folder, grace=2, down_after=5) as stack:
        stack.worker("shell")
        run, jobs = _start_jobs(stack)
        stack.fail_over()
        return _real_results(run, jobs)


def _after_a_death(with_guardian):
    """Seconds until every job is unreachable or lost, until all are lost, and the processes left then."""
    with cluster(grace=2) as stack:
        worker = stack.worker("shell")
        run, _ = _start_jobs(stack)
        family = worker.descendants()
        doomed = [worker.pid, *([psutil.Process(worker.pid).children()[0].pid] if with_guardian else [])]
        _signal(doomed, signal.SIGSTOP)
        _signal(doomed, signal.SIGKILL)
        killed_at = time.monotonic()
        until(lambda: all(job.done or job.activity == "unreachable" for job in run.jobs()), every=0.1)
        noticed = time.monotonic() - killed_at
        until(lambda: all(job.status == "lost" for job in run.jobs()), 200, every=0.1)
        return noticed, time.monotonic() - killed_at, sum(map(alive, family))


def main():
    _, lost, left = _after_a_death(with_guardian=False)
    show(
        "kill -9 of a worker: jobs lost, processes left",
        f"{lost:.1f} s, {left}",
        "3 s, 0",
        lost <= 3 and not left,
    )
    with ThreadPoolExecutor(8) as threads:
        vanished = threads.submit(_after_a_death, with_guardian=True)
        trials = {
            f"a {TROUBLE} s partition of their worker": threads.submit(_through, _partition),
            f"a {TROUBLE} s SIGSTOP of it": threads.submit(_through, _stall),
            "Redis, worker and jobs frozen for 70 s": threads.submit(_through, _sleep, 70),
            "their worker's replacement": threads.submit(_through, _deploy),
            "a Sentinel failover": threads.submit(_through_a_failover),
        }
        for name, trial in trials.items():
            show(f"real results after {name}", f"{trial.result()} of {JOBS}", "all", trial.result() == JOBS)
        noticed, lost, _ = vanished.result()
        show("a host vanishes: jobs unreachable", f"{noticed:.1f} s", "10 s", noticed <= 10)
        show("a host vanishes: jobs lost", f"{lost:.1f} s", "lost_after, 60 s", 59 <= lost <= 62)
