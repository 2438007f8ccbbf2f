"""A run: its calls, jobs, steps and ending."""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import ExitStack, asynccontextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any, Literal, Self

from pydantic import ValidationError

from reprieve_policies.limits.budget import Budget, Remaining
from reprieve_policies.limits.rules import CallOverrides
from reprieve_policies.quantities import parse_duration
from reprieve_scheduler import ids
from reprieve_scheduler.dispatch.connection import Connection
from reprieve_scheduler.dispatch.dispatcher import Request
from reprieve_scheduler.dispatch.holds import Hold
from reprieve_scheduler.dispatch.runs import start_run
from reprieve_scheduler.dispatch.toolspec import ToolInfo
from reprieve_scheduler.dispatch.until import LOOK_EVERY, TextSearch, Until, promote_when_found
from reprieve_scheduler.dispatch.waiting import (
    RECHECK_EVERY,
    WORKER_MARGIN,
    answers_caller,
    soft_deadline,
    wait_inline,
    wait_until,
)
from reprieve_scheduler.dispatch.watch import COMPLETIONS
from reprieve_scheduler.encoding import present, to_json
from reprieve_scheduler.errors import ReprieveError, UsageError
from reprieve_scheduler.ledger.messages import Input
from reprieve_scheduler.ledger.records import ExpiryRecord, LandingRecord, RunIdentity, RunRecord, View
from reprieve_scheduler.ledger.store import Ledger
from reprieve_scheduler.results.job_state import wants_input
from reprieve_scheduler.results.landing import Landing, landing_from
from reprieve_scheduler.results.outcome import (
    Expired,
    Outcome,
    Output,
    expiry_from,
    outcome_from,
    output_from,
)

_MOST_JOBS_LISTED = 2000
_MOST_COMPLETIONS = 1000
_MOST_LANDED = 200
_LONGEST_CALL_ID = 256
_LONGEST_SUMMARY = 2 * 2**20
_STOP_WITHIN = _ROOM_WITHIN = 10.0
_UNREAD_INPUT = 16 * 2**20
_NO_OVERRIDES = CallOverrides()


class AsyncStep:
    def __init__(self, run: "AsyncRun", index: int) -> None:
        self._run = run
        self.index = index

    async def remaining(self) -> Remaining:
        """The run's remainder, with `seconds` cut to this step's deadline."""
        state = await self._run._ledger.read_run(self._run.id)
        left, step = state.remaining, state.run.step
        if not step or step.index != self.index or not step.deadline:
            return left
        seconds = min(max(0, step.deadline - state.now), math.inf if left.seconds is None else left.seconds)
        return replace(left, seconds=seconds)


class AsyncRun:
    def __init__(self, connection: Connection, record: RunRecord, hold: Hold, owner: bool) -> None:
        self._connection = connection
        self._record = record
        self._hold, self._watch = hold, hold.watch
        self._owner = owner
        self._held = True
        self._actor = "agent"  # Who the audit trail names when this handle cancels or closes.
        self._by_token = False  # Workers keep the calls of a token with no tenant out of tenants' folders.
        self._interruption_cancels = True
        self._by_model = False
        self._room = math.inf  # The bytes of results in one listing.
        self.id, self.workspace, self.agent, self.name = (
            record.id,
            record.workspace,
            record.agent,
            record.name,
        )
        self.tenant = record.tenant
        self.resumed: Landing | None = None
        """The landing that this run was started from."""

    @property
    def _ledger(self) -> Ledger:
        return self._connection.ledger

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        # A failure to close must not hide the error that is already on its way.
        with suppress(*([ReprieveError] if error else [])):
            await (self.close() if self._owner else self.detach())

    async def call(
        self,
        tool: str,
        args: Mapping[str, Any] | None = None,
        *,
        soft: float | str | None = None,
        hard: float | str | None = None,
        idle: float | str | None = None,
        on_soft: Literal["promote", "kill"] | None = None,
        max_soft: float | str | None = None,
        background: bool = False,
        call_id: str | None = None,
        until: Until = None,
    ) -> Outcome:
        """Return at the result or the soft limit, whichever is first. An interruption cancels the call.

        `max_soft` promotes the call after that long at the latest, whatever its limit would be.
        `until` returns as soon as the output holds that text, or one of those, and the call goes on as a job.
        """
        call_id = ids.new_call_id() if call_id is None else call_id
        try:
            if not isinstance(call_id, str) or not 0 < len(call_id) <= _LONGEST_CALL_ID:
                raise UsageError(f"call_id must be text of 1 to {_LONGEST_CALL_ID} characters")
            request = Request(
                run=self.id,
                workspace=self.workspace,
                workspace_hash=self._record.place,
                pinned=self._record.pin,
                id=ids.id_of_call(self.id, call_id),
                call_id=call_id,
                caller=self._connection.holds.caller if isinstance(call_id, ids.MadeUpCallId) else None,
                tool=tool,
                args={} if args is None else args,
                overrides=_overrides(
                    present(soft=soft, hard=hard, idle=idle, on_soft=on_soft, max_soft=max_soft)
                ),
                background=bool(background),
                until=until is not None,
                tenant=self._record.tenant,
                by_model=self._by_model,
                by_token=self._by_token,
            )
            ledger = self._ledger
            view = await self._dispatch(request, None if until is None else TextSearch(until))
            if view.call.caller and not view.call.promoted_by:
                ledger.note_received(request.id)
            return outcome_from(view)
        except ReprieveError as error:
            error.call_id = call_id
            raise

    async def _dispatch(self, request: Request, search: TextSearch | None) -> View:
        ledger, began = self._ledger, time.monotonic()
        with self._watch.inbox(request.id) as inbox, ExitStack() as cleanup:
            try:
                answer = await self._connection.dispatcher.submit(request)
                soft_at = soft_deadline(answer, began)
                if isinstance(answer, View) and answers_caller(answer):
                    if not search or answer.call.finished:
                        return answer
                    return await self._wait(request.id, soft_at - time.monotonic(), search)
                if search:
                    looking = asyncio.create_task(promote_when_found(ledger, search, self.id, request.id))
                    cleanup.callback(looking.cancel)
                return await wait_inline(ledger, inbox, self.id, request.id, soft_at)
            except asyncio.CancelledError:
                if not self._interruption_cancels:
                    raise
                # A task of its own, because some frameworks cancel every await that follows the first.
                why = "its caller was interrupted"
                cancelling = asyncio.ensure_future(
                    ledger.with_timeout(1).cancel(self.id, request.id, why, self._actor)
                )
                cancelling.add_done_callback(lambda task: task.cancelled() or task.exception())
                await asyncio.wait([cancelling])
                raise

    async def tools(self) -> list[ToolInfo]:
        """The tools that workers have published."""
        return (await self._connection.dispatcher.catalog(fresh=True)).listing(self._record.tenant)

    async def get(self, id: str) -> Outcome:
        """The call as it stands. Never acknowledges."""
        return outcome_from(await self._ledger.read_call(self.id, ids.checked(id)))

    async def jobs(self) -> list[Outcome]:
        """The run's jobs, finished ones too, oldest first."""
        return await self._jobs(brief=False)

    async def _jobs(self, brief: bool) -> list[Outcome]:
        jobs = await self._ledger.list_calls(self.id, "jobs", _MOST_JOBS_LISTED, brief=brief, room=self._room)
        return [outcome_from(view) for view in sorted(jobs.calls, key=lambda view: view.call.order)]

    async def output(self, id: str, cursor: int = 0, *, limit: int | None = None) -> Output:
        """The call's output from `cursor` on, up to `limit` characters."""
        if cursor < 0 or (limit is not None and limit < 1):
            raise UsageError("cursor must be 0 or the cursor of an earlier read, and limit above 0")
        return output_from(
            await self._ledger.read_output(self.id, ids.checked(id), cursor, limit), cursor, limit
        )

    async def wait(self, id: str, timeout: float | str | None = None, *, until: Until = None) -> Outcome:
        """The final outcome, which this acknowledges, or the call as it stands after `timeout` seconds.

        `until` returns sooner, once the output holds that text, or one of those, in any letter case.
        """
        search = None if until is None else TextSearch(until)
        return outcome_from(await self._wait(ids.checked(id), _seconds(timeout), search))

    async def _wait(
        self, id: str, seconds: float, search: TextSearch | None = None, acknowledge: bool = True
    ) -> View:
        async def read() -> View:
            if search:
                await search.look(self._ledger, self.id, id)
            return await self._ledger.read_call(self.id, id, acknowledge=acknowledge)

        def enough(view: View) -> bool:
            return bool(view.call.finished or (search and search.found))

        with self._watch.inbox(id) as inbox:
            return await wait_until(inbox, read, enough, seconds, LOOK_EVERY if search else RECHECK_EVERY)

    async def cancel(self, id: str) -> Outcome:
        """Stop a call and wait until it has stopped. A job's outcome still arrives as a completion."""
        # A folder's run belongs to whoever types commands there.
        by_operator = self._actor.startswith("cli:") and self.agent != "cli"
        why = "an operator cancelled it" if by_operator else "its owner cancelled it"
        await self._connection.dispatcher.catalog()  # It says how many replicas to wait for.
        await self._ledger.cancel(self.id, ids.checked(id), why, self._actor)
        return outcome_from(await self._wait(id, _STOP_WITHIN, acknowledge=False))

    async def send(
        self, id: str, text: str, *, newline: bool = True, eof: bool = False, wait: float | str | None = None
    ) -> Output | None:
        """Write a line to a command started with `interactive` or `tty`. `eof` then closes its input.

        With `wait`, return what it prints until it waits for input again, ends, or that many seconds pass.
        """
        seconds = _seconds(wait, "wait")
        text += "\n" if newline and not text.endswith("\n") and (text or not eof) else ""
        message = Input(text=text, eof=bool(eof))
        most = (await self._connection.dispatcher.catalog()).rules.max_argument_size
        if len(to_json(vars(message))) > most:
            raise UsageError(f"the input is over {most:,} bytes (max_argument_size): send it in parts")
        with self._watch.inbox(ids.checked(id)) as inbox:
            cursor = await self._send_when_there_is_room(id, message, max(_UNREAD_INPUT, 4 * most))
            if wait is None:
                return None
            await wait_until(inbox, lambda: self.get(id), _has_answered, seconds)
        return await self.output(id, cursor)

    async def _send_when_there_is_room(self, id: str, message: Input, room: int) -> int:
        give_up, pause = time.monotonic() + _ROOM_WITHIN, 0.02
        while (cursor := await self._ledger.send(self.id, id, message, room)) is None:
            if time.monotonic() >= give_up:
                raise UsageError(
                    f"call {id} is not reading its input, of which up to {room >> 20} MiB may wait, so "
                    "nothing was sent: wait until it reads, or cancel it"
                )
            await asyncio.sleep(pause := min(2 * pause, 0.5))
        return cursor

    async def completions(self, timeout: float | str | None = 0) -> list[Outcome]:
        """The oldest 1,000 finished jobs not yet acknowledged, waiting up to `timeout` seconds for one."""
        with self._watch.inbox(COMPLETIONS) as inbox:
            found = await wait_until(
                inbox,
                lambda: self._ledger.list_calls(self.id, "completions", _MOST_COMPLETIONS, room=self._room),
                lambda found: bool(found.calls or found.closed),
                _seconds(timeout),
            )
        return [outcome_from(view) for view in found.calls]

    async def _unseen_completions(self, seen: set[str], seconds: float) -> tuple[list[str], bool]:
        async def read() -> tuple[list[str], bool]:
            closed = bool((await self._ledger.read_run(self.id)).run.closed)
            return [id for id in await self._ledger.completion_ids(self.id) if id not in seen], closed

        with self._watch.inbox(COMPLETIONS) as inbox:
            return await wait_until(inbox, read, any, seconds)

    async def ack(self, id: str) -> None:
        """Take a completion off the channel. The outcome stays readable with `get`."""
        await self._ledger.acknowledge(self.id, ids.checked(id))

    @asynccontextmanager
    async def step(self) -> AsyncIterator[AsyncStep]:
        """One model call and the tool calls it asks for. Raises Expired when a run clock is out."""
        step = await self._begin_step()
        try:
            yield step
        finally:
            with suppress(ReprieveError):  # The next step, or closing, ends it too.
                await self._ledger.with_timeout(1).end_step(self.id, step.index)

    async def _begin_step(self) -> AsyncStep:
        began = await self._ledger.begin_step(self.id)
        if isinstance(began, ExpiryRecord):
            raise Expired(expiry_from(began))
        return AsyncStep(self, began)

    async def spend(self, tokens: int, *, strict: bool = False) -> None:
        """Charge tokens. With `strict`, raise Expired and charge nothing unless they fit the remainder."""
        if type(tokens) is not int or tokens < 0:
            raise UsageError(f"tokens must be a whole number, 0 or more, not {tokens!r}")
        if refusal := await self._ledger.spend(self.id, tokens, strict=bool(strict)):
            raise Expired(expiry_from(refusal))

    async def remaining(self) -> Remaining:
        return (await self._ledger.read_run(self.id)).remaining

    async def child(self, budget: Budget | None = None, *, agent: str | None = None) -> "AsyncRun":
        """A sub-agent's run. It inherits the remainder, charges this run, and ends with it."""
        mine = self._record
        identity = RunIdentity(
            workspace=mine.workspace,
            place=mine.place,
            pin=mine.pin,
            parent=self.id,
            tenant=mine.tenant,
            agent=agent or self.agent,
        )
        started = await start_run(self._connection, identity, budget)
        child = await hold_run(self._connection, started.run, owner=True)
        child._by_token = self._by_token
        return child

    async def land(self) -> Landing:
        """Stop what is running and sum the run up, for one last model call without tools."""
        await self._stop_everything(self._ledger.land, WORKER_MARGIN)
        calls = (await self._ledger.list_calls(self.id, "recent", _MOST_LANDED, room=self._room)).calls
        state, earlier = await self._ledger.read_run(self.id), await self._ledger.read_landing(self.id)
        run = state.run
        record = LandingRecord(
            run=self.id,
            expiry=run.expiry,
            seconds_left=None if run.wall_at is None else max(0, run.wall_at - state.now),
            tokens_left=None if run.token_cap is None else max(0, run.token_cap - run.tokens),
            calls=calls,
            summary=earlier.summary if earlier else None,
        )
        await self._ledger.store_landing(record, [view.call.id for view in calls if view.call.promoted_by])
        return landing_from(record)

    async def conclude(self, summary: str) -> None:
        """Keep the model's partial answer with the landing, for a run that resumes this one."""
        if len(to_json(summary)) > _LONGEST_SUMMARY:
            raise UsageError(f"the summary is over {_LONGEST_SUMMARY:,} bytes: put the details in a file")
        landing = await self._ledger.read_landing(self.id)
        if not landing:
            raise UsageError("there is no landing to conclude: call land() first")
        await self._ledger.store_landing(replace(landing, summary=summary), [])

    async def close(self) -> None:
        """End the run, its children and their jobs. Results stay readable for the retention time."""
        try:
            await self._stop_everything(partial(self._ledger.close_run, by=self._actor), _STOP_WITHIN / 2)
        finally:
            await self.detach()

    async def detach(self) -> None:
        """Let go of the run and leave it open."""
        if self._held:
            self._held = False
            await self._connection.holds.release(self._hold)

    async def _stop_everything(self, stop: Callable[[str, bool], Awaitable[int]], seconds: float) -> None:
        """Give workers `seconds` to stop the calls, then end them in the ledger."""
        force_at, pause = time.monotonic() + seconds, 0.01
        while await stop(self.id, time.monotonic() >= force_at):
            await asyncio.sleep(min(pause, force_at - time.monotonic()))
            pause = min(2 * pause, 0.25)


async def hold_run(connection: Connection, record: RunRecord, owner: bool) -> AsyncRun:
    return AsyncRun(connection, record, await connection.holds.hold(record), owner)


def _has_answered(job: Outcome) -> bool:
    return job.done or wants_input(job)


def _seconds(timeout: float | str | None, argument: str = "timeout") -> float:
    if timeout is None:
        return math.inf
    try:
        return timeout if isinstance(timeout, int | float) else parse_duration(timeout)
    except ValueError as error:
        raise UsageError(f"{argument}: {error}") from None


def _overrides(given: dict[str, Any]) -> CallOverrides:
    try:
        return CallOverrides(**given) if given else _NO_OVERRIDES
    except ValidationError as error:
        first = error.errors()[0]
        raise UsageError(f"{first['loc'][0]}: {first['msg'].removeprefix('Value error, ')}") from None
