"""A run's calls, jobs and completions. `run.py` adds the rest of `RunBackend`."""

import asyncio
import math
import os
import pwd
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import asynccontextmanager, nullcontext, suppress
from functools import partial
from typing import Any, TypeVar

from reprieve.backends.checks import check_call_id, overrides
from reprieve.client.backend import Dates, Principal
from reprieve.client.once import nonce, once
from reprieve.client.program_calls import to_the_end
from reprieve.client.wire import MOST_OUTPUT
from reprieve_policies.limits.rules import CallOverrides
from reprieve_scheduler import ids
from reprieve_scheduler.dispatch import waiting
from reprieve_scheduler.dispatch.connection import Connection
from reprieve_scheduler.dispatch.dispatcher import Request
from reprieve_scheduler.dispatch.holds import Hold
from reprieve_scheduler.dispatch.questions import Unanswered
from reprieve_scheduler.dispatch.stacks import STACKS
from reprieve_scheduler.dispatch.until import TextSearch, Until
from reprieve_scheduler.dispatch.watch import COMPLETIONS, Inbox
from reprieve_scheduler.encoding import to_json
from reprieve_scheduler.errors import ReprieveError, Unreachable, UsageError
from reprieve_scheduler.ledger.keys import FIELDS, key
from reprieve_scheduler.ledger.messages import Input
from reprieve_scheduler.ledger.records import RunRecord, View
from reprieve_scheduler.ledger.store import Ledger
from reprieve_scheduler.results.job_state import has_reacted, wants_input
from reprieve_scheduler.results.outcome import Outcome, Output, outcome_from
from reprieve_scheduler.results.output_text import Shown

T = TypeVar("T")

_MOST_JOBS_LISTED = 2000
_MOST_COMPLETIONS = 1000
_STOP_WITHIN = _ROOM_WITHIN = 10.0
_NEXT_CALL_WITHIN = 15.0  # A server stays subscribed this long, which saves that call four round trips.
_REACT_WITHIN = 5.0
_UNREAD_INPUT = 16 * 2**20
_LISTING_BYTES = 4 * 2**20
_RELAYED = "relayed"  # As in receipts.lua.
_INTERRUPTED = "its caller was interrupted"


class RunCalls:
    def __init__(self, connection: Connection, principal: Principal, record: RunRecord) -> None:
        self._connection, self._principal, self._record = connection, principal, record
        self.id, self.workspace, self.agent = record.id, record.workspace, record.agent
        self.name, self.tenant = record.name, record.tenant
        self.abandon_after = record.rules.abandon_after
        self._hold: Hold | None = None
        # The holder of a token shares its server's memory and time with others.
        is_served = principal.role == "token"
        self._room = _LISTING_BYTES if is_served else math.inf
        self._outcome = partial(outcome_from, parsed=not is_served)

    @property
    def _ledger(self) -> Ledger:
        return self._connection.ledger

    @property
    def _actor(self) -> str:
        """Who the audit trail names for cancelling or closing."""
        role, tenant = self._principal
        if role == "operator":
            with suppress(KeyError):  # A container's user may have no name.
                return f"cli:{pwd.getpwuid(os.getuid()).pw_name}"
            return f"cli:{os.getuid()}"
        return "agent" if role != "token" else f"token:{tenant}" if tenant else "token"

    async def hold(self) -> None:
        self._hold = self._hold or await self._connection.hold(self._record)

    async def detach(self) -> None:
        if hold := self._hold:
            self._hold = None
            await self._connection.holds.release(hold)

    @asynccontextmanager
    async def _listening(self, topic: str, waits: bool, linger: float = 0) -> AsyncIterator[Inbox]:
        """A run that is not held is subscribed to only while someone `waits` for its news."""
        brief = await self._connection.hold(self._record) if waits and not self._hold else None
        hold = brief or self._hold
        try:
            with hold.watch.inbox(topic) if hold else nullcontext(Inbox()) as inbox:
                yield inbox
        finally:
            if brief:
                await self._connection.holds.release(brief, linger)

    async def call(
        self,
        tool: str,
        args: Mapping[str, Any],
        call_id: str | None,
        limits: Mapping[str, Any],
        *,
        background: bool = False,
        until: Until = None,
        by_model: bool = False,
        outlives_caller: bool = False,
    ) -> Outcome:
        call_id = ids.new_call_id() if call_id is None else call_id
        try:
            check_call_id(call_id)
            given, search = overrides(limits), self._search_for(until)
            if by_model and given.soft and await self._is_killed_at_soft_limit(tool):
                # A model says only how long it will wait. It does not move a limit that kills.
                given = CallOverrides(max_soft=min(given.soft, given.max_soft or given.soft))
            request = Request(
                run=self.id,
                workspace=self.workspace,
                workspace_hash=self._record.place,
                pinned=self._record.pin,
                id=ids.id_of_call(self.id, call_id),
                call_id=call_id,
                caller=self._caller_of(call_id),
                tool=tool,
                args=args,
                overrides=given,
                background=background,
                until=bool(search),
                tenant=self.tenant,
                by_model=by_model,
                by_token=self._principal.role == "token",
            )
            async with self._listening(
                request.id, bool(search) or not background, _NEXT_CALL_WITHIN
            ) as inbox:
                view = await self._dispatch(request, search, outlives_caller, inbox)
        except ReprieveError as error:
            error.call_id = call_id
            raise
        if isinstance(call_id, ids.MadeUpCallId) and not view.call.promoted_by:
            self._ledger.note_received(request.id)
        return self._outcome(view)

    def _caller_of(self, call_id: str) -> str | None:
        """Who will say that the result has arrived, if nobody could ask for it again."""
        if isinstance(call_id, ids.MadeUpCallId):
            return self._connection.holds.caller
        return _RELAYED if isinstance(call_id, ids.RelayedCallId) else None

    async def take_notes(self, received: list[str], undelivered: list[str], interrupted: list[str]) -> None:
        for id in received:
            if ids.run_of(id) == self.id:
                self._ledger.note_received(id)
        for request in undelivered:
            with once(request):
                self._ledger.note_undelivered(self.id, str(nonce("take", self.id)))
        await self._ledger.send_notes()
        cancelling = (self._ledger.cancel(self.id, id, _INTERRUPTED, self._actor) for id in interrupted)
        for error in filter(None, await asyncio.gather(*cancelling, return_exceptions=True)):
            raise error

    async def _is_killed_at_soft_limit(self, tool: str) -> bool:
        catalog = await self._connection.dispatcher.catalog()
        category = catalog.rules.categories[catalog.category_of(tool)]
        return (catalog.rule_for(tool).on_soft or category.on_soft) == "kill"

    async def _dispatch(
        self, request: Request, search: TextSearch | None, outlives: bool, inbox: Inbox
    ) -> View:
        ledger, id, began = self._ledger, request.id, time.monotonic()
        try:
            answer = await self._connection.dispatcher.submit(request)
            soft_at = waiting.soft_deadline(answer, began)
            if not (isinstance(answer, View) and waiting.answers_caller(answer)):
                return await waiting.wait_inline(ledger, inbox, self.id, id, soft_at, search)
            if search and not answer.call.finished:
                return await waiting.wait_for_end(
                    ledger, inbox, self.id, id, soft_at - time.monotonic(), search
                )
            return answer
        except asyncio.CancelledError:
            if not outlives:
                await to_the_end(ledger.with_timeout(1).cancel(self.id, id, _INTERRUPTED, self._actor))
            elif isinstance(
                request.call_id, ids.MadeUpCallId
            ):  # It cannot ask again, so it needs a completion.
                await to_the_end(waiting.stop_waiting(ledger, inbox, self.id, id, "gone"))
            raise

    async def get(self, id: str) -> Outcome:
        return self._outcome(await self._ledger.read_call(self.id, id))

    async def collect(self, id: str) -> tuple[Outcome, Dates]:
        told = bool(await self._ledger.command("HEXISTS", key("store", self.id), FIELDS["shown"] % id))
        view = await self._ledger.read_call(self.id, id, acknowledge=not told)
        kept_until = view.now + self._record.rules.retention
        return self._outcome(view), Dates(
            view.call.submitted, view.call.finished or view.now, kept_until, told
        )

    async def jobs(self, *, brief: bool = False) -> list[Outcome]:
        jobs = await self._ledger.list_calls(self.id, "jobs", _MOST_JOBS_LISTED, brief=brief, room=self._room)
        return list(map(self._outcome, sorted(jobs.calls, key=lambda view: view.call.order)))

    async def output(
        self, id: str, cursor: int, limit: int | None, pattern: str | None = None, tail: int | None = None
    ) -> Output:
        if self._principal.role == "token":
            limit = min(limit or MOST_OUTPUT, MOST_OUTPUT)
        return await self._connection.outputs.read(self.id, id, cursor, limit, pattern, tail)

    def _search_for(self, until: Until, cursor: int = 0) -> TextSearch | None:
        return None if until is None else TextSearch(until, self._connection.outputs, cursor)

    async def find_line(self, id: str, until: str | Sequence[str], cursor: int = 0) -> str | None:
        search = TextSearch(until, self._connection.outputs, cursor)
        await search.look(self._ledger, self.id, id)
        return search.line

    async def mark_shown(self, id: str, start: int, stop: int) -> Shown:
        request = nonce("shown", self.id, id, start, stop)
        return Shown(*await self._ledger.with_timeout(1).mark_shown(self.id, id, start, stop, request))

    async def wait(
        self, id: str, seconds: float, until: Until = None, cursor: int = 0, acknowledge: bool = True
    ) -> Outcome:
        search = self._search_for(until, cursor)
        async with self._listening(id, seconds > 0) as inbox:
            view = await waiting.wait_for_end(self._ledger, inbox, self.id, id, seconds, search, acknowledge)
        return self._outcome(view)

    async def _read_until(
        self, topic: str, read: Callable[[], Awaitable[T]], enough: Callable[[T], bool], seconds: float
    ) -> T:
        async with self._listening(topic, seconds > 0) as inbox:
            return await waiting.wait_until(inbox, read, enough, seconds)

    async def cancel(self, id: str) -> Outcome:
        # A folder's run belongs to whoever types commands there.
        by_operator = self._principal.role == "operator" and self._record.agent != "cli"
        why = "an operator cancelled it" if by_operator else "its owner cancelled it"
        await self._connection.dispatcher.catalog()  # It says how many replicas to wait for.
        await self._ledger.cancel(self.id, id, why, self._actor)
        return await self.wait(id, _STOP_WITHIN, acknowledge=False)

    async def interrupt(self, id: str) -> Outcome:
        await self._connection.dispatcher.catalog()  # It says how many replicas to wait for.
        await self._ledger.interrupt(self.id, id, self._actor, nonce("interrupt", self.id, id))
        return await self._read_until(id, partial(self.get, id), has_reacted, _REACT_WITHIN)

    async def stacks(self, id: str) -> str:
        call = (await self._ledger.read_call(self.id, id)).call
        if call.status == "queued":
            return f"[Call {id} has not started, so it has no stacks.]"
        try:
            text = (
                call.worker
                and call.token
                and await self._connection.questions.ask(call.worker, STACKS, call.token)
            )
        except Unanswered as silence:
            return f"[The stacks of call {id} cannot be read: its worker {silence}.]"
        return text or f"[Call {id} is not running, so it has no stacks.]"

    async def send(self, id: str, text: str, newline: bool, eof: bool, wait: float | None) -> Output | None:
        text += "\n" if newline and not text.endswith("\n") and (text or not eof) else ""
        message = Input(text=text, eof=eof)
        most = (await self._connection.dispatcher.catalog()).rules.max_argument_size
        if len(to_json(vars(message))) > most:
            raise UsageError(f"the input is over {most:,} bytes (max_argument_size): send it in parts")
        room, give_up, pause = max(_UNREAD_INPUT, 4 * most), time.monotonic() + _ROOM_WITHIN, 0.02
        request = nonce("send", self.id, id, message)
        while (cursor := await self._ledger.send(self.id, id, message, room, request)) is None:
            if time.monotonic() >= give_up:
                raise UsageError(
                    f"call {id} is not reading its input, of which up to {room >> 20} MiB may wait, so "
                    "nothing was sent: wait until it reads, or cancel it"
                )
            await asyncio.sleep(pause := min(2 * pause, 0.5))
        if wait is None:
            return None
        await self._read_until(id, partial(self.get, id), lambda job: job.done or wants_input(job), wait)
        return await self.output(id, cursor, None)

    async def completions(self, seconds: float) -> list[Outcome]:
        read = partial(self._ledger.list_calls, self.id, "completions", _MOST_COMPLETIONS, room=self._room)
        found = await self._read_until(
            COMPLETIONS, read, lambda page: bool(page.calls or page.closed), seconds
        )
        return list(map(self._outcome, found.calls))

    async def new_completions(self, known: Collection[str], seconds: float) -> tuple[list[str], bool]:
        async def read() -> tuple[list[str], bool]:
            closed = bool((await self._ledger.read_run(self.id)).run.closed)
            return [id for id in await self._ledger.completion_ids(self.id) if id not in known], closed

        return await self._read_until(COMPLETIONS, read, any, seconds)

    @asynccontextmanager
    async def taking_completions(
        self, most: int, leave: str | None
    ) -> AsyncIterator[tuple[list[Outcome], int]]:
        ledger, repeatable = self._ledger, nonce("take", self.id)
        request = repeatable or ids.new_id()
        try:
            taken = await ledger.take_completions(self.id, most, leave, request)
            yield list(map(self._outcome, taken.calls)), taken.more
        except (Unreachable, asyncio.CancelledError):
            if not repeatable:  # Otherwise they are kept for the request's next try.
                ledger.note_undelivered(self.id, request)
            raise

    async def ack(self, id: str) -> None:
        await self._ledger.acknowledge(self.id, id)
