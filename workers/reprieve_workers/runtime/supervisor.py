"""Sees one attempt at a call through: claim, live output, promotion, limits, and the report."""

import asyncio
import logging
import math
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import psutil
from pydantic_core import from_json

from reprieve_policies.quantities import format_duration
from reprieve_scheduler import ids
from reprieve_scheduler.encoding import pairs, to_json
from reprieve_scheduler.ledger.store import present
from reprieve_workers.executors.shell import state as shell_state
from reprieve_workers.runtime.execution import Execution, Result
from reprieve_workers.runtime.output_log import OutputLog

if TYPE_CHECKING:
    from reprieve_workers.runtime.runtime import Station

log = logging.getLogger("reprieve.worker")

# A caller or a landing is waiting on such a stop.
_HURRIED_GRACE = 0.2
_FLUSH_AFTER = 0.05
_FLUSH_CHARS_PER_SECOND = 200_000
_ORDERED = Result("cancelled")


class Supervisor:
    def __init__(self, station: "Station", id: str, on_background: Callable[[], None] = lambda: None) -> None:
        self._station, self._settings = station, station.settings
        self._on_background = on_background
        self._loop = asyncio.get_running_loop()
        self.id = id
        self.token = f"{id}/{ids.new_id()}"
        self.execution: Execution | None = None
        self.claimed = False
        self.orders_seen = 0
        self._inputs_seen = 0
        self._order_lock = asyncio.Lock()
        self._terms: dict[str, Any] = {}
        self._work: asyncio.Future[Result] | None = None
        self._stopped: Result | None = None
        self._timers: list[asyncio.TimerHandle] = []
        self._flush_timer: asyncio.TimerHandle | None = None
        self._sending = asyncio.Lock()
        self._has_news = self._streamed = False

    @property
    def working(self) -> bool:
        return self._work is not None and not self._work.done()

    async def run(self) -> None:
        claim = await self._station.insist(
            "claim", id=self.id, token=self.token, worker=self._station.name, lease=self._settings.lease
        )
        if claim:
            self.claimed = True
            if "inputs" in claim["terms"]:
                self._station.launch(self.fetch_orders())
            await self._oversee(claim["terms"], claim["args"], claim["env"], self._station.toolbox.execute)

    def stop(self, outcome: Result, hurry: bool = False) -> None:
        """The first reason stands. A call that has already ended keeps its own result."""
        if self._stopped or (self._work and self._work.done()):
            return
        self._stopped = outcome
        if self.execution and hurry:
            self.execution.grace = min(self.execution.grace, _HURRIED_GRACE)
        if self._work:
            # A turn later, so that the work has begun and can clear up after itself.
            self._loop.call_soon(self._work.cancel)

    async def fetch_orders(self) -> None:
        async with self._order_lock:
            orders = await self._station.insist("orders", token=self.token, inputs_seen=self._inputs_seen)
            if not orders or orders["stop"]:
                self.stop(_ORDERED, hurry=not orders or orders.get("hurry", False))
            elif not (self.execution and self.execution.on_input):
                return  # Its input is not open yet. The heartbeat will bring us back.
            else:
                for message in map(from_json, orders["inputs"]):
                    self._inputs_seen += 1
                    self.execution.on_input(message["text"], message["eof"])
            self.orders_seen = orders["count"] if orders else self.orders_seen

    async def _oversee(
        self,
        terms: dict[str, Any],
        args: dict[str, Any],
        env: dict[str, str],
        execute: Callable[[Execution], Awaitable[Result]],
    ) -> None:
        self._terms, self._started = terms, time.monotonic()
        self.execution = execution = Execution(
            run=ids.run_of(self.id),
            tool=terms["tool"],
            args=args,
            workspace=Path(terms["workspace"]),
            env=env,
            output=OutputLog(self._settings.output_chars, self._settings.output_kept, self._on_output),
            grace=self._settings.grace,
            deadline=self._started + terms.get("hard_in", math.inf),
            memory=terms.get("memory"),
            shell=pairs(terms.get("shell", ())),
        )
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
            for timer in filter(None, [*self._timers, self._flush_timer]):
                timer.cancel()
        if execution.tree and execution.tree.killed_for and result is not self._stopped:
            lost = Result(
                "lost", error=f"worker {self._station.name} froze or lost its guardian, which ended it"
            )
            result = self._hard_limit() if execution.tree.killed_for == "overdue" else lost
        await self._report(execution, result)

    def _set_timers(self) -> None:
        terms = self._terms
        if "hard_in" in terms:
            hurry = terms["hard_clock"] == "run_wall_clock"
            self._after(terms["hard_in"], lambda: self.stop(self._hard_limit(), hurry))
        if "idle" in terms:
            self._after(terms["idle"], self._check_idle)
        if terms.get("promoted_by") == "request":
            self._on_background()
        elif "promoted_by" in terms:
            # Else a backlog of promoted calls would all start at once.
            self._after(terms["soft"], self._on_background)
        elif terms["kills_at_soft"]:
            clock = terms.get("soft_clock", f"tool:{terms['tool']}")
            killed = Result("timed_out", clock=clock, error="it reached its soft limit, and on_soft is kill")
            if clock != "run_wall_clock":  # That one is its hard limit too.
                self._after(terms["soft_in"], lambda: self.stop(killed, hurry=True))
        elif terms["soft_in"] < terms.get("hard_in", math.inf):
            self._after(terms["soft_in"], self._promote)

    def _after(self, seconds: float, action: Callable[[], None]) -> None:
        self._timers.append(self._loop.call_later(seconds, action))

    def _hard_limit(self) -> Result:
        clock = self._terms["hard_clock"]
        limit = "the run's working deadline" if clock == "run_wall_clock" else "its hard limit"
        return Result("timed_out", clock=clock, error=f"it reached {limit}")

    def _check_idle(self) -> None:
        assert self.execution
        idle = self._terms["idle"]
        left = idle - (time.monotonic() - (self.execution.active_at or self._started))
        if left > 0:
            self._after(left, self._check_idle)
        else:
            error = f"no output and no CPU use for {format_duration(idle)}"
            self.stop(Result("timed_out", clock=f"idle:{self._terms['tool']}", error=error))

    def _promote(self) -> None:
        assert self.execution
        self._on_background()
        cwd, tree = None, self.execution.tree
        if self.execution.tool == "shell" and tree and tree.pid:
            with suppress(psutil.Error):
                cwd = psutil.Process(tree.pid).cwd()
        started_in = shell_state.cwd_of(self.execution.shell) or self.execution.workspace
        moved = shell_state.with_cwd(cwd) if cwd and Path(cwd) != Path(started_in).resolve() else {}
        self._station.launch(
            self._send_progress(promote=True, cwd_before=self.execution.shell.get("cwd"), **moved)
        )

    def _on_output(self) -> None:
        assert self.execution
        self.execution.note_activity()
        self._has_news = True
        # Most calls end before this, and then need no write but their last.
        self._flush_timer = self._flush_timer or self._loop.call_later(
            _FLUSH_AFTER, lambda: self._station.launch(self._flush_while_news())
        )

    async def _flush_while_news(self) -> None:
        while self._has_news and self.working:
            chars = await self._send_progress()
            await asyncio.sleep(min(1, _FLUSH_AFTER + chars / _FLUSH_CHARS_PER_SECOND))
        self._flush_timer = None

    async def _send_progress(self, **news: Any) -> int:
        assert self.execution
        async with self._sending:
            if not self.working:
                return 0
            output, active_at = self.execution.output, self.execution.active_at
            text, self._streamed, self._has_news = output.take_unsent(), True, False
            snapshot = output.snapshot()
            await self._station.insist(
                "progress",
                to_json(snapshot),
                text,
                token=self.token,
                ends_at=output.total if text else None,
                kept=self._settings.output_kept,
                quiet=None if active_at is None else time.monotonic() - active_at,
                **news,
            )
            return len(text) + len(snapshot["output"])

    async def _report(self, execution: Execution, result: Result) -> None:
        ended = time.monotonic()
        execution.output.end()
        stored = execution.output.snapshot() | present(value=result.value, attachments=result.attachments)
        # Output that the result shows in full is not stored twice.
        text = execution.output.take_unsent() if self._streamed or stored["omitted"] else ""
        heir = (
            Supervisor(self._station, ids.id_of_call(execution.run, self.token)) if result.survivor else None
        )
        # Neither a wait for input nor the life of a leftover process says how long the tool takes.
        is_sample = "soft" in self._terms and not result.transport and not execution.on_input
        reported = self._loop.create_future()
        if heir and result.survivor:
            self._station.supervise(heir, heir._inherit(self, result.survivor, reported))
        try:
            async with self._sending:
                await self._station.insist(
                    "finish",
                    to_json(stored),
                    text,
                    token=self.token,
                    status=result.status,
                    clock=result.clock,
                    error=result.error,
                    ordered=result is _ORDERED or None,
                    exit_code=result.exit_code,
                    ran=round(ended - self._started, 4),
                    sample=round(ended - execution.began, 4) if is_sample else None,
                    transport=result.transport or None,
                    ends_at=execution.output.total if text else None,
                    kept=self._settings.output_kept,
                    shell=result.shell,
                    survivor=heir and heir.token,
                )
        finally:
            reported.set_result(None)

    async def _inherit(
        self,
        parent: "Supervisor",
        follow: Callable[[Execution], Awaitable[Result]],
        listed: "asyncio.Future[None]",
    ) -> None:
        """Watch what a command left running. Its limit holds from now, even if Redis is away."""
        terms = {name: parent._terms[name] for name in ("tool", "workspace")} | {"promoted_by": "request"}
        if "run_in" in parent._terms:
            left = parent._terms["run_in"] - (time.monotonic() - parent._started)
            terms |= {"hard_in": left, "hard_clock": "run_wall_clock"}
        # Until the ledger has this job, nothing may be sent for it.
        await self._sending.acquire()
        listed.add_done_callback(lambda _: self._become_listed())
        await self._oversee(terms, {}, {}, follow)

    def _become_listed(self) -> None:
        self.claimed = True
        self._sending.release()
