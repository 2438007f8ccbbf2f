"""What is seen of one attempt once it has lasted long enough to be watched: its waits, and where it is."""

import asyncio
import math
import time
from collections.abc import Callable

from reprieve_policies.activity.loops import SHORTEST_LEARNED_LOOP, Loop
from reprieve_policies.activity.silence import Silence
from reprieve_policies.activity.waits import WaitingOn
from reprieve_scheduler.ledger.messages import AttemptSpec, Report
from reprieve_scheduler.ledger.records import WaitRecord, WhereRecord
from reprieve_workers.processes import system_calls
from reprieve_workers.runtime.context import WorkerContext
from reprieve_workers.runtime.execution import Execution
from reprieve_workers.runtime.instructions import Instructions
from reprieve_workers.runtime.watcher import Watch
from reprieve_workers.runtime.whereabouts import Whereabouts

GLIMPSE_HOLDS_FOR = 2.0
# How long before its soft limit a call may be looked at, and for how long it must have stalled.
_GLIMPSE_AHEAD, _LEAST_STALL = 4.0, 1.0


class Observation:
    """`on_news` is called when `waiting` has changed. For a hang, that is once its line is known."""

    def __init__(
        self,
        worker: WorkerContext,
        attempt: AttemptSpec,
        execution: Execution,
        instructions: Instructions,
        on_news: Callable[[], None],
    ) -> None:
        self._watcher, self._execution, self._instructions = worker.watcher, execution, instructions
        silence = Silence(time.monotonic(), attempt.early, attempt.usual_silence, system_calls.ARE_HIDDEN)
        loop = Loop(time.monotonic(), attempt.early, attempt.usual_loop)
        self.watch = Watch(execution, silence, self._on_verdict, loop)
        self.whereabouts = Whereabouts(worker.stacks, worker.looks, worker.tasks, execution, on_news)
        self._standstill: tuple[float, WaitingOn | None] | None = None
        self._stopped_at: WhereRecord | None = None
        self._tasks = worker.tasks
        self._glimpsing: asyncio.Task[object] | None = None
        self._glimpse: WhereRecord | None = None
        self._glimpsed_at = -math.inf

    def look_soon(self) -> None:
        self.note_talk()
        self._watcher.look_soon(self.watch)

    def note_talk(self) -> None:
        self.watch.note_talk(self._instructions.heard)

    def waiting(self) -> WaitRecord | None:
        return self._as_record(self.watch.verdict.waiting_on, self.whereabouts.where)

    def prepare_for_promotion(self, at: float) -> None:
        """A caller does not wait past its soft limit for stacks to be read, so they are read ahead of it."""
        self._glimpsing = self._tasks.launch(self._keep_glimpsing(at))

    def glimpse(self) -> WhereRecord | None:
        """Where a call is that has stalled, though for too short a time for its wait to be named."""
        is_current = not self.watch.verdict.waiting_on and self._has_stalled_since(self._glimpsed_at)
        return self._glimpse if is_current else None

    async def _keep_glimpsing(self, until: float) -> None:
        await asyncio.sleep(until - _GLIMPSE_AHEAD - time.monotonic())
        while (now := time.monotonic()) < until and not self.watch.is_job:
            has_stalled = not self.watch.verdict.waiting_on and self._has_stalled_since(now - _LEAST_STALL)
            if has_stalled and not self._has_stalled_since(self._glimpsed_at):
                self._glimpsed_at, self._glimpse = now, await self.whereabouts.glance()
            await asyncio.sleep(_LEAST_STALL / 4)

    def _has_stalled_since(self, then: float) -> bool:
        now = time.monotonic()
        return self.watch.stalled_for(now) >= now - then

    def note_stop(self) -> None:
        """Call it first, because a program that is told to stop wakes up and prints."""
        self._standstill = self.watch.standstill(time.monotonic())

    async def take_last_look(self, seconds: float) -> None:
        if not (tree := self._execution.tree):
            return
        # Or the guardian would take us for late, and end it first.
        tree.deadline = put_off = tree.deadline + seconds
        self._stopped_at = await self.whereabouts.take_last_look(seconds)
        if tree.deadline == put_off:  # A runner may have gone on to another call.
            tree.deadline = max(put_off - seconds, time.monotonic())

    def end(self) -> None:
        self._watcher.forget(self.watch)
        self.whereabouts.end()
        if self._glimpsing:
            self._glimpsing.cancel()

    def add_to(self, report: Report) -> None:
        # A hang that someone ended with a signal says nothing of the silence to expect.
        if (report.exit_code or 0) < 128:
            report.silence = round(self.watch.silence.longest, 2)
            if (report.sample or 0) >= SHORTEST_LEARNED_LOOP:
                report.loop = round(self.watch.loop.longest, 2)
        if self._standstill:
            report.quiet, report.waiting = round(self._standstill[0], 2), self._as_record(self._standstill[1])
        report.where = self._stopped_at

    def _on_verdict(self) -> None:
        self.whereabouts.follow(self.watch.verdict.waiting_on, is_awaited=not self.watch.is_job)

    def _as_record(self, on: WaitingOn | None, where: WhereRecord | None = None) -> WaitRecord | None:
        if not on:
            return None
        clipped, inputs = self._execution.output.masker.clipped, self._instructions.heard
        process, detail = (text and clipped(text) for text in (on.process, on.detail))
        return WaitRecord(kind=on.kind, process=process, detail=detail, inputs=inputs, where=where)
