"""The ledger: one method for each script in lua/, which says what it does."""

import asyncio
import math
import time
from collections.abc import Iterator, Mapping
from itertools import pairwise, takewhile
from typing import Literal

from reprieve_policies.limits.budget import Budget
from reprieve_scheduler.encoding import parse, sparse, to_json
from reprieve_scheduler.errors import Unreachable
from reprieve_scheduler.ids import new_id
from reprieve_scheduler.ledger.for_workers import WorkerRequests
from reprieve_scheduler.ledger.keys import FIELDS, key
from reprieve_scheduler.ledger.messages import (
    CallList,
    FleetState,
    Impatience,
    Input,
    Page,
    Queued,
    RunPage,
    RunState,
    StartedRun,
    StoredOutput,
    Submitted,
    Taken,
    TaskEvents,
    Unfinished,
)
from reprieve_scheduler.ledger.outbox import OutboxRequests
from reprieve_scheduler.ledger.records import (
    EnforcedRules,
    ExpiryRecord,
    LandingRecord,
    LuaList,
    NewCall,
    NewRun,
    OwnedRecord,
    StoredResult,
    View,
)
from reprieve_scheduler.ledger.stored_results import encode_landing, latest_first, take_room
from reprieve_scheduler.redis.link import Link

# No script may hold Redis for long, so what can grow is sent and read in parts.
_READS_AT_ONCE, _WRITES_AT_ONCE = 300, 50
_SWEEPS_AT_ONCE = 10  # A worker's next heartbeat waits for them.


class Ledger(WorkerRequests, OutboxRequests):
    # Runs

    async def start_run(
        self,
        run: NewRun,
        budget: Budget,
        env: Mapping[str, str],
        *,
        inherit_env: bool,
        inherit_shell: bool,
        owned: OwnedRecord | None = None,
    ) -> StartedRun:
        return await self._run(
            "start_run",
            StartedRun,
            to_json(dict(env)),
            run=run,
            budget=budget,
            inherit_env=inherit_env,
            inherit_shell=inherit_shell,
            owned=owned,
        )

    async def reserve_id(self, nonce: str) -> str:
        """A new run's id, which is the same for each try of one request."""
        return await self._run("reserve_id", str, id=new_id(), nonce=nonce)

    async def read_run(self, run: str, scope: str | None = None) -> RunState:
        """With a `scope`, only a run of that tenant is found, or with "", only one that has no tenant."""
        return await self._run("read_run", RunState, run=run, scope=scope)

    async def hold_runs(self, runs: list[str]) -> list[str]:
        """Those that are over."""
        over = []
        for page in _pages(runs, _WRITES_AT_ONCE):
            over += await self._run("hold_runs", LuaList[str], runs=page)
        return over

    async def begin_step(self, run: str, nonce: str | None = None) -> int | ExpiryRecord:
        """The new step's index, or the clock that is out."""
        return await self._run("begin_step", int | ExpiryRecord, run=run, nonce=nonce or new_id())

    async def end_step(self, run: str, index: int) -> None:
        await self._run("end_step", None, run=run, index=index)

    async def spend(
        self, run: str, tokens: int, *, strict: bool, nonce: str | None = None
    ) -> ExpiryRecord | None:
        """An expiry if the tokens were refused."""
        return await self._run(
            "spend", ExpiryRecord | None, run=run, tokens=tokens, strict=strict, nonce=nonce or new_id()
        )

    async def land(self, run: str, force: bool) -> int:
        """How many calls are still stopping. `force` ends them without waiting for their workers."""
        while (stopping := await self._run("land", int | None, run=run, force=force)) is None:
            pass
        return stopping

    async def close_run(self, run: str, force: bool, by: str = "agent") -> int:
        """As for `land`."""
        while (stopping := await self._run("close_run", int | None, run=run, force=force, by=by)) is None:
            pass
        return stopping

    async def store_landing(self, landing: LandingRecord, reported: list[str]) -> None:
        stored = encode_landing(landing)
        while stored or reported:
            done = await self._run("store_landing", int, stored, run=landing.run, reported=reported)
            stored, reported = b"", reported[done:]

    async def read_landing(self, run: str, *, room: float = 0) -> LandingRecord | None:
        """As it is stored, or with `room` bytes of its latest results."""
        stored = await self._read_field(self.link, run, FIELDS["landing"])
        landing = parse(LandingRecord | None, stored)
        if landing and room:
            await self._fit_results(latest_first(landing.calls), room)
        return landing

    # Calls, for their owners

    async def submit(
        self,
        run: str,
        call: NewCall,
        args: bytes,
        *,
        rules: EnforcedRules,
        catalog: str,
        refusal: str | None = None,
        max_soft: float | None = None,
        background: bool = False,
        low: bool = False,
        audited: str | None = None,
    ) -> View | Queued | None:
        """None if `catalog`, the version that the call was planned from, is no longer current."""
        answer = await self._run(
            "submit",
            Submitted,
            args,
            to_json(rules),
            *([audited] if audited else []),
            run=run,
            call=call,
            catalog=catalog,
            refusal=refusal,
            max_soft=max_soft,
            background=background,
            low=low or None,
        )
        return await self._with_result(answer) if isinstance(answer, View) else answer

    async def read_call(self, run: str, id: str, *, acknowledge: bool = False) -> View:
        return await self._with_result(
            await self._run("read_call", View, run=run, id=id, acknowledge=acknowledge)
        )

    async def is_kept(self, view: View) -> bool:
        """Whether the ending or promotion in `view` has survived any failover, and would survive the next."""
        if not self.replicas.are_awaited:
            return True

        async def ask(seconds: float) -> View:
            ledger, call = self.with_timeout(seconds), view.call
            return await ledger._run("read_call", View, run=call.run, id=call.id, acknowledge=False)  # noqa: SLF001

        kept = (await self.replicas.confirmed(ask, self.timeout)).call
        return bool(kept.finished if view.call.finished else kept.promoted_by)

    async def acknowledge(self, run: str, id: str) -> None:
        await self._run("read_call", View, run=run, id=id, acknowledge=True)

    async def list_calls(
        self,
        run: str,
        which: Literal["jobs", "completions", "recent"],
        most: int,
        *,
        brief: bool = False,
        room: float = math.inf,
    ) -> CallList:
        """`brief` leaves large results out.

        Once results fill `room` bytes, a list of completions ends, and the others leave older results out.
        """
        found = await self._run("list_calls", CallList, run=run, which=which, most=most)
        await self._read_rest(found, 0 if brief else room)
        if which == "jobs":
            found.calls = [view for view in found.calls if view.call.promoted_by]
        if not brief and which == "completions":
            await self._fit_results(found.calls, room)
            found.calls = list(takewhile(lambda view: not view.result_apart, found.calls))
        elif not brief:
            await self._fit_results(latest_first(found.calls), room)
        return found

    async def completion_ids(self, run: str) -> list[str]:
        return [id.decode() for id in await self.command("ZRANGE", key("completions", run), 0, -1)]

    async def take_completions(self, run: str, most: int, leave: str | None, nonce: str) -> Taken:
        """If they cannot be delivered, pass `nonce` to `note_undelivered`."""
        await self._put_back_undelivered()
        taken = await self._run("take_completions", Taken, run=run, most=most, leave=leave, nonce=nonce)
        await self._read_rest(taken, math.inf)
        await self._fit_results(taken.calls, math.inf)
        return taken

    def note_undelivered(self, run: str, nonce: str) -> None:
        self._undelivered[nonce] = run

    def note_received(self, id: str) -> None:
        self._received.add(id)

    async def send_notes(self) -> None:
        """Tells Redis which results reached their callers, and which completions did not."""
        await self._put_back_undelivered()
        if received := list(self._received):
            await self.command("ZREM", key("unreceived"), *received)
            self._received.difference_update(received)

    async def _put_back_undelivered(self) -> None:
        for nonce, run in list(self._undelivered.items()):
            await self._run("put_back", None, run=run, nonce=nonce)
            self._undelivered.pop(nonce, None)

    async def _read_rest(self, first: Page, room: float) -> None:
        for ids in _pages(first.rest, _READS_AT_ONCE):
            page = Page(calls=[], rest=ids)
            while page.rest:
                page = await self._run("read_calls", Page, ids=page.rest)
                first.calls += page.calls
                for view in page.calls:
                    room = take_room(view, room)

    async def _fit_results(self, views: list[View], room: float) -> None:
        for view in views:
            room = take_room(await self._with_result(view) if room > 0 else view, room)

    async def _with_result(self, view: View) -> View:
        if view.result_apart:
            view.result, view.result_apart = await self._read_result(view.call.run, view.call.id), None
            if view.result and not view.call.finished:  # It may have ended since the view was made.
                view.result.value = view.result.value_json = view.result.attachments = None
        return view

    async def _read_result(self, run: str, id: str) -> StoredResult | None:
        return parse(StoredResult | None, await self._read_field(self._bulk, run, FIELDS["result"] % id))

    async def _read_field(self, link: Link, run: str, field: str) -> bytes:
        """Its JSON. A completion may already be acknowledged, so a short outage is waited out."""
        give_up = time.monotonic() + self.timeout
        while True:
            try:
                return await link.require("HGET", key("store", run), field) or b"null"
            except Unreachable:
                if time.monotonic() >= give_up:
                    raise
                await asyncio.sleep(0.1)

    async def mark_shown(
        self, run: str, id: str, start: int, stop: int, nonce: str | None = None
    ) -> tuple[int, int]:
        """How far a model had read before: without a break, and at all."""
        nonce = nonce or new_id()
        return await self._run(
            "mark_shown", tuple[int, int], run=run, id=id, start=start, stop=stop, nonce=nonce
        )

    async def read_output(self, run: str, id: str, cursor: int, enough: int | None = None) -> StoredOutput:
        """All that Redis has after `cursor`, or at least `enough` characters of it, up to any gap."""
        stored = page = await self._run("read_output", StoredOutput, run=run, id=id, cursor=cursor)
        while page.chunks and (end := page.chunks[-1][0]) < stored.chars:
            if enough and end - max(cursor, stored.start) >= enough:
                break
            page = await self._run("read_output", StoredOutput, run=run, id=id, cursor=end)
            stored.chunks += page.chunks
        # A flood can overtake its reader.
        pairs = enumerate(pairwise(stored.chunks), 1)
        gaps = (at for at, ((before, _), (end, text)) in pairs if end - len(text) > before)
        stored.chunks = stored.chunks[: next(gaps, None)]
        if stored.result_apart:
            stored.result = await self._read_result(run, id)
        return stored

    async def stop_waiting(self, run: str, id: str, why: Impatience, *, force: bool) -> View:
        view = await self._run("stop_waiting", View, run=run, id=id, why=why, force=force)
        return await self._with_result(view)

    async def send(
        self, run: str, id: str, message: Input, room: int, nonce: str | None = None
    ) -> int | None:
        """The cursor from which to read the answer. None if unread input would pass `room` bytes."""
        stored = to_json(sparse(message))
        return await self._run("send", int | None, stored, run=run, id=id, room=room, nonce=nonce or new_id())

    async def interrupt(self, run: str, id: str, by: str, nonce: str | None = None) -> None:
        """`by` is as for `cancel`, which this amounts to unless the call is a running command."""
        await self._run("interrupt", None, run=run, id=id, by=by, nonce=nonce or new_id())

    async def cancel(self, run: str | None, id: str, why: str, by: str = "agent") -> None:
        """`why` is for the model, and `by` for the audit trail: see `CallRecord.cancelled_by`."""
        await self._run("cancel", None, run=run, id=id, why=why, by=by)

    # Runs and calls, for onlookers

    async def scan(
        self, command: Literal["HSCAN", "SSCAN", "ZSCAN"], name: str, *, like: str = "*", at_once: int = 1000
    ) -> dict[str, bytes]:
        """A hash's fields or a set's members that match `like`, with their values or scores."""
        found: dict[str, bytes] = {}
        cursor = None
        while cursor != b"0":
            cursor, flat = await self.command(command, name, cursor or 0, "MATCH", like, "COUNT", at_once)
            names, values = (flat, flat) if command == "SSCAN" else (flat[::2], flat[1::2])
            found.update(zip(map(bytes.decode, names), values, strict=True))
        return found

    async def read_runs(self, ids: list[str]) -> list[RunState]:
        found = []
        for rest in _pages(ids, _READS_AT_ONCE):
            while rest:
                page = await self._run("read_runs", RunPage, ids=rest)
                found += page.runs
                rest = page.rest
        return found

    async def read_unfinished(self, ids: list[str]) -> Unfinished:
        found = Unfinished(calls=[], owners={}, rest=[])
        for rest in _pages(ids, _READS_AT_ONCE):
            while rest:
                page = await self._run("read_unfinished", Unfinished, ids=rest)
                found.calls += page.calls
                found.owners |= page.owners
                rest = page.rest
        return found

    async def read_task_events(self, ids: list[str]) -> TaskEvents:
        found = await self._run("read_task_events", TaskEvents, ids=ids[:_READS_AT_ONCE])
        return TaskEvents(events=found.events, rest=found.rest + ids[_READS_AT_ONCE:])

    async def sweep(self) -> None:
        brief = self.with_timeout(1)
        for _ in range(_SWEEPS_AT_ONCE):
            if not await brief._run("sweep", bool, recently_healthy=self.link.recently_healthy):  # noqa: SLF001
                return

    async def read_fleet(self, categories: list[str]) -> FleetState:
        return await self._run("read_fleet", FleetState, categories=categories)

    # What limits are planned from

    async def read_catalog(self, known: str | None = None) -> dict[str, str]:
        return await self._run("read_catalog", dict[str, str], known=known)

    async def add_latency(self, samples: dict[str, list[float]]) -> None:
        for page in _pages(list(samples), _WRITES_AT_ONCE):
            await self._run("add_latency", None, samples={name: samples[name] for name in page})

    async def read_latency(self, names: list[str] | None = None) -> dict[str, list[float]]:
        """Each name's samples, oldest first."""
        if names is None:
            names = [name.decode() for name in await self.command("ZRANGE", key("latency_index"), 0, -1)]
        samples: dict[str, list[float]] = {}
        for page in _pages(names, _READS_AT_ONCE):
            samples |= await self._run("read_latency", dict[str, LuaList[float]], names=page)
        return samples


def _pages(names: list[str], size: int) -> Iterator[list[str]]:
    return (names[start : start + size] for start in range(0, len(names), size))
