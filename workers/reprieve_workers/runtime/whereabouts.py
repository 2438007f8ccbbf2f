"""Keeps track of the line that a waiting call is at, within a small share of the worker's CPU."""

import asyncio
import time
from collections.abc import Callable

from reprieve_policies.activity.stacks import ProcessStacks, locate
from reprieve_policies.activity.waits import WaitingOn
from reprieve_scheduler.ledger.records import WhereRecord
from reprieve_scheduler.results.stack_text import describe_stacks
from reprieve_workers.processes.family import Census
from reprieve_workers.processes.meter import Meter
from reprieve_workers.processes.stacks.reader import StackReader
from reprieve_workers.runtime.execution import Execution
from reprieve_workers.runtime.tasks import Tasks

# Reading a Python process takes about 0.1 s of CPU, so this is 2% of a core, with some saved for a burst.
_READS_A_SECOND, _MOST_SAVED = 0.2, 60
# What is left for jobs that have just got stuck, when others have had their share.
_RESERVE = _MOST_SAVED / 2
_READ_WITHIN = 5.0
_FIRST_PAUSE, _LONGEST_PAUSE = 1.0, 30.0
_LONGEST_FRAME = 400


class Allowance:
    """How many processes a worker may read that nobody has asked about."""

    def __init__(self) -> None:
        self._saved, self._counted_at = float(_MOST_SAVED), time.monotonic()

    def left(self) -> float:
        now = time.monotonic()
        self._saved = min(_MOST_SAVED, self._saved + (now - self._counted_at) * _READS_A_SECOND)
        self._counted_at = now
        return self._saved

    def spend(self, reads: int) -> None:
        self._saved = max(0, self.left() - reads)


class Whereabouts:
    """One call's. `tell` is called once a wait is ready to be told of, and whenever `where` changes."""

    def __init__(
        self,
        reader: StackReader,
        allowance: Allowance,
        tasks: Tasks,
        execution: Execution,
        tell: Callable[[], None],
    ) -> None:
        self._reader, self._allowance, self._tasks, self._execution = reader, allowance, tasks, execution
        self._tell = tell
        self.where: WhereRecord | None = None
        self._following: asyncio.Task[object] | None = None
        self._wait: WaitingOn | None = None
        self._meter: Meter | None = None
        self._pythons = 0
        self._has_yet_to_tell = self._ended = False

    def follow(self, wait: WaitingOn | None, is_awaited: bool) -> None:
        """`where` is forgotten as soon as its wait ends."""
        if self._ended:
            return
        if wait != self._wait:
            self._wait, self.where, self._meter = wait, None, None
        # Most sleeps and servers are healthy, so their news need not wait for their line. But a test that
        # hangs in `accept` looks like a server, and its caller should learn that at once.
        healthy = ("input", "timer") if is_awaited else ("input", "timer", "listening")
        may_be_stuck = wait and wait.kind not in healthy and self._execution.tree
        if may_be_stuck and self._has_yet_to_tell:
            return  # Starting again at each change could put the news off for ever.
        self._stop_following()
        if may_be_stuck:
            self._has_yet_to_tell = True
            self._following = self._tasks.launch(self._look_first(is_awaited))
            return
        self._tell()
        if wait and wait.kind != "input" and self._execution.tree:
            self._following = self._tasks.launch(self._keep_current())

    def end(self) -> None:
        self._ended = True
        self._stop_following()

    def _stop_following(self) -> None:
        self._has_yet_to_tell = False
        if self._following:
            self._following.cancel()

    async def take_last_look(self, seconds: float) -> WhereRecord | None:
        """Where it is as it is stopped."""
        self.end()
        if self._has_run():
            processes = await self._read(seconds)
            if any(process.stacks for process in processes):
                return await asyncio.to_thread(self._located, processes)
        return self.where

    async def glance(self) -> WhereRecord | None:
        """Where it is now, which is not then kept current."""
        if self._allowance.left() < 1:
            return None
        processes = await self._read(_READ_WITHIN)
        self._allowance.spend(sum(process.is_python for process in processes))
        return await asyncio.to_thread(self._located, processes)

    async def stacks(self) -> str:
        processes, masker = await self._read(_READ_WITHIN), self._execution.output.masker
        return await asyncio.to_thread(lambda: masker.text(describe_stacks(processes, self._roots())))

    async def _look_first(self, is_awaited: bool) -> None:
        if self._has_run():
            self.where = await self._look() if is_awaited or self._allowance.left() >= 1 else None
        self._has_yet_to_tell = False
        self._tell()
        await self._keep_current()

    async def _keep_current(self) -> None:
        """One that has slept is read as soon as it runs. One that keeps running is read ever less often."""
        pause = _FIRST_PAUSE
        while self._pythons or not self._meter:
            await asyncio.sleep(pause)
            if not self._has_run():
                pause = _FIRST_PAUSE
                continue
            pause = min(2 * pause, _LONGEST_PAUSE)
            before = self.where
            self.where = await self._look() if self._allowance.left() > _RESERVE else None
            if self.where != before:
                self._tell()

    def _has_run(self) -> bool:
        """Since the last look. If it has not, it is where it was."""
        return not self._meter or self._meter.stirred()

    async def _look(self) -> WhereRecord | None:
        assert self._execution.tree
        meter, owed = Meter(self._execution.tree.keeper), self._pythons or 1
        self._allowance.spend(owed)  # In advance, or a crowd of jobs would all find enough.
        try:
            await asyncio.to_thread(meter.read, Census())
            processes = await self._read(_READ_WITHIN)
            self._pythons = sum(process.is_python for process in processes)
        finally:
            self._allowance.spend(self._pythons - owed)
        self._meter = meter
        return await asyncio.to_thread(self._located, processes)

    async def _read(self, seconds: float) -> list[ProcessStacks]:
        tree = self._execution.tree
        return await self._reader.read(tree.keeper, seconds) if tree and tree.keeper else []

    def _located(self, processes: list[ProcessStacks]) -> WhereRecord | None:
        if not (found := locate(processes, self._roots())):
            return None
        masker = self._execution.output.masker
        frame, test = (masker.text(masker.cut(text or "", _LONGEST_FRAME)) for text in found)
        return WhereRecord(frame=frame, test=test or None)

    def _roots(self) -> list[str]:
        return [str(self._execution.workspace), str(self._execution.workspace.resolve())]
