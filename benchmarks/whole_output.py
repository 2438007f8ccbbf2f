"""One call finds the failing line of a 200 MB log about as fast as ripgrep, and the worker stays small."""

import statistics
import subprocess
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from benchmarks.measuring import cluster, show, succeeded
from reprieve.adapters import call_tool

_PASSING = "seq -f 'tests/test_api.py::test_login[case-%.0f] PASSED                        [ 12%%]' 1300000"
_COMMAND = f"{_PASSING}; echo 'tests/test_io.py::test_read FAILED'; {_PASSING}"
_ROUNDS, _MB = 15, 2**20


def _seconds(work):
    started = time.perf_counter()
    assert "test_read FAILED" in work()
    return time.perf_counter() - started


@contextmanager
def _memory_of(pid):
    """The worker's with its ripgrep's, less the pages of files, which the kernel takes back at need."""
    samples, stop, worker = [], threading.Event(), psutil.Process(pid)

    def sample():
        while not samples or not stop.wait(0.01):
            with suppress(psutil.Error):
                searches = [each for each in worker.children() if each.name() == "rg"]
                samples.append(
                    sum((held := each.memory_info()).rss - held.shared for each in (worker, *searches))
                )

    sampler = threading.Thread(target=sample)
    sampler.start()
    try:
        yield samples
    finally:
        stop.set()
        sampler.join()


def main():
    with tempfile.TemporaryDirectory(dir="/var/tmp") as logs, cluster(output_folder=logs) as stack:
        worker, run = stack.worker("shell"), stack.client().start_run(stack.folder)
        succeeded(run.call("shell", {"command": "seq 1000000"}))  # So that what is made once is not counted.

        def search(pattern="FAILED"):
            return call_tool(run, "job_output", {"id": call.id, "pattern": pattern}).text

        with _memory_of(worker.pid) as memory:
            call = succeeded(run.call("shell", {"command": _COMMAND}, soft=120))
            for _ in range(3):
                search()
        (log,) = Path(logs).glob(f"{call.id}*.log")
        show("printing the log", f"{log.stat().st_size / _MB:.0f} MB in {call.ran_s:.1f} s")
        grown = (max(memory) - memory[0]) / _MB
        show("the worker's memory, writing and searching it", f"+{grown:.0f} MB", "flat", grown < 25)

        for pattern in ("FAILED", r"(?i)\b(failed|error)\b"):
            ripgrep = ["rg", "--no-config", "--line-number", "--context=2", pattern, log]
            rounds = [  # By turns, so that drift affects both.
                (
                    _seconds(lambda: search(pattern)),  # noqa: B023
                    _seconds(lambda: subprocess.run(ripgrep, capture_output=True, text=True).stdout),  # noqa: B023
                )
                for _ in range(_ROUNDS)
            ]
            ours, alone = (1000 * statistics.median(each) for each in zip(*rounds, strict=True))
            figure = f"{ours:.0f} ms, ripgrep alone {alone:.0f} ms: {ours / alone:.2f}x"
            show(f"job_output for {pattern}", figure, "2x", ours <= 2 * alone)
