"""Sees one attempt at a call through: its claim, limits, promotion and ending."""

import asyncio
import logging
import math
import time
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from reprieve_policies.activity.silence import Silence
from reprieve_policies.activity.waits import WaitingOn
from reprieve_policies.limits.gates import gates_for
from reprieve_policies.quantities import format_duration
from reprieve_scheduler import ids
from reprieve_scheduler.dispatch.audit import audited_arguments
from reprieve_scheduler.dispatch.dispatcher import label_of
from reprieve_scheduler.errors import ReprieveError
from reprieve_scheduler.ledger.messages import AttemptSpec, Claim, Promotion, Report
from reprieve_scheduler.ledger.records import WaitRecord
from reprieve_scheduler.ledger.store import Ledger
from reprieve_scheduler.settings.model import Settings
from reprieve_workers.runtime.disks import Disks, name_of_host
from reprieve_workers.runtime.execution import Execution, Result
from reprieve_workers.runtime.homing import keeps_call
from reprieve_workers.runtime.output_log import OutputLog
from reprieve_workers.runtime.replication import once_replicated
from reprieve_workers.runtime.reporter import Reporter
from reprieve_workers.runtime.tasks import Tasks
from reprieve_workers.runtime.toolbox import Toolbox
from reprieve_workers.runtime.watcher import FIRST_LOOK_AFTER, Watch, Watcher

if TYPE_CHECKING:
    from reprieve_workers.runtime.tracing import Tracing

log = logging.getLogger("reprieve.worker")

# The grace given when a caller or a landing is waiting for the stop.
_HURRIED_GRACE = 0.2
_STALL = 0.5
_LOOK_FOR_ROOM_EVERY = 0.02
# The end of a longer period is left to the sweep, whose delay is small beside it.
_LONGEST_PACED = 60
_TIMER_ERROR = 0.002
_AS_INSTRUCTED = Result("cancelled")


@dataclass
class WorkerContext:
    """What the supervisors of one worker share."""

    settings: Settings
    name: str
    ledger: Ledger
    """It keeps trying however long Redis is away."""
    toolbox: Toolbox
    disks: Disks
    host: str = field(default_factory=name_of_host)
    tasks: Tasks = field(default_factory=Tasks)
    watcher: Watcher = field(default_factory=Watcher)
    supervisors: dict[str, "Supervisor"] = field(default_factory=dict)
    """By attempt token."""
    tracing: "Tracing | None" = None

    def revoke(self, id: str) -> None:
        self.tasks.launch(self.ledger.cancel(None, id, "it was revoked through Celery or Flower", "celery"))

    def pace(self, token: str, period: float) -> None:
        """A tool with a `rate` has begun, so another may begin a period from now."""
        self.tasks.launch(_pace(self.ledger, token, period))


async def _pace(ledger: Ledger, token: str, period: float) -> None:
    await ledger.pace(token)
    if period <= _LONGEST_PACED:
        await asyncio.sleep(period + _TIMER_ERROR)
        await ledger.pace(token)


class Supervisor:
    def __init__(
        self, worker: WorkerContext, id: str, on_background: Callable[[], None] = lambda: None
    ) -> None:
        self._worker, self._settings = worker, worker.settings
        self._on_background = on_background
        self._loop = asyncio.get_running_loop()
        self.id = id
        self.token = f"{id}/{ids.new_id()}"
        self.execution: Execution | None = None
        self.claimed = False
        self.instructions_seen = 0
        self._inputs_seen = 0
        self._reading = asyncio.Lock()
        self._work: asyncio.Future[Result] | None = None
        self._stopped: Result | None = None
        self._timers: list[asyncio.TimerHandle] = []
        self._masker = worker.toolbox.masker
        self._reporter = Reporter(
            worker.ledger, worker.tasks, self.token, worker.settings.output_kept, self._waiting
        )
        self._watch: Watch | None = None
        self._standstill: tuple[float, WaitingOn | None] | None = None
        self._is_leftover = self._promoted = self._awaits_room = False

    @property
    def working(self) -> bool:
        return self._work is not None and not self._work.done()

    @property
    def _is_job(self) -> bool:
        return self._promoted or self._attempt.promoted_by is not None

    def start(self, work: Coroutine[Any, Any, None]) -> "asyncio.Task[object]":
        self._worker.supervisors[self.token] = self
        task = self._worker.tasks.launch(self._owning_up(work))
        task.add_done_callback(lambda _: self._worker.supervisors.pop(self.token))
        return task

    async def _owning_up(self, work: Awaitable[None]) -> None:
        """A fault of our own must not pass for a result that Redis lost."""
        try:
            await work
        except ReprieveError:
            raise
        except Exception as error:
            log.exception("%s failed inside the worker", self.id)
            what = (
                "it ran, but the worker could not report it"
                if self._work
                else "the worker could not start it"
            )
            report = Report(
                status="failed" if self._work else "refused",
                error=self._masker.clipped(f"{what}: {error}"[:500]),
            )
            await self._worker.ledger.finish(self.token, report)

    async def claim_and_run(self, tool: str, queue: str, free_slot: Callable[[], None]) -> None:
        try:
            result = await self._claim_and_oversee(tool, queue)
        finally:
            free_slot()  # Before the report, which takes a round trip and needs no slot.
        if result:
            await self._report(result)

    async def _claim_and_oversee(self, tool: str, queue: str) -> Result | None:
        worker, gates = self._worker, gates_for(self._worker.toolbox.catalog.rules, tool)
        claim = await worker.ledger.claim(
            self.id, queue, self.token, worker.name, self._settings.lease, worker.host, gates
        )
        if not (claim and await keeps_call(worker.ledger, worker.toolbox, worker.disks, self.token, claim)):
            return None
        self.claimed = True
        if claim.attempt.inputs:
            self._worker.tasks.launch(self.read_instructions())
        execute: Callable[[Execution], Awaitable[Result]] = self._worker.toolbox.execute
        if self._worker.ledger.replicas.are_awaited:
            execute = partial(once_replicated, self._worker.ledger, self.token, execute)
        return await self._oversee(claim, execute)

    def stop(self, outcome: Result, hurry: bool = False) -> None:
        """Only the first reason counts, and a call that has already ended keeps its own result."""
        if self._stopped or (self._work and self._work.done()):
            return
        self._stopped = outcome
        if self._watch:
            # Taken now, because a program that is told to stop wakes up and prints.
            self._standstill = self._watch.standstill(time.monotonic())
        if self.execution and hurry:
            self.execution.grace = min(self.execution.grace, _HURRIED_GRACE)
        if self._work:
            # Cancelled on the loop's next turn, so that the work has begun and can clean up after itself.
            self._loop.call_soon(self._work.cancel)

    async def read_instructions(self) -> None:
        async with self._reading:
            told = await self._worker.ledger.read_instructions(
                self.token, self._inputs_seen, self._has_room()
            )
            if not told:
                self.stop(_AS_INSTRUCTED, hurry=True)  # The call is no longer ours.
                return
            if told.stop:
                self.stop(_AS_INSTRUCTED, hurry=bool(told.stop.hurry))
            elif told.promote and self.working:
                self._promote()
            if told.inputs and not await self._worker.ledger.is_replicated(self.token):
                return  # If a failover lost an input that we had counted, we would skip the next.
            for message in told.inputs:
                objection = await self._worker.toolbox.masks.objection(message.text, "shell")
                if not (self.execution and self.execution.on_input):
                    return  # Its input is not open yet. The next heartbeat reads the instructions again.
                self._inputs_seen += 1
                if objection:
                    self.execution.output.write(f"\n[That input was not sent: {objection}.]\n")
                else:
                    self.execution.on_input(message.text, message.eof)
                if self._watch and self.working:
                    self._watch.note_talk(self._inputs_seen)
                    self._worker.watcher.look_soon(self._watch)
            self.instructions_seen = told.count
            if told.more and not self._awaits_room:
                self._awaits_room = True
                self._worker.tasks.launch(self._read_on())

    def _has_room(self) -> bool:
        """Input that the command is not ready for stays in Redis, where it is bounded."""
        return not self.execution or self.execution.has_room_for_input()

    async def _read_on(self) -> None:
        while self.working and not self._has_room():
            await asyncio.sleep(_LOOK_FOR_ROOM_EVERY)
        self._awaits_room = False
        if self.working:
            await self.read_instructions()

    async def _oversee(self, claim: Claim, execute: Callable[[Execution], Awaitable[Result]]) -> Result:
        self._attempt = attempt = claim.attempt
        self._started = time.monotonic()
        self.execution = execution = Execution(
            run=ids.run_of(self.id),
            tool=attempt.tool,
            args=claim.args,
            workspace=Path(attempt.workspace),
            env=claim.env,
            tenant=attempt.tenant,
            output=OutputLog(
                self._settings.output_chars, self._settings.output_kept, self._on_output, self._masker
            ),
            grace=self._settings.grace,
            deadline=math.inf if attempt.hard_in is None else self._started + attempt.hard_in,
            memory=attempt.memory,
            shell=attempt.shell,
            sightings=attempt.sightings,
            low_priority=attempt.low,
        )
        if attempt.period:
            execution.on_begin = partial(self._worker.pace, self.token, attempt.period)
        if self._worker.tracing and attempt.trace is not None:
            execution.trace = self._worker.tracing.context_of(self.id, attempt.trace)
        self._set_timers()
        self._work = asyncio.ensure_future(execute(execution))
        if self._stopped:
            self._loop.call_soon(self._work.cancel)
        try:
            result = await self._work
        except asyncio.CancelledError:
            if not self._stopped:
                raise
            result = self._stopped
        except Exception as error:
            log.exception("%s failed inside the worker", self.id)
            result = Result("failed", error=f"the worker could not run it: {error}")
        finally:
            for timer in self._timers:
                timer.cancel()
            if self._watch:
                self._worker.watcher.forget(self._watch)
        if execution.tree and execution.tree.killed_for and result is not self._stopped:
            lost = Result(
                "lost", error=f"worker {self._worker.name} froze or lost its guardian, which ended it"
            )
            result = self._hard_limit() if execution.tree.killed_for == "overdue" else lost
        return result

    def _set_timers(self) -> None:
        attempt = self._attempt
        self._after(FIRST_LOOK_AFTER, self._start_watching)
        if attempt.hard_in is not None:
            hurry = attempt.hard_clock == "run_wall_clock"
            self._after(attempt.hard_in, lambda: self.stop(self._hard_limit(), hurry))
        if idle := attempt.idle:
            self._after(idle, lambda: self._check_idle(idle))
        if attempt.promoted_by == "request":
            self._on_background()
        elif attempt.promoted_by:
            # Promoted while queued. It holds its slot for a while, or a backlog would all start at once.
            self._after(attempt.soft, self._on_background)
        elif attempt.hard_in is None or attempt.soft_in < attempt.hard_in:
            self._after(attempt.soft_in, self._reach_soft_limit)

    def _after(self, seconds: float, action: Callable[[], None]) -> None:
        due = time.monotonic() + max(0, seconds)

        def act_unless_stalled() -> None:
            if time.monotonic() - due < _STALL:
                action()
            else:
                # We were frozen, and have yet to hear that the call printed or ended meanwhile.
                self._timers.append(self._loop.call_later(_STALL, action))

        self._timers.append(self._loop.call_later(seconds, act_unless_stalled))

    def _hard_limit(self) -> Result:
        clock = self._attempt.hard_clock
        limit = "the run's working deadline" if clock == "run_wall_clock" else "its hard limit"
        return Result("timed_out", clock=clock, error=f"it reached {limit}")

    def _check_idle(self, idle: float) -> None:
        assert self.execution
        left = idle - (time.monotonic() - (self.execution.active_at or self._started))
        if left > 0:
            self._after(left, lambda: self._check_idle(idle))
        else:
            error = f"no output and no CPU use for {format_duration(idle)}"
            self.stop(Result("timed_out", clock=f"idle:{self._attempt.tool}", error=error))

    def _reach_soft_limit(self) -> None:
        clock = self._attempt.killing_clock
        if self._promoted or not clock:
            self._promote()
        elif clock != "run_wall_clock":  # That clock is also its hard limit, whose timer ends it.
            error = "it reached its soft limit, and on_soft is kill"
            self.stop(Result("timed_out", clock=clock, error=error), hurry=True)

    def _promote(self, early: bool = False) -> None:
        assert self.execution
        if self._promoted:
            return
        self._promoted = True
        if self._watch:
            self._watch.is_job = True
        self._on_background()
        cwd, cwd_before = self.execution.moved_to(), self.execution.shell.get("cwd")
        promotion = Promotion(early=early, cwd=cwd, cwd_before=cwd_before)
        self._reporter.send_now(self.execution, promotion)

    def _start_watching(self) -> None:
        assert self.execution
        silence = Silence(time.monotonic(), self._attempt.early, self._attempt.usual_silence)
        self._watch = Watch(self.execution, silence, self._on_verdict)
        self._watch.is_job = self._is_job
        self._watch.note_talk(self._inputs_seen)
        self._worker.watcher.look_soon(self._watch)

    def _on_verdict(self) -> None:
        assert self._watch and self.execution
        if self._is_job:
            self._reporter.send_now(self.execution)
        elif self._watch.verdict.promote and not self._stopped:
            self._promote(early=True)

    def _waiting(self) -> WaitRecord | None:
        return self._as_record(self._watch.verdict.waiting_on) if self._is_job and self._watch else None

    def _as_record(self, on: WaitingOn | None) -> WaitRecord | None:
        if not on:
            return None
        process, detail = (text and self._masker.clipped(text) for text in (on.process, on.detail))
        return WaitRecord(kind=on.kind, process=process, detail=detail, inputs=self._inputs_seen)

    def _on_output(self) -> None:
        assert self.execution
        self.execution.note_activity()
        if self._watch:
            self._watch.note_talk(self._inputs_seen)
        self._reporter.note_output(self.execution)

    async def _report(self, result: Result) -> None:
        assert self.execution
        execution, ended = self.execution, time.monotonic()
        # Neither a wait for input nor the life of a leftover process says how long the tool takes.
        is_sample = not (self._is_leftover or result.transport or execution.on_input)
        # A hang that someone ended with a signal says nothing of the silence to expect.
        silence = self._watch.silence.longest if self._watch and (result.exit_code or 0) < 128 else 0
        report = Report(
            status=result.status,
            clock=result.clock,
            error=result.error and self._masker.clipped(result.error),
            instructed=result is _AS_INSTRUCTED,
            exit_code=result.exit_code,
            ran=round(ended - self._started, 4),
            sample=round(ended - execution.began, 4) if is_sample else None,
            silence=round(silence, 2),
            transport=result.transport,
            shell=execution.shell_changes,
            sightings=result.sightings or None,
        )
        if self._standstill:
            report.quiet, report.waiting = round(self._standstill[0], 2), self._as_record(self._standstill[1])
        if self._masker.finds(execution.args):
            await self._remask(report, execution)
        reported = self._loop.create_future()
        if result.leftover:
            job = Supervisor(self._worker, ids.id_of_call(execution.run, self.token))
            job.start(job._watch_leftover(self._attempt_for_leftover(), result.leftover, reported))
            report.leftover = job.token
        try:
            await self._reporter.send_result(execution, result, report)
        finally:
            reported.set_result(None)

    async def _remask(self, report: Report, execution: Execution) -> None:
        """Its caller may not have known that its arguments held a secret."""
        args = await asyncio.to_thread(self._masker.data, execution.args)
        spec = self._worker.toolbox.catalog.tools.get(execution.tool)
        report.label = label_of(args, spec.key_argument if spec else None)
        report.audited = audited_arguments(args) if self._settings.audit else None
        report.sample = None  # The key that it would be filed under may hold the secret.

    def _attempt_for_leftover(self) -> AttemptSpec:
        """It may run until the run's working time ends. That holds from now, even if Redis is away."""
        mine = self._attempt
        left = None if mine.run_in is None else mine.run_in - (time.monotonic() - self._started)
        return AttemptSpec(
            tool=mine.tool,
            workspace=mine.workspace,
            tenant=mine.tenant,
            promoted_by="request",
            hard_in=left,
            hard_clock="run_wall_clock",
        )

    async def _watch_leftover(
        self,
        attempt: AttemptSpec,
        follow: Callable[[Execution], Awaitable[Result]],
        listed: "asyncio.Future[None]",
    ) -> None:
        self._is_leftover = True
        # Until the ledger has this job, nothing may be sent for it.
        await self._reporter.turn.acquire()
        listed.add_done_callback(lambda _: self._become_listed())
        await self._report(await self._oversee(Claim(attempt=attempt, args={}, env={}), follow))

    def _become_listed(self) -> None:
        self.claimed = True
        self._reporter.turn.release()
