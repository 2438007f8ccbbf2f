"""Reads how much a process tree has used, at almost no cost while it is asleep."""

import os
import sys
import time
from contextlib import suppress

import psutil

from reprieve_workers.processes.family import Census, read_proc, status_of

_TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")


class Meter:
    """Follows the processes below one keeper."""

    def __init__(self, keeper: int) -> None:
        self._keeper = keeper
        self._clocks: dict[int, float | None] = {keeper: None}
        self.depths: dict[int, int] = {}
        """Each process, and how far below the keeper it is."""
        self.cpu = 0.0
        """Seconds, including those of processes that have ended."""

    def stirred(self) -> bool:
        """Whether any process has run since `read`. If none has, none has forked, read or written either."""
        return any(before is None or _clock(pid) != before for pid, before in self._clocks.items())

    def read(self, census: Census) -> None:
        family, depths, clocks = [self._keeper], {self._keeper: 0}, {}
        for pid in family:
            # The clock is read first, so that a child that is born too late to be listed still moves it.
            clocks[pid] = _clock(pid)
            born = [child for child in census.children(pid) if child not in depths]
            depths |= dict.fromkeys(born, depths[pid] + 1)
            family += born
        self.cpu = sum(_cpu_seconds(pid, clock) for pid, clock in clocks.items())
        del depths[self._keeper]
        self._clocks, self.depths = clocks, depths

    def io(self) -> int:
        """The bytes that the processes have read and written, as far as that can be seen."""
        total = 0
        for pid in self.depths:
            with suppress(OSError, ValueError):
                total += sum(map(int, read_proc(f"{pid}/io").split()[1:4:2]))
        return total


def _clock(pid: int) -> float | None:
    """A process's CPU time to the nanosecond, in one system call and whoever owns it."""
    if sys.platform == "linux":
        with suppress(OSError):
            return time.clock_gettime(~pid << 3 | 2)  # The id that clock_getcpuclockid(3) gives.
    return None


def _cpu_seconds(pid: int, clock: float | None) -> float:
    with suppress(OSError, ValueError, psutil.Error):
        if clock is None:
            return sum(psutil.Process(pid).cpu_times()[:4])
        of_reaped_children = status_of(pid)[13:15]
        return clock + sum(map(int, of_reaped_children)) / _TICKS_PER_SECOND
    return clock or 0
