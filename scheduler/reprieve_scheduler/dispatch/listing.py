"""Every unfinished call and every open run. Looking keeps no run from being abandoned.

A client passes its `scope`, and gets only that tenant's, or with "", only those that have no tenant.
"""

from dataclasses import dataclass

from reprieve_policies.activity.waits import WaitingOn
from reprieve_scheduler.ledger.keys import key
from reprieve_scheduler.ledger.messages import Owner
from reprieve_scheduler.ledger.records import CallRecord, Status, View
from reprieve_scheduler.ledger.store import Ledger
from reprieve_scheduler.results.facts import Limits, RunInfo
from reprieve_scheduler.results.job_state import activity
from reprieve_scheduler.results.outcome import outcome_from, run_info


@dataclass(frozen=True, slots=True, kw_only=True)
class UnfinishedCall:
    id: str
    run: str
    agent: str | None
    tenant: str | None
    tool: str
    label: str
    """The start of its arguments, or its key until it starts."""
    status: Status
    promoted: bool
    age_s: float
    """Since it was submitted, which is when its soft limit counts from."""
    waiting_on: WaitingOn | None
    where: str | None
    worker: str | None
    category: str
    key: str | None
    """Its latency key, such as "cargo test"."""
    limits: Limits
    ran_s: float | None
    """Since it started, which is when its hard limit counts from."""
    doing: str
    """In words, such as "working", "stopping" or "waiting for a slot". It may name what it waits on."""


async def unfinished_ids(ledger: Ledger) -> dict[str, Status]:
    """Each with the status that it had a moment ago."""
    # Each queued call is in `due`, and each running one is held by a worker, so idle runs cost nothing.
    # A call may move either way between the two while they are read, so `due` is read before and after.
    ids: dict[str, Status] = dict.fromkeys(await ledger.scan("ZSCAN", key("due")), "queued")
    for workers in ("workers", "retiring"):
        for name in await ledger.command("HKEYS", key(workers)):
            tokens = await ledger.scan("HSCAN", key("held", name.decode()))
            ids |= {token.partition("/")[0]: "running" for token in tokens}
    ids |= dict.fromkeys(await ledger.scan("ZSCAN", key("due")), "queued")
    return ids


async def unfinished_calls(
    ledger: Ledger, scope: str | None = None, *, with_waits: bool = True
) -> list[UnfinishedCall]:
    """Oldest first. It includes those that are still stopping after their runs have closed."""
    found = await ledger.read_unfinished(list(await unfinished_ids(ledger)))
    found.calls.sort(key=lambda view: (view.call.submitted, view.call.order))
    calls = (_unfinished_call(view, found.owners[view.call.run], with_waits) for view in found.calls)
    return [call for call in calls if scope in (None, call.tenant or "")]


async def open_runs(ledger: Ledger, scope: str | None = None) -> list[RunInfo]:
    """Oldest first."""
    states = await ledger.read_runs(list(await ledger.scan("ZSCAN", key("runs"))))
    runs = map(run_info, sorted(states, key=lambda state: state.run.started))
    return [run for run in runs if run.state != "closed" and scope in (None, run.tenant or "")]


def label_for_others(call: CallRecord) -> str:
    """Its arguments may hold a secret that only workers know, and a worker masks them when it starts it."""
    return (call.label if call.started else call.key) or ""


def _unfinished_call(view: View, owner: Owner, with_wait: bool) -> UnfinishedCall:
    call, outcome = view.call, outcome_from(view)
    return UnfinishedCall(
        id=call.id,
        run=call.run,
        agent=owner.agent,
        tenant=owner.tenant,
        tool=call.tool,
        label=label_for_others(call),
        status=call.status,
        promoted=outcome.promoted,
        age_s=round(view.now - call.submitted, 3),
        waiting_on=outcome.waiting_on,
        where=outcome.where,
        worker=call.worker,
        category=call.category,
        key=call.key,
        limits=outcome.limits,
        ran_s=outcome.ran_s,
        doing="stopping" if call.stop else activity(outcome, with_wait=with_wait),
    )
