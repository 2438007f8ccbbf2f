"""What became of a call."""

from dataclasses import dataclass

from pydantic import computed_field
from pydantic_core import from_json

from reprieve_policies.activity.waits import WaitingOn
from reprieve_policies.limits.resources import Usage
from reprieve_scheduler.ledger.messages import RunState
from reprieve_scheduler.ledger.records import CallRecord, ExpiryRecord, StoredResult, View
from reprieve_scheduler.results import phrasing
from reprieve_scheduler.results.facts import (
    Activity,
    CallFacts,
    Expiry,
    InFlight,
    JsonText,
    Limits,
    RunInfo,
    published,
)

_QUIET_AFTER = 1.5


def _seconds(value: float | None) -> float | None:
    return None if value is None else round(max(0, value), 4)


@published
@dataclass(frozen=True, slots=True, kw_only=True)
class Outcome(CallFacts):
    """A call as it stood when it was read. `str(outcome)` is what a model should read."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def text(self) -> str:
        """What a model should read: the output, with a notice of anything but a plain success."""
        return phrasing.describe(self)

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True, slots=True)
class Output:
    """Part of a call's output, from `run.output` or `run.send`."""

    text: str
    """What was read. It says where something is missing, and why."""
    cursor: int
    """Pass this to the next read."""
    omitted: int
    """Characters after the old cursor that are no longer kept, or are out of reach."""
    done: bool
    """The call has ended and this is the last of its output."""


class Expired(Exception):
    """The run's time, steps or tokens are spent, as its `expiry` says. Call `run.land()`.

    It is not a ReprieveError, so a handler for those lets it pass.
    """

    def __init__(self, expiry: Expiry) -> None:
        super().__init__(expiry)
        self.expiry = expiry

    def __str__(self) -> str:
        return f"the run's budget is spent: {self.expiry.clock}"


def expiry_from(record: ExpiryRecord) -> Expiry:
    in_flight = [
        InFlight(call.id, call.tool, call.key, round(call.elapsed_s, 4), call.usual_s, _seconds(call.quiet_s))
        for call in record.in_flight
    ]
    scopes = ("run", "step", "call", "steps", "tokens")
    remaining = {scope: _seconds(record.remaining.get(scope)) for scope in scopes}
    return Expiry(record.clock, remaining, record.step, record.tool, in_flight)


def run_info(state: RunState) -> RunInfo:
    run = state.run
    return RunInfo(
        id=run.id,
        state="closed" if run.closed else "landed" if run.landed else "open",
        agent=run.agent,
        tenant=run.tenant,
        name=run.name,
        workspace=run.workspace,
        parent=run.parent,
        priority=run.priority or "normal",
        steps=run.steps,
        tokens=run.tokens,
        calls=run.calls,
        unfinished=state.unfinished,
        elapsed_s=round((run.closed or state.now) - run.started, 3),
        budget=run.budget,
        remaining=state.remaining,
        expiry=expiry_from(run.expiry) if run.expiry else None,
        owned=state.owned,
    )


def _waiting_on(call: CallRecord) -> WaitingOn | None:
    """A wait that was seen before the latest input or Ctrl-C is over, though its worker has yet to say so."""
    seen = call.waiting
    if not seen or call.status != "running" or seen.inputs < (call.inputs or 0) + (call.interrupts or 0):
        return None
    return WaitingOn(seen.kind, seen.process, seen.detail)


def _activity(view: View, ran: float) -> Activity | None:
    if view.quiet is None:
        return None
    if view.unreachable:
        return "unreachable"
    # A call that has done nothing at all is not working, however young it is.
    return (
        "working" if view.quiet < min(_QUIET_AFTER, ran - 0.001) and not _waiting_on(view.call) else "quiet"
    )


def outcome_from(view: View, parsed: bool = True) -> Outcome:
    """Unless `parsed`, a value that is stored as text stays a JsonText."""
    call, result, quiet = view.call, view.result or StoredResult(), view.quiet
    if view.result_apart:
        result = StoredResult(
            output=f"[Its result is left out of this list: job_output id={call.id} has it.]"
        )
    until = call.finished or view.now
    ran = call.ran if call.ran is not None or call.started is None else until - call.started
    waiting_on = None if view.unreachable else _waiting_on(call)
    last_seen = call.where if call.status in ("running", "cancelled", "timed_out") else None
    where = call.waiting.where if call.waiting and waiting_on else last_seen
    return Outcome(
        id=call.id,
        call_id=call.call_id,
        run=call.run,
        tool=call.tool,
        category=call.category,
        worker=call.worker,
        status=call.status,
        promoted=call.promoted_by is not None,
        promoted_by=call.promoted_by,
        output=result.output,
        omitted=result.omitted,
        value=(from_json if parsed else JsonText)(result.value_json) if result.value_json else result.value,
        exit_code=call.exit_code,
        error=call.error,
        limits=Limits(round(call.soft, 4), _seconds(call.hard), call.reason, bool(call.default_hard)),
        expiry=expiry_from(call.expiry) if call.expiry else None,
        queued_s=round((call.started or until) - call.submitted, 4),
        ran_s=_seconds(ran),
        usage=None if call.cpu is None else Usage(call.cpu, call.peak_memory or 0),
        label=call.label or "",
        attachments=result.attachments or [],
        usual_s=call.usual,
        quiet_s=_seconds(quiet),
        activity=_activity(view, ran or 0),
        waiting_on=waiting_on,
        where=where.frame if where else None,
        in_test=where.test if where else None,
        outlier=bool(ran and call.outlier_after and ran > call.outlier_after),
        same_as=call.same_as,
        left_running=call.left_running,
        retry_after_s=_seconds(call.retry_after),
        workers=view.workers,
        queued_because=view.queued_because,
        held_by_jobs=view.held_by_jobs,
        shell_changes=view.shell_changes,
        printed=bool(call.printed),
        log_cut=result.log.cut if result.log else None,
        result_left_out=bool(view.result_apart),
    )
