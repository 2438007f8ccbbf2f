"""The ledger: one method for each script in lua/, which says what it does."""

import asyncio
import math
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import takewhile
from typing import TYPE_CHECKING, Any, Literal, Self, TypeVar

from reprieve_policies.limits.budget import Budget
from reprieve_policies.limits.gates import Gate
from reprieve_scheduler.encoding import parse, present, sparse, to_json
from reprieve_scheduler.errors import Unreachable
from reprieve_scheduler.ids import new_id
from reprieve_scheduler.ledger.batches import Batches
from reprieve_scheduler.ledger.keys import FIELDS, key
from reprieve_scheduler.ledger.landings import encode_landing
from reprieve_scheduler.ledger.messages import (
    Beat,
    CallList,
    Claim,
    FleetState,
    Impatience,
    Input,
    Instructions,
    Page,
    Piece,
    Promotion,
    Queued,
    Report,
    RunPage,
    RunState,
    StartedRun,
    StoredOutput,
    Submitted,
    Taken,
    TaskEvents,
    Unfinished,
)
from reprieve_scheduler.ledger.recent import RecentWrites
from reprieve_scheduler.ledger.records import (
    EnforcedRules,
    ExpiryRecord,
    LandingRecord,
    LuaList,
    NewCall,
    NewRun,
    StoredResult,
    View,
    WaitRecord,
    WorkerRecord,
)
from reprieve_scheduler.ledger.scripts import run_script, size_of
from reprieve_scheduler.redis.link import Argument, Link
from reprieve_scheduler.redis.replication import Replicas
from reprieve_scheduler.settings.model import Settings

if TYPE_CHECKING:
    from typing_extensions import TypeForm

T = TypeVar("T")

# No script may hold Redis for long, so what can grow is sent and read in parts.
_READS_AT_ONCE, _WRITES_AT_ONCE, _PIECE_CHARS = 300, 50, 2**17
_SWEEPS_AT_ONCE = 10  # A worker's next heartbeat waits for them.

_BULK_BYTES = 2**15
_ALWAYS_LISTED_BYTES = 1024
_MOST_VALUES_PARSED = 10_000

# A caller is told that these are done only once a failover cannot undo them.
_ABOUT_RUNS = {"start_run", "begin_step", "spend", "land", "store_landing", "close_run"}
_PROMISES = {*_ABOUT_RUNS, "submit", "send", "cancel"}
# A job's result waits for replicas only this long, since it is delivered again if a failover loses it.
_COMPLETION_WAITS = 0.5


class Ledger:
    def __init__(self, settings: Settings) -> None:
        self.link = Link(settings.address, settings.redis_timeout)
        self.timeout = settings.redis_timeout
        # A worker's heartbeats must not wait behind a large result, large arguments or a WAIT.
        self._bulk, self._claims = self.link.branch(), self.link.branch()
        self.replicas = Replicas(self.link, settings, key("replicated"))
        self._batches = Batches()
        self._reported = RecentWrites()
        self._undelivered: dict[str, str] = {}
        self._received: set[str] = set()
        self._db = settings.address().db if settings.redis_url else 0

    def with_timeout(self, seconds: float) -> Self:
        """The same ledger, but one that waits this long for Redis before it raises Unreachable."""
        other = object.__new__(type(self))  # Each call needs two, and `copy` takes ten times as long.
        other.__dict__ = self.__dict__ | {"timeout": seconds}
        return other

    async def command(self, *command: Argument) -> Any:
        """A plain read, for what is too long to do inside a script."""
        return await self.link.require(*command)

    async def _run(self, script: str, answer: "TypeForm[T]", /, *payloads: Argument, **inputs: object) -> T:
        """The script reads `inputs` as `input`, and `make lint` checks that their names agree."""
        arguments = (to_json(present(db=self._db, width=1 + len(payloads), **inputs)), *payloads)
        is_bulk = script in ("progress", "append_output", "finish") and size_of(payloads) > _BULK_BYTES
        link = self._bulk if is_bulk else self._claims if script == "claim" else self.link
        is_batched = script in ("submit", "claim", "finish") and size_of(arguments) <= _BULK_BYTES
        batches = self._batches if is_batched else None

        async def ask(seconds: float) -> T:
            return parse(answer, await run_script(link, script, arguments, seconds, batches))

        if script in _PROMISES:
            return await self.replicas.confirmed(ask, self.timeout)
        if script == "take_completions" or inputs.get("acknowledge") or inputs.get("which") == "completions":
            return await self.replicas.confirmed(ask, self.timeout, _has_results, at_most=_COMPLETION_WAITS)
        return await ask(self.timeout)

    # Runs

    async def start_run(
        self, run: NewRun, budget: Budget, env: Mapping[str, str], *, inherit_env: bool, inherit_shell: bool
    ) -> StartedRun:
        return await self._run(
            "start_run",
            StartedRun,
            to_json(dict(env)),
            run=run,
            budget=budget,
            inherit_env=inherit_env,
            inherit_shell=inherit_shell,
        )

    async def read_run(self, run: str, scope: str | None = None) -> RunState:
        """With a `scope`, only a run of that tenant is found, or with "", only one that has no tenant."""
        return await self._run("read_run", RunState, run=run, scope=scope)

    async def hold_runs(self, runs: list[str]) -> list[str]:
        """Those that are over."""
        over = []
        for page in _pages(runs, _WRITES_AT_ONCE):
            over += await self._run("hold_runs", LuaList[str], runs=page)
        return over

    async def begin_step(self, run: str) -> int | ExpiryRecord:
        """The new step's index, or the clock that is out."""
        return await self._run("begin_step", int | ExpiryRecord, run=run, nonce=new_id())

    async def end_step(self, run: str, index: int) -> None:
        await self._run("end_step", None, run=run, index=index)

    async def spend(self, run: str, tokens: int, *, strict: bool) -> ExpiryRecord | None:
        """An expiry if the tokens were refused."""
        return await self._run(
            "spend", ExpiryRecord | None, run=run, tokens=tokens, strict=strict, nonce=new_id()
        )

    async def land(self, run: str, force: bool) -> int:
        """How many calls are still stopping. `force` ends them without waiting for their workers."""
        stopping = None
        while stopping is None:
            stopping = await self._run("land", int | None, run=run, force=force)
        return stopping

    async def close_run(self, run: str, force: bool, by: str = "agent") -> int:
        """As for `land`."""
        stopping = None
        while stopping is None:
            stopping = await self._run("close_run", int | None, run=run, force=force, by=by)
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
            await self._fit_results(_latest_first(landing.calls), room)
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
            await self._fit_results(_latest_first(found.calls), room)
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
                    room = _take_room(view, room)

    async def _fit_results(self, views: list[View], room: float) -> None:
        for view in views:
            room = _take_room(await self._with_result(view) if room > 0 else view, room)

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

    async def mark_shown(self, run: str, id: str, start: int, stop: int) -> int:
        return await self._run("mark_shown", int, run=run, id=id, start=start, stop=stop, nonce=new_id())

    async def read_output(self, run: str, id: str, cursor: int, enough: int | None = None) -> StoredOutput:
        """All that is kept after `cursor`, or at least `enough` characters of it."""
        stored = page = await self._run("read_output", StoredOutput, run=run, id=id, cursor=cursor)
        while page.chunks and (end := page.chunks[-1][0]) < stored.chars:
            if enough and end - max(cursor, stored.chunks[0][0] - len(stored.chunks[0][1])) >= enough:
                stored.done = False
                break
            page = await self._run("read_output", StoredOutput, run=run, id=id, cursor=end)
            stored.chunks += page.chunks
        if stored.result_apart:
            stored.result = await self._read_result(run, id)
        return stored

    async def stop_waiting(self, run: str, id: str, why: Impatience, *, force: bool) -> View:
        view = await self._run("stop_waiting", View, run=run, id=id, why=why, force=force)
        return await self._with_result(view)

    async def send(self, run: str, id: str, message: Input, room: int) -> int | None:
        """The cursor from which to read the answer. None if unread input would pass `room` bytes."""
        stored = to_json(sparse(message))
        return await self._run("send", int | None, stored, run=run, id=id, room=room, nonce=new_id())

    async def cancel(self, run: str | None, id: str, why: str, by: str = "agent") -> None:
        """`why` is for the model, and `by` for the audit trail: see `CallRecord.cancelled_by`."""
        await self._run("cancel", None, run=run, id=id, why=why, by=by)

    # Runs and calls, for onlookers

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

    # Calls, for their workers

    async def claim(
        self,
        id: str,
        queue: str,
        token: str,
        worker: str,
        lease: float,
        host: str,
        gates: list[Gate] | None = None,
    ) -> Claim | None:
        """`queue` is where its message was, and `gates` are for a call that no rules were known for."""
        return await self._run(
            "claim",
            Claim | None,
            id=id,
            queue=queue,
            token=token,
            worker=worker,
            lease=lease,
            host=host,
            gates=gates,
        )

    async def settle(self, token: str, disk: str | None, former: str | None, _disks: str = "") -> bool:
        return await self._run("settle", bool, token=token, disk=disk, former=former)

    async def pace(self, token: str) -> None:
        await self._run("pace", None, token=token)

    async def is_replicated(self, token: str) -> bool:
        """Whether the attempt still owns its call, and the replicas know it."""
        if not self.replicas.are_awaited:
            return True
        asker = self.with_timeout(1)
        asker.link = self.replicas.link
        with suppress(Unreachable):
            # Both answers must come over one connection, or they could be two different primaries'.
            lost = await asker.link.connect(1)
            if await asker.read_instructions(token, 0, has_room=False):
                return not await self.replicas.shortfall(1) and not lost.done()
        return False

    async def decline(
        self, token: str, why: str, unfit: list[str], lack: Literal["tool", "folder", "disk"]
    ) -> None:
        await self._run("decline", None, token=token, why=why, unfit=unfit, lack=lack)

    async def read_instructions(
        self, token: str, inputs_seen: int, has_room: bool = True
    ) -> Instructions | None:
        return await self._run(
            "read_instructions", Instructions | None, token=token, inputs_seen=inputs_seen, has_room=has_room
        )

    async def progress(
        self,
        token: str,
        result: StoredResult,
        text: str,
        piece: Piece | None,
        *,
        quiet: float | None = None,
        waiting: WaitRecord | None = None,
        promotion: Promotion | None = None,
    ) -> None:
        stored, text = to_json(sparse(result)), await self._send_ahead(token, text, piece)
        await self._run(
            "progress",
            None,
            stored,
            text,
            token=token,
            piece=piece,
            quiet=quiet,
            waiting=waiting,
            promotion=promotion,
        )

    async def finish(
        self,
        token: str,
        report: Report,
        result: StoredResult | None = None,
        text: str = "",
        piece: Piece | None = None,
        value_json: bytes | None = None,
    ) -> None:
        stored, text = _encode_result(result, value_json), await self._send_ahead(token, text, piece)

        async def write() -> None:
            await self._run("finish", None, stored, text, token=token, report=report, piece=piece)

        await write()
        self._reported.keep(token, write, size_of((stored, text, *(report.shell or {}).values())))

    async def finish_again(self, token: str, otherwise: Report) -> None:
        """For an attempt whose report Redis took and then lost, as in a failover."""
        await self._reported.repeat(token, lambda: self.finish(token, otherwise))

    async def _send_ahead(self, token: str, text: str, piece: Piece | None) -> str:
        """Appends all but the last piece of a long text, and returns that."""
        if not piece:
            return text
        start, sent = piece.ends_at - len(text), 0
        while len(text) - sent > _PIECE_CHARS:
            sent += _PIECE_CHARS
            ahead = Piece(ends_at=start + sent, kept=piece.kept)
            await self._run("append_output", None, text[sent - _PIECE_CHARS : sent], token=token, piece=ahead)
        return text[sent:]

    # Workers

    async def heartbeat(
        self, worker: WorkerRecord, activity: dict[str, float], runs: list[str], directions: str
    ) -> Beat:
        """`activity` is the seconds since each call last worked, and `runs` those it keeps state for."""
        return await self._run(
            "heartbeat", Beat, worker=worker, activity=activity, runs=runs, directions=directions
        )

    async def migrate(self) -> list[str]:
        """The workers of an older release that stand in the way, if any do."""
        return await self._run("migrate", LuaList[str], migrating=True)

    async def retire(self, worker: str, why: str) -> None:
        while not await self._run("retire", bool, worker=worker, why=why):
            pass

    async def sweep(self) -> None:
        brief = self.with_timeout(1)
        for _ in range(_SWEEPS_AT_ONCE):
            if not await brief._run("sweep", bool, recently_healthy=self.link.recently_healthy):  # noqa: SLF001
                return

    async def read_fleet(self, categories: list[str]) -> FleetState:
        return await self._run("read_fleet", FleetState, categories=categories)

    # What limits are planned from

    async def publish_offer(
        self, worker: str, id: str, categories: list[str], offer: bytes, gates: list[Gate]
    ) -> None:
        await self._run(
            "publish_offer", None, offer, worker=worker, id=id, categories=categories, gates=gates
        )

    async def publish_masks(self, names: list[str]) -> None:
        await self._run("publish_masks", None, names=names)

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


def _encode_result(result: StoredResult | None, value: bytes | None) -> bytes:
    fields = sparse(result)
    if result and result.value is not None:
        value = to_json(fields.pop("value"))
    if not value:
        return to_json(fields)
    if value[0] in b"[{" and sum(map(value.count, b",[{")) > _MOST_VALUES_PARSED:
        return to_json(fields | {"value_json": value.decode()})
    return b'%b,"value":%b}' % (to_json(fields)[:-1], value)


def _take_room(view: View, room: float) -> float:
    """The room that its result leaves. If there was none, the result is left out, unless it is small."""
    size = len(to_json(sparse(view.result))) if view.result and room < math.inf else 0
    if room <= 0 and size > _ALWAYS_LISTED_BYTES:
        view.result, view.result_apart = None, True
    return room - size


def _latest_first(views: list[View]) -> list[View]:
    return sorted(views, key=lambda view: -view.call.order)


def _has_results(answer: object) -> bool:
    views = answer.calls if isinstance(answer, Page) else [answer]
    return any(isinstance(view, View) and view.call.finished for view in views)


def _pages(names: list[str], size: int) -> Iterator[list[str]]:
    return (names[start : start + size] for start in range(0, len(names), size))
