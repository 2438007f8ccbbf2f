"""`exec` is no slower than a shell call, and a 1 GB file goes up and down in little memory."""

import filecmp
import os
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from benchmarks.measuring import cluster, ms, show, succeeded
from benchmarks.stopwatch import timings
from tests.support.api_server import TOKEN, serve

_MB = 2**20


@contextmanager
def _growth():
    """By process, the most that it held over what it had at first. One that starts later counts in full."""

    def held():
        found = {}
        for process in (psutil.Process(), *everyone):
            with suppress(psutil.Error):
                found[process.pid] = (memory := process.memory_info()).rss - memory.shared
        return found

    def sample():
        while not stop.wait(0.02):
            everyone[:] = psutil.Process().children(recursive=True)
            for pid, size in held().items():
                grown[pid] = max(grown.get(pid, 0), size - before.get(pid, 0))

    everyone = psutil.Process().children(recursive=True)
    before, grown, stop = held(), {}, threading.Event()
    sampler = threading.Thread(target=sample)
    sampler.start()
    try:
        yield grown
    finally:
        stop.set()
        sampler.join()


def _compare_with_shell(run):
    calls = (lambda: run.exec(["true"]).outcome, lambda: run.call("shell", {"command": "true"}))
    samples = [], []
    for _ in range(10):  # In turn, so that a drift of the machine falls on both.
        for call, taken in zip(calls, samples, strict=True):
            taken += timings(lambda: succeeded(call()), 30)  # noqa: B023
    ours, shell = map(ms, samples)
    show('exec(["true"])', f"{ours:.2f} ms, a shell call {shell:.2f} ms", "no slower", ours <= shell)


def _transfer(label, stack, run, folder):
    before = stack.redis.info("stats")["total_net_input_bytes"]
    with _growth() as grown:
        began = time.perf_counter()
        run.upload("there", folder / "source")
        between = time.perf_counter()
        run.download("there", folder / "back")
        ended = time.perf_counter()
    sent = (stack.redis.info("stats")["total_net_input_bytes"] - before) / _MB
    assert filecmp.cmp(folder / "source", folder / "back", shallow=False)
    (folder / "there").unlink()
    (folder / "back").unlink()
    most = max(grown.values()) / _MB
    show(f"1 GB {label}", f"up in {between - began:.1f} s, down in {ended - between:.1f} s")
    show("  the most memory added in any process", f"{most:.0f} MB", "100 MB", most < 100)
    show("  all that was sent to Redis meanwhile", f"{sent:.2f} MB", "none of the file", sent < 1)


def main():
    with tempfile.TemporaryDirectory(dir="/var/tmp") as top:
        (folder := Path(top, "work")).mkdir()
        with cluster(workspaces={"store": f"{top}/store"}) as stack:
            stack.worker("shell")
            run = stack.client().start_run(folder)
            _compare_with_shell(run)
            with (folder / "source").open("wb") as file:
                for _ in range(1024):
                    file.write(os.urandom(_MB))
            _transfer("for a client of Redis", stack, run, folder)
            _transfer(
                "by way of serve",
                stack,
                stack.client(url=serve(stack).url, token=TOKEN).attach(run.id),
                folder,
            )
