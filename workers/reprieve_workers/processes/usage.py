"""The CPU time and peak memory that the kernel has counted, which miss nothing however quick a call is."""

import os
import resource
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from reprieve_workers.processes.memory import anonymous_memory, share_and_own

_RSS_UNIT = 1 if sys.platform == "darwin" else 1024
# The kernel's counts of resident pages are approximate.
_SLACK = 2**20
# Only a runner that holds this much is checked, after each call, for having freed it.
_WORTH_CHECKING = 32 * 2**20


@dataclass(slots=True)
class Tally:
    """One call's part of what a tree has used. A runner's tree serves many calls in turn."""

    cpu_before: float = 0
    memory_before: int = 0
    cpu_after: float = 0
    memory_after: int = 0
    peak_memory: int = 0

    @property
    def cpu(self) -> float:
        return self.cpu_after - self.cpu_before

    def note(self, cpu_micros: int, peak_memory: int, memory_after: int = 0) -> None:
        """Takes the figures of `ReapedUsage` or `OwnUsage`."""
        self.cpu_after, self.memory_after = max(self.cpu_after, cpu_micros / 1e6), memory_after
        self.peak_memory = max(self.peak_memory, peak_memory)

    def next(self) -> "Tally":
        return Tally(self.cpu_after, self.memory_after, self.cpu_after)


class ReapedUsage:
    """In a keeper: adds up the processes of one tree as it reaps them."""

    def __init__(self) -> None:
        self.begin()

    def begin(self) -> None:
        self._cpu = self._peak = 0

    def wait(self, options: int = 0) -> tuple[int, int]:
        """As `os.waitpid(-1, options)`."""
        pid, status, used = os.wait3(options)
        if pid:
            peak = used.ru_maxrss * _RSS_UNIT
            # Linux starts a program's peak at that of the process that ran it. For a program that
            # stayed smaller than this keeper, the pages that it touched are the better measure.
            if peak <= resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * _RSS_UNIT + _SLACK:
                peak = min(peak, (used.ru_minflt + used.ru_majflt) * resource.getpagesize())
            self._cpu, self._peak = self._cpu + _micros(used), max(self._peak, peak)
        return pid, status

    def figures(self) -> tuple[int, int]:
        """The CPU time so far, and the peak since the last call of this."""
        peak, self._peak = self._peak, 0
        return self._cpu, peak


class OwnUsage:
    """In a runner: measures it and the programs that it has run."""

    def __init__(self) -> None:
        self.highest = self._own_peak = self._childrens_peak = self._share = self._memory = 0

    def figures(self) -> tuple[int, int, int]:
        """The CPU time so far, the peak since the last call of this, and the memory that it still holds.

        That last is its fair share, since it is subtracted from a `MemoryGauge`'s reading.
        """
        own, children = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
        peak = own.ru_maxrss * _RSS_UNIT
        self.highest = max(self.highest, peak)
        has_shrunk = self._share > _WORTH_CHECKING and anonymous_memory(os.getpid()) < self._memory - _SLACK
        if has_shrunk or peak > self._own_peak + _SLACK:
            with suppress(OSError):
                Path("/proc/self/clear_refs").write_bytes(b"5")  # The peak starts again from here.
            self._own_peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * _RSS_UNIT
            self._share, self._memory = share_and_own(os.getpid())
        if children.ru_maxrss > self._childrens_peak:
            self._childrens_peak, peak = children.ru_maxrss, max(peak, children.ru_maxrss * _RSS_UNIT)
        return _micros(own) + _micros(children), peak, self._share


def _micros(used: resource.struct_rusage) -> int:
    return round((used.ru_utime + used.ru_stime) * 1e6)
