"""A run's operations, as requests."""

import asyncio
import re
import time
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypeVar

from pydantic_core import from_json

from reprieve.backends.checks import check_call_id, overrides
from reprieve.backends.http import server
from reprieve.backends.http.failures import Lost
from reprieve.backends.http.notes import Notes
from reprieve.backends.http.server import Request, Server, new_key
from reprieve.client.backend import Dates
from reprieve.client.wire import ID_PATTERN, MOST_OUTPUT, Collected, Packed, Run, Stacks, Step, Taken
from reprieve_policies.limits.budget import Budget, Remaining
from reprieve_policies.limits.rules import Rules
from reprieve_scheduler import ids
from reprieve_scheduler.dispatch.arguments import BadArguments, encode_arguments
from reprieve_scheduler.dispatch.runs import check_start
from reprieve_scheduler.dispatch.toolspec import ToolInfo
from reprieve_scheduler.dispatch.until import Until, texts_of
from reprieve_scheduler.dispatch.whole_output import LONGEST_READ
from reprieve_scheduler.errors import NotFound, ReprieveError, TooLarge, Unreachable
from reprieve_scheduler.results.facts import RunInfo
from reprieve_scheduler.results.landing import Landing
from reprieve_scheduler.results.outcome import Outcome, Output
from reprieve_scheduler.results.output_text import Shown
from reprieve_scheduler.storage.parcels import Contents, Parcel, whole_if_small
from reprieve_scheduler.storage.store import require_fit

if TYPE_CHECKING:
    from typing_extensions import TypeForm

T = TypeVar("T")


class _Client(Protocol):
    server: Server
    notes: Notes

    async def tools(self) -> list[ToolInfo]: ...
    async def rules(self, *, fresh: bool = False) -> Rules: ...


def in_path(kind: str, id: str) -> str:
    """Any other text could name another route."""
    if not re.fullmatch(ID_PATTERN, ids.checked(id)):
        raise NotFound(f"no {kind} {id[:100]!r}: check the id")
    return id


class HttpRun:
    def __init__(self, client: _Client, run: Run) -> None:
        self._client, self._server, self._notes = client, client.server, client.notes
        self.id, self.workspace, self.agent = run.id, run.workspace, run.agent
        self.name, self.tenant, self.resumed = run.name, run.tenant, run.resumed
        self.abandon_after, self._is_held = run.abandon_after, False

    @classmethod
    async def asked_for(cls, client: _Client, request: Request) -> "HttpRun":
        run = cls(client, await client.server.ask(Run, request))
        run.resumed = run.resumed and await run._whole_landing(run.resumed)
        return run

    def _request(self, method: str, path: str, key: str | None = None, /, **fields: Any) -> Request:
        return Request(method, f"/runs/{self.id}{path}", fields, key)

    async def _ask(
        self, answer: "TypeForm[T]", method: str, path: str, key: str | None = None, /, **fields: Any
    ) -> T:
        return await self._server.ask(answer, self._request(method, path, key, **fields))

    async def hold(self) -> None:
        if not self._is_held:
            self._is_held, notes = True, self._notes.of(self.id)
            notes.holders, notes.touch_every = notes.holders + 1, self.abandon_after / 4

    async def detach(self) -> None:
        if self._is_held:
            self._is_held, notes = False, self._notes.of(self.id)
            notes.holders = max(0, notes.holders - 1)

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
        is_made_up = isinstance(call_id, ids.MadeUpCallId)
        try:
            check_call_id(call_id)
            fields = vars(overrides(limits)) | await self._arguments(args, by_model)
            fields |= {"tool": tool, "call_id": call_id, "background": background, "until": _texts(until)}
            request = self._request("POST", "/calls", by_model=by_model, receipt=is_made_up, **fields)
            id = ids.id_of_call(self.id, call_id)
            try:
                outcome = await self._place(request, id)
            except asyncio.CancelledError:
                if not outlives_caller:
                    self._notes.of(self.id).interrupted[id] = time.monotonic()
                    await self._notes.flush(self.id)
                raise
        except ReprieveError as error:
            error.call_id = call_id
            raise
        if is_made_up and not outcome.promoted:
            self._notes.of(self.id).received.add(id)
        return outcome

    async def _arguments(self, args: Mapping[str, Any], by_model: bool) -> dict[str, Any]:
        """Those that cannot be sent still make a call, which is refused."""
        with suppress(BadArguments):
            return {"args": from_json(encode_arguments(args, await self._client.rules()))}
        try:
            return {"args": from_json(encode_arguments(args, await self._client.rules(fresh=True), by_model))}
        except BadArguments as error:
            return {"refusal": str(error)[:1000]}

    async def _place(self, request: Request, id: str) -> Outcome:
        """A call may outlast any patience, so after each loss we ask whether the server has it."""
        give_up, pausing = None, server.pauses()
        while True:
            try:
                return await self._server.try_once(Outcome, request, server.LONGEST_WAIT)
            except TooLarge:
                if not (request.fields and request.fields.get("args")):
                    raise
                why = "its arguments are too large for the proxy in front of the server: send less at a time"
                request = request._replace(fields=request.fields | {"args": None, "refusal": why})
            except Lost as lost:
                await asyncio.sleep(next(pausing))
                try:
                    known = await self.get(id)
                except NotFound:
                    known = None
                give_up = None if known and not known.done else give_up or time.monotonic() + server.PATIENCE
                if give_up and time.monotonic() >= give_up:
                    raise lost from None

    async def require_fit(self, size: int) -> None:
        if size > (await self._client.rules()).store.max_size:
            require_fit(size, (await self._client.rules(fresh=True)).store.max_size)

    async def pack(self, contents: Contents) -> Parcel:
        """The server sees even a few bytes, since it knows of more secrets than we do."""
        contents = await whole_if_small(contents)
        asking = self._server.ask if isinstance(contents, bytes) else self._server.try_once
        request = Request("POST", f"/runs/{self.id}/parcels", content=contents)
        packed = await asking(Packed, request, server.STORES_DELAY)
        if isinstance(contents, bytes) and not packed.stored:
            return Parcel.holding(contents)
        return Parcel(packed.size, stored=packed.stored)

    def fetch(self, name: str) -> AsyncIterator[bytes]:
        return self._server.stream(self._request("GET", f"/parcels/{name}"))

    async def discard(self, name: str) -> None:
        await self._server.try_once(None, self._request("DELETE", f"/parcels/{name}"))

    async def get(self, id: str) -> Outcome:
        return await self._ask(Outcome, "GET", _call(id))

    async def collect(self, id: str) -> tuple[Outcome, Dates]:
        collected = await self._ask(Collected, "POST", f"{_call(id)}/collect")
        return collected.outcome, collected.dates

    async def wait(self, id: str, seconds: float, until: Until = None, cursor: int = 0) -> Outcome:
        path, texts = f"{_call(id)}/wait", _texts(until)
        return await self._server.wait(
            Outcome,
            lambda part: self._request("POST", path, timeout=part, until=texts, cursor=cursor),
            seconds,
        )

    async def find_line(self, id: str, until: str | Sequence[str], cursor: int = 0) -> str | None:
        return await self._ask(str | None, "POST", f"{_call(id)}/printed", until=_texts(until), cursor=cursor)

    async def output(
        self, id: str, cursor: int, limit: int | None, pattern: str | None = None, tail: int | None = None
    ) -> Output:
        first = await self._page(id, cursor=cursor, limit=limit, pattern=pattern, tail=tail)
        return first if pattern is not None or tail else await self._read_on(id, first, limit)

    async def _read_on(self, id: str, first: Output, limit: int | None = None) -> Output:
        """A server gives a long output in parts."""
        pages, left = [last := first], min(limit or LONGEST_READ, LONGEST_READ)
        while (left := left - len(last.text)) > 0 and len(last.text) >= MOST_OUTPUT and not last.done:
            pages.append(last := await self._page(id, cursor=last.cursor, limit=left))
        text, omitted = "".join(page.text for page in pages), sum(page.omitted for page in pages)
        return replace(last, text=text, omitted=omitted)

    async def _page(self, id: str, **query: Any) -> Output:
        request = self._request("GET", f"{_call(id)}/output", **query)
        return await self._server.ask(Output, request, server.LONGEST_WAIT)  # A worker may have to search.

    async def mark_shown(self, id: str, start: int, stop: int) -> Shown:
        return await self._ask(Shown, "POST", f"{_call(id)}/shown", new_key(), start=start, stop=stop)

    async def send(self, id: str, text: str, newline: bool, eof: bool, wait: float | None) -> Output | None:
        path, key = f"{_call(id)}/send", new_key()

        def sending(wait: float | None) -> Request:
            return self._request("POST", path, key, text=text, newline=bool(newline), eof=eof, wait=wait)

        if wait is None:
            return await self._server.ask(Output | None, sending(None))
        return await self._read_on(id, await self._server.wait(Output, sending, wait))

    async def cancel(self, id: str) -> Outcome:
        return await self._ask(Outcome, "POST", f"{_call(id)}/cancel")

    async def interrupt(self, id: str) -> Outcome:
        return await self._ask(Outcome, "POST", f"{_call(id)}/interrupt", new_key())

    async def stacks(self, id: str) -> str:
        return (await self._ask(Stacks, "GET", f"{_call(id)}/stacks")).text

    async def jobs(self, *, brief: bool = False) -> list[Outcome]:
        jobs = await self._ask(list[Outcome], "GET", "/jobs", brief=brief)
        return jobs if brief else await self._whole(jobs)

    async def completions(self, seconds: float) -> list[Outcome]:
        return await self._server.wait(
            list[Outcome], lambda part: self._request("GET", "/completions", timeout=part), seconds
        )

    @asynccontextmanager
    async def taking_completions(
        self, most: int, leave: str | None
    ) -> AsyncIterator[tuple[list[Outcome], int]]:
        if self._notes.of(self.id).undelivered:
            await self._notes.send(self.id)
        key = new_key()
        try:
            taken = await self._ask(Taken, "POST", "/completions/take", key, most=most, leave=leave)
            yield taken.outcomes, taken.more
        except (Unreachable, asyncio.CancelledError):
            self._notes.of(self.id).undelivered.add(key)
            raise

    async def ack(self, id: str) -> None:
        await self._ask(None, "POST", f"/completions/{in_path('call', id)}/ack")

    async def tools(self) -> list[ToolInfo]:
        return await self._client.tools()

    async def info(self) -> RunInfo:
        return await self._ask(RunInfo, "GET", "")

    async def remaining(self, step: int | Literal["any"] | None = None) -> Remaining:
        return await self._ask(Remaining, "GET", "/remaining", step=step)

    async def begin_step(self) -> int:
        return (await self._ask(Step, "POST", "/steps", new_key())).index

    async def end_step(self, index: int) -> None:
        await self._ask(RunInfo, "DELETE", f"/steps/{index}")

    async def spend(self, tokens: int, strict: bool) -> None:
        await self._ask(RunInfo, "POST", "/spending", new_key(), tokens=tokens, strict=strict)

    async def child(self, budget: Budget | None, agent: str | None) -> "HttpRun":
        check_start(budget)
        request = self._request("POST", "/children", new_key(), budget=budget, agent=agent)
        return await self.asked_for(self._client, request)

    async def land(self) -> Landing:
        return await self._whole_landing(await self._ask(Landing, "POST", "/landing"))

    async def conclude(self, summary: str) -> None:
        await self._ask(Landing, "PATCH", "/landing", summary=summary)

    async def close(self) -> None:
        with suppress(NotFound):
            await self._ask(RunInfo, "DELETE", "")

    async def _whole_landing(self, landing: Landing) -> Landing:
        return replace(
            landing,
            finished=await self._whole(landing.finished),
            unfinished=await self._whole(landing.unfinished),
        )

    async def _whole(self, listed: list[Outcome]) -> list[Outcome]:
        """A server leaves results out of a long list."""
        return [
            await self._server.ask(Outcome, Request("GET", f"/runs/{each.run}/calls/{each.id}"))
            if each.result_left_out
            else each
            for each in listed
        ]


def _call(id: str) -> str:
    return f"/calls/{in_path('call', id)}"


def _texts(until: Until) -> list[str] | None:
    return None if until is None else list(texts_of(until))
