"""Finds and signals the processes below keepers."""

import os
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress

import psutil


def descendants(roots: Iterable[int]) -> dict[int, list[int]]:
    """One pass over the process table serves every root."""
    children = defaultdict(list)
    for pid in psutil.pids():
        with suppress(psutil.Error):
            children[psutil.Process(pid).ppid()].append(pid)
    found = {}
    for root in roots:
        found[root] = family = list(children[root])
        for pid in family:
            family.extend(children[pid])
    return found


def signal_all(pids: Iterable[int], number: int) -> None:
    for pid in pids:
        with suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)


def cpu_seconds(pids: Iterable[int]) -> float:
    """Including that of children which they have reaped."""
    total = 0.0
    for pid in pids:
        with suppress(psutil.Error):
            total += sum(psutil.Process(pid).cpu_times()[:4])
    return total
