"""Why a run got into trouble. Its clock does not say: a hang and a long task both end at the wall."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from reprieve_policies.analysis.history import Call, Run, Step
from reprieve_policies.analysis.stops import awaited
from reprieve_policies.quantities import format_duration

HANGING, THRASHING, STARVED, LONG = "hanging call", "thrashing step", "starved of workers", "long run"
CUT_SHORT, UNEXPLAINED, HELD = "call cut short", "unexplained timeout", "held by a limit"

REMEDIES = {
    HANGING: "No setting cures a hang: fix what it was waiting on. Until then, an idle limit on its tool "
    "ends the call early, so that the agent can go on without it.",
    CUT_SHORT: "It was still working when its limit stopped it, so raise that limit. A loop that spins or "
    "polls also looks like work: if its output showed no progress, fix the command instead.",
    UNEXPLAINED: "Release 0.1 ran it, and did not record whether it was stuck or slow. Read its "
    "output: if it was making progress, raise hard. Upgraded workers tell the two apart.",
    THRASHING: "No setting cures this: fix the prompt or the tool result that keeps the model retrying. step "
    "and calls_per_step only bound what each step costs, and a larger budget would buy more retries.",
    STARVED: "Add workers or slots for the category; `reprieve status` shows which are short.",
    HELD: "More workers will not help. Raise that limit if you can, or else the run's wall. A job holds its "
    "place under `concurrency` and `max_running` until it ends: `reprieve ps` lists them.",
    LONG: "No hang or loop explains it. Raise the budget, split the task into child runs, or carry on from "
    "the landing with start_run(resume=).",
}

# A fault explains a run only if it took this much of it. One early timeout does not explain an hour.
_TELLING_SHARE = 0.25
_BUSY_STEP, _CROWDED_STEP, _MANY_REPEATS = 3, 10, 5


@dataclass(frozen=True)
class Diagnosis:
    kind: str
    evidence: str


def diagnose(run: Run) -> Diagnosis | None:
    """None for a run without trouble. A child's trouble is its parent's too."""
    family = list(run.family())
    calls = [call for member in family for call in member.calls]
    steps = [step for member in family for step in member.steps]
    found = _stopped_calls(run, calls) or _overrun_steps(run, steps)
    if found or not run.clock:
        return found
    return _waited(run, calls) or _repeating(calls) or _long(run, calls)


def _covered(run: Run, spans: Iterable[tuple[float, float]]) -> float:
    """The seconds of the run within any span, so that parallel calls count once."""
    total, reached, stopped = 0.0, run.started, run.stopped
    for start, end in sorted(spans):
        total += max(0, min(end, stopped) - max(start, reached))
        reached = max(reached, end)
    return total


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
    if not kind or costs[kind] < _TELLING_SHARE * _length(run):
        return None
    worst, others = max(suspects[kind], key=lambda call: call.ran or 0), len(suspects[kind]) - 1
    who, lost = f"{worst.label} and {others} more" if others else worst.label, _out_of(costs[kind], run)
    if kind == CUT_SHORT and worst.stop:
        return Diagnosis(kind, f"{who} worked for {lost}, until stopped by the {worst.stop.limit} limit")
    if kind == UNEXPLAINED:
        return Diagnosis(kind, f"{who} ran for {lost}, and timed out")
    cause = f", waiting on {thing}" if (thing := awaited(worst)) else ""
    return Diagnosis(kind, f"{who} hung for {lost}{cause}")


def _overrun_steps(run: Run, steps: list[Step]) -> Diagnosis | None:
    def thrashed(step: Step) -> bool:
        if step.clock:
            # One slow call, or a slow model, reaches the deadline without any thrashing.
            return step.clock == "step_call_cap" or step.calls >= _BUSY_STEP
        return bool(run.clock) and step.calls >= _CROWDED_STEP and step.seconds > _length(run) / 2

    if not (overrun := [step for step in steps if thrashed(step)]):
        return None
    lost = _covered(run, ((step.started, step.started + step.seconds) for step in overrun))
    if lost < _TELLING_SHARE * _length(run) and len(overrun) < _TELLING_SHARE * len(steps):
        return None
    worst = max(overrun, key=lambda step: (step.calls, step.seconds))
    ending = f" and hit {worst.clock}" if worst.clock else ""
    others = f"; {len(overrun)} of {len(steps)} steps overran" if overrun[1:] else ""
    return Diagnosis(
        THRASHING,
        f"step {worst.number} made {worst.calls} calls in {format_duration(worst.seconds)}{ending}{others}",
    )


def _repeating(calls: list[Call]) -> Diagnosis | None:
    """Running the tests after each edit repeats half the calls, so a loop must repeat more than that."""
    counts = Counter(call.fingerprint for call in calls)
    repeats = len(calls) - len(counts)
    if repeats < _MANY_REPEATS or repeats <= len(calls) / 2:
        return None
    [(commonest, times)] = counts.most_common(1)
    label = next(call.label for call in calls if call.fingerprint == commonest)
    return Diagnosis(THRASHING, f"the same {label} call was made {times} times, out of {len(calls)} calls")


def _waited(run: Run, calls: list[Call]) -> Diagnosis | None:
    queued = _covered(run, ((call.submitted, call.left_queue) for call in calls))
    working = _covered(run, ((call.left_queue, call.ended) for call in calls))
    if run.clock != "run_wall_clock" or queued <= max(_length(run) / 2, working):
        return None
    held = _covered(run, ((call.submitted, call.let_through) for call in calls))
    starved = _covered(run, ((call.let_through, call.left_queue) for call in calls))
    if held >= starved and (hold := max(calls, key=lambda call: call.let_through - call.submitted).hold):
        return Diagnosis(HELD, f"calls waited their turn for {_out_of(held, run)}: {hold.limits}")
    worst = max(calls, key=lambda call: call.left_queue - call.let_through)
    return Diagnosis(STARVED, f"calls waited in the {worst.category} queue for {_out_of(starved, run)}")


def _long(run: Run, calls: list[Call]) -> Diagnosis:
    used = f"{run.step_count:,} steps, {len(calls):,} calls and {run.tokens:,} tokens"
    return Diagnosis(LONG, f"{used} in {format_duration(_length(run))}")
