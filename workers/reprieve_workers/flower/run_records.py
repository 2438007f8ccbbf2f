"""Reads runs and their calls for Flower's pages. Looking keeps no run from being abandoned."""

from dataclasses import dataclass

from reprieve_scheduler.encoding import parse
from reprieve_scheduler.ledger.keys import key
from reprieve_scheduler.ledger.messages import RunState
from reprieve_scheduler.ledger.records import CallRecord, PromotedBy, RunRecord, Status, View
from reprieve_scheduler.ledger.store import Ledger
from reprieve_workers.flower.overview import promptly

# Redis before 7.2 copies each value that a scan passes over, and results lie beside the records.
_FIELDS_AT_ONCE = 250
_RUNS_AT_ONCE = 500
_CHILDREN_SHOWN = 5


@dataclass(frozen=True, slots=True)
class RunEntry:
    """Enough of a run's record to sort and filter by. Scripts work out the rest for one page only."""

    id: str
    started: float
    agent: str | None = None
    tenant: str | None = None
    name: str | None = None
    closed: float | None = None


@dataclass(slots=True)
class CallEntry:
    """Enough of a call's record to sort and filter by. Only a page's worth are parsed whole."""

    id: str
    order: int
    status: Status
    promoted_by: PromotedBy | None = None
    stored: bytes = b""


@dataclass(frozen=True, slots=True)
class Story:
    state: RunState
    head: RunRecord
    """The first of its family, which records their home."""
    workers: list[str]
    """Those that have the home's disk."""
    children: int
    newest_children: list[RunState]
    calls: list[CallEntry]


async def find_run(ledger: Ledger, id: str) -> RunState | None:
    # Any other text could spell the name of another key.
    found = await promptly(ledger.read_runs([id])) if id.isalnum() else []
    return found[0] if found else None


async def list_runs(ledger: Ledger, parent: str | None = None) -> list[RunEntry]:
    """Newest first: a run's children, or else the open runs and those that closed last."""
    if parent:
        ids = await promptly(ledger.scan("SSCAN", key("children", parent)))
    else:
        # In this order, a run that closes meanwhile is not missed.
        ids = await promptly(ledger.scan("ZSCAN", key("runs")))
        ids |= await ledger.scan("ZSCAN", key("closed_runs"))
    names, runs = [key("run", id) for id in ids], list[RunEntry]()
    for start in range(0, len(names), _RUNS_AT_ONCE):
        records = await ledger.command("MGET", *names[start : start + _RUNS_AT_ONCE])
        runs += (parse(RunEntry, record) for record in records if record)
    return sorted(runs, key=lambda run: -run.started)


async def read_story(ledger: Ledger, id: str) -> Story | None:
    if not (state := await find_run(ledger, id)):
        return None
    head = state.run
    while head.parent and (above := await find_run(ledger, head.parent)):
        head = above.run
    fleet = await ledger.read_fleet([])
    workers = sorted(worker.name for worker in fleet.workers if head.disk in (worker.has or ()))
    children = await list_runs(ledger, id)
    newest = await ledger.read_runs([child.id for child in children[:_CHILDREN_SHOWN]])
    return Story(state, head, workers, len(children), newest, await _calls_in_order(ledger, id))


async def views_of(ledger: Ledger, calls: list[CallEntry], now: float) -> list[View]:
    """Without their results."""
    ids = [call.id for call in calls if call.status in ("queued", "running")]
    unfinished = {view.call.id: view for view in (await ledger.read_unfinished(ids)).calls}
    return [unfinished.get(call.id) or View(now=now, call=parse(CallRecord, call.stored)) for call in calls]


async def _calls_in_order(ledger: Ledger, run: str) -> list[CallEntry]:
    """A list of them all would add to each call's cost, so they are picked out of the run's store."""
    fields = await ledger.scan("HSCAN", key("store", run), like=f"*-{run}", at_once=_FIELDS_AT_ONCE)
    calls = []
    for name, stored in fields.items():
        if ":" not in name:
            calls.append(parse(CallEntry, stored))
            calls[-1].stored = stored
    return sorted(calls, key=lambda call: call.order)
