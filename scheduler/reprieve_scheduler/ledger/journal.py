"""Reads the history and events that lua/lib/journal.lua records."""

import asyncio
from collections.abc import AsyncIterator
from dataclasses import asdict
from typing import Any

from pydantic_core import from_json

from reprieve_policies.analysis.history import Call, Event, Fate, Hold, Journal, Run, Step, Stop
from reprieve_scheduler.ids import run_of
from reprieve_scheduler.ledger.keys import key
from reprieve_scheduler.ledger.records import RunRecord
from reprieve_scheduler.ledger.store import Ledger

# Short enough that Redis goes on serving calls between pages.
_PAGE = 2000
_HISTORY_PER_EVENT = 10


async def redis_now(ledger: Ledger) -> float:
    seconds, microseconds = await ledger.command("TIME")
    return int(seconds) + int(microseconds) / 1e6


async def read_journal(ledger: Ledger, until: float) -> Journal:
    """The whole record. `until` ends the reading, which a busy installation would prolong."""
    journal = await _read(ledger, until)
    # A run that has long been open may have lost the entry of its start, and the ledger still knows it.
    unlisted = {run_of(call.id) for call in journal.calls} - journal.runs.keys()
    for state in await ledger.read_runs(list(unlisted)):
        journal.runs[state.run.id] = _open_run(state.run)
    journal.assemble_runs()
    return journal


async def complete_from(ledger: Ledger, history: int) -> float:
    """The moment before which entries have been dropped to keep within `history`, or 0."""
    moments = [0.0]
    for stream, most in (("history", history), ("events", history / _HISTORY_PER_EVENT)):
        if await ledger.command("XLEN", key(stream)) >= most:
            oldest = await ledger.command("XRANGE", key(stream), "-", "+", "COUNT", 1)
            moments += [_moment(id) for id, _ in oldest]
    return max(moments)


async def _read(ledger: Ledger, until: float) -> Journal:
    journal, stops, holds = Journal(), dict[str, Stop](), dict[str, Hold]()
    refusals: dict[str, str] = {}
    async for page in _pages(ledger, "history", until):
        for (id, (kind, _)), entry in page:
            if kind == b"call":
                extras = stops.pop(entry[0], None), holds.pop(entry[0], None), refusals.pop(entry[0], None)
                journal.calls.append(Call(_moment(id), *entry, *extras))  # type: ignore[call-arg]
            elif kind == b"step":
                facts = entry["run"], entry["index"], entry["started"], entry["seconds"], entry["calls"]
                journal.steps.append(Step(*facts, entry.get("clock")))
            elif kind == b"run":
                journal.runs[entry["id"]] = _run(entry)
            elif kind == b"fate":
                fate = Fate(entry.get("agent"), entry["tool"], entry["fate"], run_of(entry["id"]))
                journal.fates.append(fate)
            elif kind == b"stop":
                stops[entry["id"]] = Stop(*map(entry.get, Stop._fields))
            elif kind == b"hold":
                holds[entry["id"]] = Hold(entry["ended"], "; ".join(entry["limits"]))
            elif kind == b"refusal":
                refusals[entry["id"]] = entry["why"]
    async for page in _pages(ledger, "events", until):
        journal.events += (_event(entry) for _, entry in page)
    journal.explain_silent_timeouts()
    return journal


async def _pages(ledger: Ledger, stream: str, until: float) -> AsyncIterator["zip[Any]"]:
    """Entries as Redis gave them, each paired with its decoded JSON."""

    def ask(start: bytes) -> "asyncio.Task[Any]":
        end = max(0, int(until * 1000))
        return asyncio.create_task(ledger.command("XRANGE", key(stream), start, end, "COUNT", _PAGE))

    coming = ask(b"-")
    while page := await coming:
        coming = ask(b"(" + page[-1][0])
        await asyncio.sleep(1e-6)  # Lets the request leave, so that Redis works while we do.
        yield zip(page, from_json(b"[%s]" % b",".join([fields[1] for _, fields in page])), strict=True)


def _moment(id: bytes) -> float:
    return int(id.partition(b"-")[0]) / 1000


def _run(entry: dict[str, Any]) -> Run:
    same: dict[str, Any] = {
        name: entry.get(name) for name in ("agent", "tenant", "parent", "closed", "landed", "clock")
    }
    used = {"budget": entry["budget"], "step_count": entry["steps"], "tokens": entry["tokens"]}
    return Run(entry["id"], entry["started"], **same, **used)


def _open_run(record: RunRecord) -> Run:
    budget = {name: limit for name, limit in asdict(record.budget).items() if limit is not None}
    return _run(vars(record) | {"budget": budget, "clock": record.expiry and record.expiry.clock})


def _event(entry: dict[str, Any]) -> Event:
    expiry = entry["expiry"]
    return Event(
        kind=entry["kind"],
        at=entry["at"],
        run=entry["run"],
        agent=entry.get("agent"),
        clock=expiry.get("clock"),
        call=entry.get("id"),
        in_flight=list(expiry["in_flight"]),  # Lua encodes an empty list as {}.
    )
