"""A worker as a container's main process, in a namespace of process ids that ends with its process 1."""

import os
import signal
import subprocess
from contextlib import contextmanager

import psutil
import pytest

from tests.support.cluster import REPRIEVE, Worker, those, until
from tests.support.gates import gated, running

UNSHARE = ["unshare", *(["--map-root-user"] if os.geteuid() else []), "--pid", "--kill-child", "--mount-proc"]
pytestmark = pytest.mark.skipif(
    subprocess.run(f"{' '.join(UNSHARE)} true", shell=True, capture_output=True).returncode != 0,
    reason="needs namespaces",
)


@contextmanager
def contained(stack, *init):
    """Gives the container and its process 1."""
    argv = [*UNSHARE, *init, *REPRIEVE, "worker", "--category", "shell"]
    container = Worker(argv, stack.folder, stack.environment())
    try:
        yield container, until(psutil.Process(container.pid).children)[0]
    finally:
        container.stop(signal.SIGKILL)


def worker_below(first):
    return those(first.children(recursive=True), lambda each: "--category" in each.cmdline())[-1]


def test_sigterm_ends_a_worker_that_is_starting_and_drains_one_that_is_ready(cluster, tmp_path):
    stack = cluster()
    with contained(stack) as (container, first):
        until(first.children)
        first.terminate()
        assert container.process.wait(30) == 128 + signal.SIGTERM and "is ready" not in container.log
    with contained(stack, "setsid") as (container, first):
        container.until_logged("is ready")
        run = stack.client().start_run(tmp_path)
        job = running(run, run.call("shell", gated(), background=True))
        os.killpg(first.pid, signal.SIGTERM)  # It must arrive once: a second would end the job.
        container.until_logged("draining")
        (tmp_path / "gate").touch()
        assert run.wait(job.id, 30).status == "succeeded" and container.process.wait(30) == 0


def test_under_an_init_the_jobs_of_a_killed_worker_are_lost_before_its_lease_ends(cluster, tmp_path):
    stack, init = cluster(), tmp_path / "docker-init"
    init.write_text('#!/bin/sh\n"$@"; exit\n')  # Like Docker's, it ends with its child.
    init.chmod(0o755)
    with contained(stack, init) as (container, first):
        container.until_logged("is ready")
        run = stack.client().start_run(tmp_path)
        job = running(run, run.call("shell", gated(), background=True))
        worker_below(first).kill()
        assert container.process.wait(30) == 128 + signal.SIGKILL
        assert run.get(job.id).status == "lost"
