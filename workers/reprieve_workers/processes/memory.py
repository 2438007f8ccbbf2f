"""Sums the memory of a process tree, counting once each page that its processes share.

Pages of files are left out, since the kernel takes those back when it needs room.
"""

import os
import re
import resource
import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress

import psutil

from reprieve_workers.processes.family import read_proc, status_of

_FAIR_SHARES = re.compile(rb"^(?:Pss_Anon|Pss_Shmem|SwapPss): +(\d+)", re.MULTILINE)
_OWN = re.compile(rb"^Anonymous: +(\d+)", re.MULTILINE)
_PARENT, _FLAGS, _FAULTS, _SIZES = 1, 6, 7, slice(20, 22)
_FORKED_WITHOUT_EXEC = 0x40
_FEW_FAULTS = 64


class MemoryGauge:
    """A process's own count is cheap, but includes all that it shares. Its fair share takes the kernel
    about 10 ms for each GB. So a reading is the cheap count, corrected by the last calibration."""

    def __init__(self) -> None:
        self._corrections: dict[int, int] = {}

    def read(self, pids: Collection[int]) -> int:
        total, corrections = 0, {}
        for pid in pids:
            own = anonymous_memory(pid)
            if (correction := self._corrections.get(pid)) is None:
                correction = -own if _is_fork(pid) else 0
            corrections[pid] = max(correction, -own)
            total += own + corrections[pid]
        self._corrections = corrections
        return total

    def calibrate(self, pids: Collection[int]) -> int:
        """As `read`, but exact and slow."""
        readings = {pid: share_and_own(pid) for pid in pids}
        if len(pids) > 1:
            # The share of a process that ends meanwhile passes to the rest, and would be counted twice.
            readings = {pid: min(first, share_and_own(pid)) for pid, first in readings.items()}
        self._corrections = {pid: share - own for pid, (share, own) in readings.items()}
        return sum(share for share, _ in readings.values())


@contextmanager
def first_to_be_killed() -> Iterator[None]:
    """When memory runs out, the kernel picks a process that was started in here, rather than the worker.

    The score is inherited. Setting it on the program afterwards would miss that program's first children.
    """
    owner = os.getpid()
    try:
        score = os.open("/proc/self/oom_score_adj", os.O_RDWR)
    except OSError:
        yield
        return
    usual = os.read(score, 16)
    with suppress(OSError):
        os.write(score, b"1000")
    try:
        yield
    finally:
        if os.getpid() == owner:
            with suppress(OSError):
                os.write(score, usual)
        os.close(score)


def anonymous_memory(pid: int) -> int:
    with suppress(OSError, ValueError, psutil.Error):
        if sys.platform != "linux":
            return int(psutil.Process(pid).memory_info().rss)
        resident, of_files = read_proc(f"{pid}/statm").split()[1:3]
        return (int(resident) - int(of_files)) * resource.getpagesize()
    return 0


def share_and_own(pid: int) -> tuple[int, int]:
    """Its fair share, and its `anonymous_memory`, which counts a shared page in full."""
    with suppress(OSError):  # A process such as ssh-agent lets nobody see its maps.
        if _borrows_memory(pid):
            return 0, anonymous_memory(pid)
        # Both from one reading, or what it gained between two would pass for shared.
        maps = read_proc(f"{pid}/smaps_rollup")
        return sum(map(int, _FAIR_SHARES.findall(maps))) * 1024, sum(map(int, _OWN.findall(maps))) * 1024
    own = anonymous_memory(pid)
    return own, own


def _is_fork(pid: int) -> bool:
    with suppress(OSError, IndexError):
        return bool(int(status_of(pid)[_FLAGS]) & _FORKED_WITHOUT_EXEC)
    return False


def _borrows_memory(pid: int) -> bool:
    """Between vfork and exec, a child is shown with all of its parent's memory as its own."""
    if not _is_fork(pid):
        return False
    status = status_of(pid)
    return int(status[_FAULTS]) < _FEW_FAULTS and status[_SIZES] == status_of(int(status[_PARENT]))[_SIZES]
