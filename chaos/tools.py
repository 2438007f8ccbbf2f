"""The Python tools of the workload, as workers load them."""

import os
import time
from pathlib import Path

from reprieve import tool


def _append(file, line):
    with Path(file).open("a") as opened:
        opened.write(f"{line}\n")


def _leave_marks(name, seconds):
    _append("../marks/effects", f"start {name}")
    _append(f"trail-{name.partition('.')[0]}", name)
    time.sleep(seconds)
    _append("../marks/effects", f"end {name}")
    print(name)


@tool
def mark(name: str, seconds: float) -> None:
    _leave_marks(name, seconds)


@tool(idempotent=True)
def mark_idempotent(name: str, seconds: float) -> None:
    _leave_marks(name, seconds)


@tool
def hang(name: str, seconds: float) -> None:
    _append("../marks/pids", f"{name} {os.getpid()} {Path('/proc/self/ns/pid').readlink()}")
    _leave_marks(name, seconds)


# Each deploy adds a tool, so that old and new workers differ.
for version in range(int(os.environ.get("CHAOS_VERSION", "0"))):
    tool(name=f"added_{version}")(lambda: None)
