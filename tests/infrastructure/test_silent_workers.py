"""A worker that is cut off or stalled is not dead, and its jobs go on."""

import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from reprieve_workers.processes.family import signal_all
from tests.support.cluster import alive, until
from tests.support.gates import gated, pids_in, printed, sh
from tests.support.proxy import Proxy


@contextmanager
def frozen(*pids):
    signal_all(pids, signal.SIGSTOP)  # A spare process may have ended since it was listed.
    try:
        yield
    finally:
        signal_all(pids, signal.SIGCONT)


def started(run, command, **options):
    job = run.call("shell", command, background=True, **options)
    printed(run, job, "started")
    return job


def test_a_partitioned_workers_jobs_go_on_and_its_safe_calls_are_retried(cluster, tmp_path):
    stack = cluster(lease=1, lost_after=600)
    with (
        Proxy(stack.port) as link,
        stack.client().start_run(tmp_path) as run,
        ThreadPoolExecutor() as threads,
    ):
        far = stack.worker("shell", "default", redis_url=stack.url.replace(str(stack.port), str(link.port)))
        ends, lasts = (
            started(run, gated(name, "echo started", f"touch {name}.done; echo {name}")) for name in "ab"
        )
        unwanted = started(run, {"command": "echo $$ >pids; echo started; sleep 600"})
        safe = threads.submit(run.call, "tally_then_wait", {"tally": "tally", "gate": "gate"}, soft=100)
        pids_in(tmp_path / "tally")
        near = stack.worker("default")

        link.cut()
        job = until(lambda: (now := run.get(lasts.id)).activity == "unreachable" and now)
        assert job.status == "running" and "unreachable" in str(job)
        pids_in(tmp_path / "tally", 2)
        for name in ("gate", "a"):
            (tmp_path / name).touch()
        assert (safe.result().status, safe.result().worker) == ("succeeded", near.name)
        cancelled = run.cancel(unwanted.id)
        assert cancelled.status == "lost" and "may run until that worker is back" in cancelled.error
        until((tmp_path / "a.done").exists)

        link.heal()
        assert run.wait(ends.id, 60).output == "started\na\n"
        until(lambda: run.get(lasts.id).activity != "unreachable" and not alive(*pids_in(tmp_path / "pids")))
        (tmp_path / "b").touch()
        assert run.wait(lasts.id, 60).output == "started\nb\n"
        assert sh(run, "true", soft=60).worker == far.name


def test_a_partitioned_worker_can_be_stopped(cluster, tmp_path):
    stack = cluster(lease=3, lost_after=600, redis_timeout=3, grace=0.1)
    with Proxy(stack.port) as link:
        far = stack.worker("shell", redis_url=stack.url.replace(str(stack.port), str(link.port)))
        run = stack.client().start_run(tmp_path)
        job = started(run, {"command": "echo started; sleep 600"})
        link.cut()
        until(lambda: run.get(job.id).activity == "unreachable")  # By now Celery has sent a heartbeat.
        assert far.stop() == 0, far.log


def test_a_stalled_workers_jobs_give_their_real_results(cluster, tmp_path):
    stack = cluster(lease=1, lost_after=600)
    worker = stack.worker("shell")
    with stack.client().start_run(tmp_path) as run:
        chatty = started(run, {"command": "until [ -e b ]; do echo started; sleep 0.1; done"}, idle=3)
        ends = started(run, gated("a", "echo $$ >pids; echo started", "echo done"), hard=4)
        with frozen(worker.pid):
            past_their_limits = time.monotonic() + 4.5
            (tmp_path / "a").touch()
            until(lambda: not alive(*pids_in(tmp_path / "pids")) and time.monotonic() > past_their_limits)
            assert run.get(chatty.id).activity == "unreachable"
        done = run.wait(ends.id, 60)
        assert (done.status, done.output) == ("succeeded", "started\ndone\n")
        (tmp_path / "b").touch()
        assert run.wait(chatty.id, 60).status == "succeeded"


def test_jobs_go_on_when_everything_is_frozen_together_for_longer_than_lost_after(cluster, tmp_path):
    stack = cluster(lease=1, lost_after=5)
    worker = stack.worker("shell")
    with stack.client().start_run(tmp_path) as run:
        job = started(run, {"command": "echo started; mkfifo fifo; cat fifo"})
        until(lambda: run.get(job.id).waiting_on)
        with frozen(stack.server.pid, worker.pid, *worker.descendants()):
            time.sleep(6.5)
        (tmp_path / "fifo").write_text("woken")
        done = run.wait(job.id, 60)
        assert (done.status, done.output) == ("succeeded", "started\nwoken")
