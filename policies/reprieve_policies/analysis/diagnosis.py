"""Why a run got into trouble. Its clock does not say: a hang and a long task both end at the wall."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from reprieve_policies.analysis.history import Call, Run
from reprieve_policies.analysis.overruns import TELLING_SHARE, Cause, Overrun, covered, overruns, queue_delay
from reprieve_policies.analysis.stops import awaited
from reprieve_policies.quantities import counted, format_duration

HANGING, THRASHING, STARVED, LONG = "hanging call", "thrashing step", "starved of workers", "long run"
CUT_SHORT, UNEXPLAINED, HELD = "call cut short", "unexplained timeout", "held by a limit"
TIGHT, REFUSED = "step cut short", "calls refused"

REMEDIES = {
    HANGING: "No setting cures a hang: fix what it was waiting on. Until then, pass idle= in that call, so "
    "that it ends early and the agent can go on. Set idle for the whole tool only if it is suggested below.",
    CUT_SHORT: "It was still working when its limit stopped it, so raise that limit. A loop that spins or "
    "polls also looks like work: if its output showed no progress, fix the command instead.",
    UNEXPLAINED: "Release 0.1 ran it, and did not record whether it was stuck or slow. Read its "
    "output: if it was making progress, raise hard. Upgraded workers tell the two apart.",
    THRASHING: "No setting cures this: fix the prompt or the tool result that keeps the model retrying. step "
    "and calls_per_step only bound what each step costs, and a larger budget would buy more retries.",
    TIGHT: "Its calls were not retries, so raise the limit that refused them: calls_per_step for "
    "step_call_cap, or step for step_deadline.",
    REFUSED: "These calls never ran, so a larger budget will not help. Fix what the refusal names. "
    "Each call's error has it in full.",
    STARVED: "Start another worker for that category (`reprieve worker --category NAME`), or give its "
    "workers more slots. `reprieve status` shows what each category has.",
    HELD: "More workers will not help. Raise that limit if you can, or else allow for the wait in max_queue "
    "and the budget. A job counts against `concurrency` and `max_running` until it ends: `reprieve ps` "
    "lists them.",
    LONG: "No hang or loop explains it. Raise the budget, split the task into child runs, or carry on from "
    "the landing with start_run(resume=).",
}

_MANY_REPEATS, _MANY_FAILURES, _FAILING_SHARE = 4, 5, 0.75


@dataclass(frozen=True)
class Diagnosis:
    kind: str
    evidence: str


def diagnose(run: Run) -> Diagnosis | None:
    """None for a run without trouble. A child's trouble is its parent's too."""
    family = list(run.family())
    calls = [call for member in family for call in member.calls]
    found = (
        _stopped_calls(run, calls)
        or _refusals(family, calls)
        or _waited(run, calls)
        or _overrun_steps(run, family)
    )
    if found:
        return found
    if run.clock:
        return _repeating(calls) or _failing(calls) or _long(run, calls)
    return _queued(run, expired) if (expired := _expired_in_queue(calls)) else None


def _covered(run: Run, spans: Iterable[tuple[float, float]]) -> float:
    return covered(spans, run.started, run.stopped)


def _length(run: Run) -> float:
    return run.stopped - run.started


def _out_of(seconds: float, run: Run) -> str:
    return f"{format_duration(seconds)} of the run's {format_duration(_length(run))}"


def _hung(run: Run, calls: list[Call]) -> list[Call]:
    # Release 0.1 records no stops, so only the expiry saw that a job cancelled at closing was quiet.
    in_flight = run.expiry.in_flight if run.expiry else ()
    quiet = {call["id"] for call in in_flight if call.get("quiet_s", 0) > call["elapsed_s"] / 2}

    def was_quiet(call: Call) -> bool:
        return not call.stop and call.status == "cancelled" and call.promoted_by in ("soft", "step")

    return [call for call in calls if call.hung or (call.id in quiet and was_quiet(call))]


def _stopped_calls(run: Run, calls: list[Call]) -> Diagnosis | None:
    """Of the kinds of stopped call, the one that cost the run most."""
    suspects = {
        HANGING: _hung(run, calls),
        CUT_SHORT: [call for call in calls if call.cut_short],
        UNEXPLAINED: [call for call in calls if call.unexplained],
    }
    costs = {
        kind: _covered(run, ((call.left_queue, call.ended) for call in group))
        for kind, group in suspects.items()
        if group
    }
    kind = max(costs, key=costs.__getitem__, default=None)
    if not kind or costs[kind] < TELLING_SHARE * _length(run):
        return None
    worst, others = max(suspects[kind], key=lambda call: call.ran or 0), len(suspects[kind]) - 1
    who, lost = f"{worst.label} and {others} more" if others else worst.label, _out_of(costs[kind], run)
    if kind == CUT_SHORT and worst.stop:
        return Diagnosis(kind, f"{who} worked for {lost}, until stopped by the {worst.stop.limit} limit")
    if kind == UNEXPLAINED:
        return Diagnosis(kind, f"{who} ran for {lost}, and timed out")
    cause = f", waiting on {thing}" if (thing := awaited(worst)) else ""
    return Diagnosis(kind, f"{who} hung for {lost}{cause}")


def _refusals(family: list[Run], calls: list[Call]) -> Diagnosis | None:
    """Those of a budget or a landing are the effect of some other trouble."""
    asked = [
        call
        for run in family
        for call in run.calls
        if call.status != "refused"
        or (call.submitted < (run.landed or math.inf) and (call.clock or "breaker:").startswith("breaker:"))
    ]
    refused = [call for call in asked if call.status == "refused"]
    if len(refused) <= len(asked) / 2:
        return None
    [(tool, _)] = Counter(call.tool for call in refused).most_common(1)
    [(why, _)] = Counter(call.refusal or call.clock for call in refused if call.tool == tool).most_common(1)
    share = (
        f"{len(refused):,} of {counted(len(calls), 'call')} {'was' if len(refused) == 1 else 'were'} refused"
    )
    return Diagnosis(REFUSED, f"{share}: {why}" if why else f"{share}, such as {tool}")


def _overrun_steps(run: Run, family: list[Run]) -> Diagnosis | None:
    """Of the causes of overruns, the one that cost the run most."""
    by_cause: dict[Cause, list[Overrun]] = defaultdict(list)
    for overrun in (each for member in family for each in overruns(member)):
        by_cause[overrun.cause].append(overrun)
    if not by_cause:
        return None
    steps = sum(len(member.steps) for member in family)

    def share(alike: list[Overrun]) -> float:
        lost = _covered(run, ((each.step.started, each.step.started + each.step.seconds) for each in alike))
        return max(len(alike) / steps, lost / (_length(run) or math.inf))

    if share(alike := max(by_cause.values(), key=share)) < TELLING_SHARE:
        return None
    worst = max(alike, key=lambda each: (len(each.calls), each.step.seconds))
    if worst.cause == "queue":
        return _queued(run, [call for each in alike for call in each.calls])
    step = worst.step
    tried = f"step {step.number} tried {counted(len(worst.calls), 'call')} in {format_duration(step.seconds)}"
    ending = f" and hit {step.clock}" if step.clock else ""
    others = f"; {len(alike):,} of {steps:,} steps overran" if alike[1:] else ""
    return Diagnosis(THRASHING if worst.cause == "retries" else TIGHT, f"{tried}{ending}{others}")


def _repeating(calls: list[Call]) -> Diagnosis | None:
    """Running the tests after each edit repeats half the calls, so a loop must repeat more than that."""
    counts = Counter(call.fingerprint for call in calls)
    repeats = len(calls) - len(counts)
    if repeats < _MANY_REPEATS or repeats <= len(calls) / 2:
        return None
    [(commonest, times)] = counts.most_common(1)
    label = next(call.label for call in calls if call.fingerprint == commonest)
    return Diagnosis(THRASHING, f"the same {label} call was made {times} times, out of {len(calls)} calls")


def _failing(calls: list[Call]) -> Diagnosis | None:
    """Tests that fail after each edit are half the calls, or more, so guessing must fail nearly always."""
    failed = [call.label for call in calls if call.status == "failed"]
    if len(failed) < _MANY_FAILURES or len(failed) <= _FAILING_SHARE * len(calls):
        return None
    [(label, _)] = Counter(failed).most_common(1)
    return Diagnosis(THRASHING, f"{len(failed):,} of {len(calls):,} calls failed, most often {label}")


def _expired_in_queue(calls: list[Call]) -> list[Call]:
    return [call for call in calls if call.clock and call.clock.startswith("queue:")]


def _waited(run: Run, calls: list[Call]) -> Diagnosis | None:
    expired = _expired_in_queue(calls)
    if expired and len(expired) >= TELLING_SHARE * len(calls):
        return _queued(run, expired)
    if run.clock != "run_wall_clock":
        return None
    half = _length(run) / 2
    # The delay leaves out the work of calls that never started, so those are counted too.
    stranded = sum(call.started is None and call.ended - call.submitted > half for call in calls)
    if stranded > TELLING_SHARE * len(calls) or queue_delay(calls, run.started, run.stopped) > half:
        return _queued(run, calls)
    return None


def _queued(run: Run, calls: list[Call]) -> Diagnosis:
    """Whether these calls waited for a limit or for a worker."""
    expired = len(_expired_in_queue(calls))
    ending = f", and {expired:,} timed out before starting" if expired else ""
    held = _covered(run, ((call.submitted, call.let_through) for call in calls))
    starved = _covered(run, ((call.let_through, call.left_queue) for call in calls))
    if held >= starved and (hold := max(calls, key=lambda call: call.let_through - call.submitted).hold):
        return Diagnosis(HELD, f"calls waited their turn for {_out_of(held, run)}{ending}: {hold.limits}")
    waits: dict[str, float] = defaultdict(float)
    for call in calls:
        waits[call.category] += call.left_queue - call.let_through
    category = max(waits, key=waits.__getitem__)
    return Diagnosis(STARVED, f"calls waited in the {category} queue for {_out_of(starved, run)}{ending}")


def _long(run: Run, calls: list[Call]) -> Diagnosis:
    used = (
        f"{counted(run.step_count, 'step')}, {counted(len(calls), 'call')} and {counted(run.tokens, 'token')}"
    )
    setbacks = Counter(call.status for call in calls if call.status in ("failed", "refused", "lost"))
    among = ", ".join(f"{count:,} {status}" for status, count in setbacks.most_common())
    return Diagnosis(LONG, f"{used} in {format_duration(_length(run))}{f'; calls: {among}' * bool(among)}")
