"""Warm tools start no process, and a page of a huge file takes little memory."""

from pathlib import Path

import psutil

from benchmarks.measuring import cluster, ms, show, succeeded
from benchmarks.stopwatch import timings


def _peak_mb(worker):
    """Linux's high-water mark of each of the worker's processes."""
    lines = {
        pid: Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2]
        for pid in (worker.pid, *worker.descendants())
    }
    return {pid: int(line.split()[0]) / 1024 for pid, line in lines.items()}


def _last_pid():
    return int(Path("/proc/loadavg").read_text().split()[-1])


def main():
    if not psutil.LINUX:
        print("needs Linux's /proc")
        return
    with cluster() as stack:
        worker = stack.worker("file", "default")
        (stack.folder / "page").write_text("line\n" * 50)
        run = stack.client().start_run(stack.folder)
        for tool, args in (("read_file", {"path": "page"}), ("noop", {})):

            def call(tool=tool, args=args):
                succeeded(run.call(tool, args))

            timings(call, 500)
            before = _last_pid()
            p50 = ms(timings(call, 1000))
            started = _last_pid() - before
            show(
                f"1,000 warm {tool} calls",
                f"p50 {p50:.2f} ms, {started} processes or threads started machine-wide",
                "none a call",
                started < 10,
            )

        with (stack.folder / "huge").open("wb") as huge:
            for _ in range(1024):
                huge.write((b"x" * 127 + b"\n") * 8192)
        before = _peak_mb(worker)
        page = succeeded(run.call("read_file", {"path": "huge", "start_line": 8_000_000}, soft=60))
        after = _peak_mb(worker)
        growth = max(after[pid] - before[pid] for pid in before)
        show(
            "a page near the end of a 1 GB file",
            f"{page.ran_s:.2f} s, peak memory up {growth:.1f} MB",
            "50 MB",
            growth < 50,
        )
