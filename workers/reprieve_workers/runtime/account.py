"""The memory and processes that one running call holds."""

import math
import signal
import time
from typing import Protocol

from reprieve_policies.limits.resources import Resource, Usage
from reprieve_workers.processes.family import Census, signal_all
from reprieve_workers.processes.memory import MemoryGauge
from reprieve_workers.processes.meter import Meter
from reprieve_workers.runtime.execution import Execution, Result

# The shares of a core for reading one call, and for calibrating its gauge with a limit on memory and without.
_READING_SHARE, _CALIBRATING_SHARE, _CALIBRATING_SHARE_UNLIMITED = 0.25, 0.05, 0.005
# A huge call's calibration is paid for by its own rest, or no other call would be read for many seconds.
_MOST_CHARGED = 0.005


class Call(Protocol):
    execution: Execution | None

    @property
    def working(self) -> bool: ...

    def stop(self, outcome: Result, hurry: bool = False) -> None: ...


class _CensusUpTo(Census):
    """Stops once it has found too many, since a tree may grow faster than it can be read."""

    def __init__(self, most: float) -> None:
        super().__init__()
        self._room = most

    def children(self, pid: int) -> list[int]:
        found = super().children(pid) if self._room >= 0 else []
        self._room -= len(found)
        return found


class Account:
    def __init__(self, call: Call, limits: dict[Resource, int]) -> None:
        assert call.execution
        self._call, self.execution, self.limits = call, call.execution, limits
        self.due = self._rested_at = self._calibrate_at = 0.0
        self._held: dict[Resource, int] = {}
        self._peak = 0
        self._meter: Meter | None = None
        self._gauge = MemoryGauge()
        self._is_exact = self._killed = False

    def holds(self, resource: Resource) -> int:
        """What a call that is over still holds is about to be free."""
        return self._held.get(resource, 0) if self._call.working and not self._killed else 0

    def usage(self) -> Usage | None:
        tally = self.execution.tally
        return Usage(round(tally.cpu, 4), max(tally.peak_memory, self._peak)) if tally else None

    def kill(self, why: str) -> None:
        """With no grace, in which it would go on growing."""
        self._killed = True
        self._call.stop(Result("failed", error=why))
        if (tree := self.execution.tree) and self._meter:
            if tree.pid in self._meter.depths:
                # This halts most at once. The guardian takes a while to look through a large tree.
                signal_all([-tree.pid], signal.SIGSTOP)
            tree.begin_stop(0)

    def needs_reading(self, now: float) -> bool:
        tree = self.execution.tree
        if not (tree and tree.keeper) or self._killed or now < self._rested_at:
            return False
        self._meter = self._meter or Meter(tree.keeper)
        return self._meter.stirred() or (not self._is_exact and now >= self._calibrate_at)

    def read(self, exactly: bool) -> float:
        """This alone runs off the loop. Returns the seconds of CPU to charge for it."""
        meter, tally, began = self._meter, self.execution.tally, time.thread_time()
        if not (meter and tally):
            return 0
        meter.read(_CensusUpTo(self.limits.get("processes", math.inf)))
        memory, count = self._gauge.read(meter.depths), len(meter.depths)
        cost = time.thread_time() - began
        # A call that is multiplying, or over its limit, must be stopped in time rather than measured well.
        is_multiplying = count > 1.1 * self._held.get("processes", count) + 10
        is_over = count > self.limits.get("processes", count) or memory > self.limits.get("memory", memory)
        self._rested_at = 0 if is_multiplying else _after_rest(cost, _READING_SHARE)
        self._is_exact = exactly or not (is_multiplying or is_over or time.monotonic() < self._calibrate_at)
        if self._is_exact:
            began, memory = time.thread_time(), self._gauge.calibrate(meter.depths)
            share = _CALIBRATING_SHARE if "memory" in self.limits else _CALIBRATING_SHARE_UNLIMITED
            took = time.thread_time() - began
            self._calibrate_at = _after_rest(took, share)
            cost += min(took, _MOST_CHARGED)
        self._peak = max(self._peak, memory)
        # What a runner kept from earlier calls is not this run's doing.
        self._held = {"memory": max(0, memory - tally.memory_before), "processes": count}
        return cost


def _after_rest(cost: float, share: float) -> float:
    """When work that has just taken `cost` seconds will have been no more than `share` of a core."""
    return time.monotonic() + cost * (1 / share - 1)
