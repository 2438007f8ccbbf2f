"""Reads how much a process tree has used, at almost no cost while it is asleep."""

import os
import sys
import time
from contextlib import suppress

import psutil

from reprieve_workers.processes.family import Census, read_proc, status_of

_TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")


class Meter:
    """Follows the processes below one keeper, or any other process together with those below it."""

    def __init__(self, keeper: int, is_keeper: bool = True) -> None:
        self._keeper, self._is_keeper = keeper, is_keeper
        self._clocks: dict[int, float | None] = {keeper: None}
        self.depths: dict[int, int] = {}
        """Each process, and how far below the keeper it is."""
        self.cpu = 0.0
        """Seconds, including those of processes that have ended."""
        self.pages = 0
        """Page faults, and pages in memory. One fault may bring in a huge page, so it takes both."""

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
        used = [_used(pid, clock) for pid, clock in clocks.items()]
        self.cpu, self.pages = sum(cpu for cpu, _ in used), sum(pages for _, pages in used)
        if self._is_keeper:
            del depths[self._keeper]
        self._clocks, self.depths = clocks, depths

    def io(self) -> tuple[int, int]:
        """The bytes that the processes were seen to read and write, and those of them written to disk."""
        total = stored = 0
        for pid in self.depths:
            with suppress(OSError, ValueError):
                read, written, _, _, _, to_disk, *_ = map(int, read_proc(f"{pid}/io").split()[1::2])
                total, stored = total + read + written, stored + to_disk
        return total, stored


def _clock(pid: int) -> float | None:
    """A process's CPU time to the nanosecond, in one system call and whoever owns it."""
    if sys.platform == "linux":
        with suppress(OSError):
            return time.clock_gettime(~pid << 3 | 2)  # The id that clock_getcpuclockid(3) gives.
    return None


def _used(pid: int, clock: float | None) -> tuple[float, int]:
    """Its seconds of CPU and its pages, with those of the children that it has reaped."""
    with suppress(OSError, ValueError, IndexError, psutil.Error):
        if clock is None:
            return sum(psutil.Process(pid).cpu_times()[:4]), 0
        status = status_of(pid)
        of_reaped_children, faults, resident = status[13:15], status[7:11], status[21]
        return clock + sum(map(int, of_reaped_children)) / _TICKS_PER_SECOND, sum(
            map(int, [*faults, resident])
        )
    return clock or 0, 0
