"""A run's budget and calls, in the words and proportions that its page shows."""

from dataclasses import dataclass

from reprieve_policies.activity.waits import WaitingOn
from reprieve_policies.quantities import format_duration
from reprieve_scheduler.dispatch.listing import label_for_others
from reprieve_scheduler.ledger.messages import RunState
from reprieve_scheduler.ledger.records import CallRecord, View
from reprieve_scheduler.masking import Masker
from reprieve_scheduler.results import job_state
from reprieve_scheduler.results.outcome import Outcome, outcome_from
from reprieve_workers.flower.overview import masked_label, waits_on

_LONGEST_ERROR = 300
_PROMOTIONS = {
    "soft": "became a job after {}",
    "step": "became a job at its step's deadline, after {}",
    "request": "a job by request",
}
_ACTORS = {
    "agent": "its agent",
    "celery": "a Celery command",
    "run_close": "its run's closing",
    "run_landing": "its run's landing",
}


@dataclass(frozen=True, slots=True)
class Spending:
    name: str
    used: str
    limit: str | None = None
    left: str | None = None
    """The reserve aside."""


@dataclass(frozen=True, slots=True)
class Line:
    call: CallRecord
    outcome: Outcome
    command: str
    notes: list[str]
    bar: tuple[float, float, float]
    """Percentages of the timeline: before it was submitted, while it was queued, and while it ran."""


def spending(state: RunState) -> list[Spending]:
    run, left = state.run, state.remaining
    until = run.closed or state.now
    time = Spending("Time", format_duration(until - run.started))
    if run.wall_at and run.deadline:
        wall, rest = run.wall_at - run.started, max(0, run.deadline - until)
        time = Spending("Time", time.used, format_duration(wall), format_duration(rest))
    counts = [
        Spending(name, *(f"{count:,}" for count in ([used] if cap is None else [used, cap, unspent or 0])))
        for name, used, cap, unspent in (
            ("Steps", run.steps, run.step_cap, left.steps),
            ("Tokens", run.tokens, run.token_cap, left.tokens),
        )
    ]
    return [time, *counts]


def span(views: list[View]) -> tuple[float, float]:
    """From the first submission to the last ending, or to the present."""
    return min(view.call.submitted for view in views), max(view.call.finished or view.now for view in views)


def lines(views: list[View], show_commands: bool, masker: Masker) -> list[Line]:
    start, end = span(views) if views else (0, 0)
    scale = 100 / max(end - start, 1e-3)
    found = []
    for view in views:
        call, outcome = view.call, outcome_from(view)
        command = masked_label(label_for_others(call), masker) if show_commands else call.key or ""
        bar = (call.submitted - start) * scale, outcome.queued_s * scale, (outcome.ran_s or 0) * scale
        found.append(Line(call, outcome, command, _notes(call, outcome, show_commands), bar))
    return found


def how_long(limit: str | None, seconds: float) -> str:
    """Follows a clock's name. `limit` is the one of the call's own limits that the clock stands for."""
    duration = format_duration(seconds)
    return f"at its {limit} limit of {duration}" if limit else f"after {duration}"


def _notes(call: CallRecord, outcome: Outcome, show_commands: bool) -> list[str]:
    """An error, a wait's detail and a place in the code all come from its arguments, output or files."""
    notes = [_ending(call, outcome) if outcome.done else _doing(call, outcome)]
    is_explained = call.limit or call.status == "cancelled" or call.error == notes[0]
    if call.error and show_commands and not is_explained:
        notes.append(call.error[:_LONGEST_ERROR] + "…" * (len(call.error) > _LONGEST_ERROR))
    if outcome.waiting_on:
        notes.append(waits_on(outcome.waiting_on, show_commands))
    elif last := call.waited:
        notes.append(f"last seen: {waits_on(WaitingOn(last.kind, last.process, last.detail), show_commands)}")
    if outcome.where and show_commands:
        notes.append(f"at {job_state.where(outcome)}")
    if call.promoted_by and call.promoted_at:
        notes.append(_PROMOTIONS[call.promoted_by].format(format_duration(call.promoted_at - call.submitted)))
    if call.retries:
        notes.append("tried again after its worker was lost")
    return list(filter(None, notes))


def _doing(call: CallRecord, outcome: Outcome) -> str:
    return "stopping" if call.stop else job_state.activity(outcome, with_wait=False)


def _ending(call: CallRecord, outcome: Outcome) -> str:
    if call.expiry and call.status == "timed_out":
        seconds = getattr(call, call.limit) if call.limit else outcome.ran_s or outcome.queued_s
        return f"{call.expiry.clock}, {how_long(call.limit, seconds)}"
    if call.expiry:
        return call.expiry.clock
    if call.status == "cancelled" and call.cancelled_by:
        return f"by {_ACTORS.get(call.cancelled_by, call.cancelled_by)}"
    return f"exit code {call.exit_code}" if call.exit_code else ""
