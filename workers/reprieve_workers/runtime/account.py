"""The memory and processes that one running call holds."""

import time
from typing import Protocol

from reprieve_policies.limits.resources import Resource, Usage
from reprieve_workers.processes.family import Census
from reprieve_workers.processes.memory import MemoryGauge
from reprieve_workers.processes.meter import Meter
from reprieve_workers.runtime.execution import Execution, Result

# The shares of a core for reading one call, and for calibrating its gauge with a limit on memory and without.
_READING_SHARE, _CALIBRATING_SHARE, _CALIBRATING_SHARE_UNLIMITED = 0.25, 0.05, 0.005


class Call(Protocol):
    execution: Execution | None

    @property
    def working(self) -> bool: ...

    def stop(self, outcome: Result, hurry: bool = False) -> None: ...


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
        if self.execution.tree:
            self.execution.tree.begin_stop(0)

    def needs_reading(self, now: float) -> bool:
        tree = self.execution.tree
        if not (tree and tree.keeper) or self._killed or now < self._rested_at:
            return False
        self._meter = self._meter or Meter(tree.keeper)
        return self._meter.stirred() or (not self._is_exact and now >= self._calibrate_at)

    def read(self, census: Census, exactly: bool) -> None:
        """This alone runs off the loop."""
        meter, tally, began = self._meter, self.execution.tally, time.thread_time()
        if not (meter and tally):
            return
        meter.read(census)
        memory, count = self._gauge.read(meter.depths), len(meter.depths)
        self._rested_at = _after_rest(began, _READING_SHARE)
        # One that is over a limit by itself is to be stopped at once, and not measured twice.
        is_over = count > self.limits.get("processes", count) or memory > self.limits.get("memory", memory)
        self._is_exact = exactly or (time.monotonic() >= self._calibrate_at and not is_over)
        if self._is_exact:
            began, memory = time.thread_time(), self._gauge.calibrate(meter.depths)
            share = _CALIBRATING_SHARE if "memory" in self.limits else _CALIBRATING_SHARE_UNLIMITED
            self._calibrate_at = _after_rest(began, share)
        self._peak = max(self._peak, memory)
        # What a runner kept from earlier calls is not this run's doing.
        self._held = {"memory": max(0, memory - tally.memory_before), "processes": count}


def _after_rest(began: float, share: float) -> float:
    """When the work of this thread since `began` will have been no more than `share` of a core."""
    return time.monotonic() + (time.thread_time() - began) * (1 / share - 1)
