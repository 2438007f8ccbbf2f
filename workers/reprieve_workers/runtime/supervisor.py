"""Sees one attempt at a call through: its claim, limits, promotion and ending."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Coroutine
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from reprieve_policies.activity.waits import SUSPECT_SILENCE
from reprieve_policies.limits.gates import gates_for
from reprieve_scheduler import ids
from reprieve_scheduler.errors import ReprieveError
from reprieve_scheduler.ledger.messages import AttemptSpec, Claim, Report
from reprieve_scheduler.ledger.records import WaitRecord
from reprieve_workers.runtime.clocks import Clocks
from reprieve_workers.runtime.context import WorkerContext
from reprieve_workers.runtime.execution import Execution, Result
from reprieve_workers.runtime.homing import keeps_call
from reprieve_workers.runtime.instructions import AS_INSTRUCTED, Instructions
from reprieve_workers.runtime.log_file import LogFile
from reprieve_workers.runtime.observation import GLIMPSE_HOLDS_FOR, Observation
from reprieve_workers.runtime.output_log import OutputLog
from reprieve_workers.runtime.replication import once_replicated
from reprieve_workers.runtime.reporter import Reporter
from reprieve_workers.runtime.watcher import FIRST_LOOK_AFTER

log = logging.getLogger("reprieve.worker")

# The grace given when a caller or a landing is waiting for the stop.
_HURRIED_GRACE = 0.2
# The longest that a stop is put off to see where the call is, when someone is waiting for it and when not.
_HURRIED_LOOK, _LAST_LOOK = 0.2, 2.0
# The end of a longer period is left to the sweep, whose delay is small beside it.
_LONGEST_PACED = 60
_TIMER_ERROR = 0.002
# Nobody sees a shorter call's wait in a listing, so it costs Redis no write.
_TELL_OF_WAITS_AFTER = 1.0
_path = lru_cache(1024)(Path)
Supervisors = dict[str, "Supervisor"]


class Supervisor:
    """It is among its `peers`, by its attempt's token, from `start` until it has reported."""

    def __init__(
        self, worker: WorkerContext, peers: Supervisors, id: str, on_background: Callable[[], None]
    ) -> None:
        self._worker, self._settings = worker, worker.settings
        self._peers, self._on_background = peers, on_background
        self.id = id
        self.token = f"{id}/{ids.new_id()}"
        self.execution: Execution | None = None
        self.listed = asyncio.Event()
        """The ledger knows of this attempt. Until then, nothing may be sent for it."""
        self.instructions = Instructions(worker, self)
        self._work: asyncio.Future[Result] | None = None
        self._stopped: Result | None = None
        self._masker = worker.toolbox.masks.refresh()
        self._observation: Observation | None = None
        self._is_leftover = self._promoted = self._has_lasted = False

    @property
    def working(self) -> bool:
        return self._work is not None and not self._work.done()

    @property
    def _is_job(self) -> bool:
        return self._promoted or self._attempt.promoted_by is not None

    def start(self, work: Coroutine[Any, Any, None]) -> None:
        self._peers[self.token] = self
        task = self._worker.tasks.launch(self._owning_up(work))
        task.add_done_callback(lambda _: self._peers.pop(self.token))

    async def _owning_up(self, work: Awaitable[None]) -> None:
        """A fault of our own must not pass for a result that Redis lost."""
        try:
            await work
        except ReprieveError:
            raise
        except Exception as error:
            log.exception("%s failed inside the worker", self.id)
            what = "it ran, but the worker could not report" if self._work else "the worker could not start"
            problem = self._masker.clipped(f"{what} it: {error}"[:500])
            report = Report(status="failed" if self._work else "refused", error=problem)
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
        if not (claim and await keeps_call(worker, self.token, claim)):
            return None
        self.listed.set()
        if claim.attempt.inputs:
            self.instructions.read_soon()
        execute: Callable[[Execution], Awaitable[Result]] = worker.toolbox.execute
        if worker.ledger.replicas.are_awaited:
            execute = partial(once_replicated, worker.ledger, self.token, execute)
        return await self._oversee(claim, execute)

    def stop(self, outcome: Result, hurry: bool = False) -> None:
        """Only the first reason counts, and a call that has already ended keeps its own result."""
        if self._stopped or (self._work and self._work.done()):
            return
        self._stopped = outcome
        if not (self.execution and self._work):
            return
        if hurry:
            self.execution.grace = min(self.execution.grace, _HURRIED_GRACE)
        if self._observation:
            self._observation.note_stop()
        if self._observation and outcome.status in ("cancelled", "timed_out"):
            looking = self._observation.take_last_look(_HURRIED_LOOK if hurry else _LAST_LOOK)
            self._worker.tasks.launch(looking).add_done_callback(lambda _: self._work and self._work.cancel())
        else:
            # Cancelled on the loop's next turn, so that the work has begun and can clean up after itself.
            self._work.get_loop().call_soon(self._work.cancel)

    async def stacks(self) -> str:
        """Empty unless the call is under way."""
        text = await self._observe().whereabouts.stacks() if self.working else ""
        return text if self.working else ""  # A runner may have gone on to another call.

    async def _oversee(self, claim: Claim, execute: Callable[[Execution], Awaitable[Result]]) -> Result:
        self._attempt = attempt = claim.attempt
        self.execution = execution = Execution(
            run=ids.run_of(self.id),
            tool=attempt.tool,
            args=claim.args,
            workspace=_path(attempt.workspace),
            env=claim.env,
            tenant=attempt.tenant,
            family=attempt.family or ids.run_of(self.id),
            by_token=attempt.by_token,
            copy=None if attempt.anywhere else attempt.copy,
            output=OutputLog(
                self._settings.output_chars,
                self._settings.output_kept,
                self._on_output,
                self._masker,
                lambda: LogFile(self._worker.logs, self.token, self._settings, self._worker.tasks),
            ),
            grace=self._settings.grace,
            memory=attempt.memory,
            shell=attempt.shell,
            sightings=attempt.sightings,
            low_priority=attempt.low,
        )
        self._reporter = Reporter(self._worker, self.token, execution, self.listed, self._waiting)
        self._clocks = Clocks(attempt, execution, self.stop)
        if period := attempt.period:
            execution.on_begin = lambda: self._worker.tasks.launch(self._pace(period))
        if self._worker.tracing and attempt.trace is not None:
            execution.trace = self._worker.tracing.context_of(self.id, attempt.trace)
        self._clocks.after(FIRST_LOOK_AFTER, self._observe)
        self._plan_promotion()
        self._worker.accountant.follow(self)
        self._work = asyncio.ensure_future(execute(execution))
        if self._stopped:
            self._work.get_loop().call_soon(self._work.cancel)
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
            self._clocks.cancel()
            self._usage = self._worker.accountant.forget(self)
            if self._observation:
                self._observation.end()
        if execution.tree and execution.tree.killed_for and not (result.is_whole or result is self._stopped):
            if execution.tree.killed_for == "overdue":
                return self._clocks.hard_limit()
            return Result(
                "lost", error=f"worker {self._worker.name} froze or lost its guardian, which ended it"
            )
        return result

    async def _pace(self, period: float) -> None:
        """A tool with a `rate` has begun, so another may begin a period from now."""
        await self._worker.ledger.pace(self.token)
        if period <= _LONGEST_PACED:
            await asyncio.sleep(period + _TIMER_ERROR)
            await self._worker.ledger.pace(self.token)

    def _plan_promotion(self) -> None:
        attempt = self._attempt
        if attempt.promoted_by == "request":
            self._on_background()
        elif attempt.promoted_by:
            # Promoted while queued. It holds its slot for a while, or a backlog would all start at once.
            self._clocks.after(attempt.soft, self._on_background)
        elif attempt.hard_in is None or attempt.soft_in < attempt.hard_in:
            self._clocks.after(attempt.soft_in, self._reach_soft_limit)

    def _reach_soft_limit(self) -> None:
        clock = self._attempt.killing_clock
        if self._promoted or not clock:
            self.promote()
        elif clock != "run_wall_clock":  # That clock is also its hard limit, whose timer ends it.
            error = "it reached its soft limit, and on_soft is kill"
            self.stop(Result("timed_out", clock=clock, error=error), hurry=True)

    def promote(self, early: bool = False) -> None:
        if self._promoted:
            return
        self._promoted = True
        if self._observation:
            self._observation.watch.is_job = True
        self._on_background()
        where = self._observation.glimpse() if self._observation else None
        self._reporter.send_promotion(early, where)
        if where:  # The next report withdraws it, as nothing keeps it current.
            self._clocks.after(GLIMPSE_HOLDS_FOR, self._reporter.send_now)

    def look_soon(self) -> None:
        if self._observation and self.working:
            self._observation.look_soon()

    def _observe(self) -> Observation:
        assert self.execution
        if not self._observation:
            self._observation = Observation(
                self._worker, self._attempt, self.execution, self.instructions, self._on_news
            )
            self._observation.watch.is_job = self._is_job
            self._observation.prepare_for_promotion(self._clocks.started + self._attempt.soft_in)
            self.look_soon()
            self._clocks.after(_TELL_OF_WAITS_AFTER, self._begin_telling_of_waits)
            # The ledger tells a webhook of a long silence, but only when it hears from us.
            self._clocks.on_silences(SUSPECT_SILENCE, self._on_news)
        return self._observation

    def _on_news(self) -> None:
        is_due = self._observation and self._observation.watch.verdict.promote
        if is_due and not (self._is_job or self._stopped):
            self.promote(early=True)
        elif self._is_job or self._has_lasted:
            self._reporter.send_now()

    def _begin_telling_of_waits(self) -> None:
        self._has_lasted = True
        if not self._is_job and self._waiting():
            self._reporter.send_now()

    def _waiting(self) -> WaitRecord | None:
        tells = self._is_job or self._has_lasted
        wait = self._observation.waiting() if tells and self._observation else None
        if wait and wait.kind == "listening" and self._is_job and self.working:
            self._clocks.lift_default_hard_limit()  # Here, because the ledger does so on reading this.
        return wait

    def _on_output(self) -> None:
        if self._observation:
            self._observation.note_talk()
        self._reporter.note_output()

    async def _report(self, result: Result) -> None:
        assert self.execution
        execution, ended = self.execution, time.monotonic()
        # Neither a wait for input nor the life of a leftover process says how long the tool takes.
        is_sample = not (self._is_leftover or result.transport or execution.on_input)
        report = Report(
            status=result.status,
            clock=result.clock,
            error=result.error and self._masker.clipped(result.error),
            instructed=result is AS_INSTRUCTED,
            exit_code=result.exit_code,
            ran=round(ended - self._clocks.started, 4),
            sample=round(ended - execution.began, 4) if is_sample else None,
            transport=result.transport,
            shell=execution.shell_changes,
            sightings=result.sightings or None,
        )
        # Nor does a call that was interrupted, or killed for what it held.
        if self.instructions.interrupts_seen or (result is self._stopped and result.status == "failed"):
            report.sample = None
        if self._observation:
            self._observation.add_to(report)
        if self._usage:
            report.cpu, report.peak_memory = self._usage.cpu_s, self._usage.peak_memory
        job = self._keep_leftover(execution.run, result.leftover) if result.leftover else None
        report.leftover = job.token if job else None
        try:
            await self._reporter.send_result(result, report)
        finally:
            if job:
                job.listed.set()

    def _keep_leftover(self, run: str, follow: Callable[[Execution], Awaitable[Result]]) -> "Supervisor":
        """It may run until the run's working time ends. That holds from now, even if Redis is away."""
        mine, id = self._attempt, ids.id_of_call(run, self.token)
        job = Supervisor(self._worker, self._peers, id, lambda: None)
        attempt = AttemptSpec(
            tool=mine.tool,
            workspace=mine.workspace,
            tenant=mine.tenant,
            family=mine.family,
            promoted_by="request",
            hard_in=None if mine.run_in is None else mine.run_in - (time.monotonic() - self._clocks.started),
            hard_clock="run_wall_clock",
        )
        job.start(job._watch_leftover(Claim(attempt=attempt, args={}, env={}), follow))
        return job

    async def _watch_leftover(self, claim: Claim, follow: Callable[[Execution], Awaitable[Result]]) -> None:
        self._is_leftover = True
        await self._report(await self._oversee(claim, follow))
