"""Why a run got into trouble. Its clock does not say: a hang and a long task both end at the wall."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from reprieve_policies.analysis.history import Call, Run, Step
from reprieve_policies.quantities import format_duration

HANGING, THRASHING, STARVED, LONG = "hanging call", "thrashing step", "starved of workers", "long run"

REMEDIES = {
    HANGING: "Fix the dependency, and give its tool an idle or hard limit so that the agent hears of a hang "
    "early. A larger budget would only be spent waiting.",
    THRASHING: "Fix the prompt or the tool result that keeps the model retrying, and bound each step with "
    "step and calls_per_step. A larger budget would only buy more retries.",
    STARVED: "Add workers or slots for the category; `reprieve status` shows which are short. "
    "That will not help calls that waited under `rate`, `concurrency` or `max_running`.",
    LONG: "Nothing was stuck. Raise the budget that ran out, split the task into child runs, or carry on "
    "from the landing with start_run(resume=).",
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
    found = _hanging(run, calls) or _overrun_steps(run, steps)
    if found or not run.clock:
        return found
    return _starved(run, calls) or _repeating(calls) or _long(run, calls)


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


def _hanging(run: Run, calls: list[Call]) -> Diagnosis | None:
    # A run that is closed without landing cancels its jobs, so only its expiry saw that they were quiet.
    in_flight = run.expiry.in_flight if run.expiry else ()
    quiet = {call["id"] for call in in_flight if call.get("quiet_s", 0) > call["elapsed_s"] / 2}
    hung = [
        call
        for call in calls
        if call.hung
        or (call.id in quiet and call.status == "cancelled" and call.promoted_by in ("soft", "step"))
    ]
    if not hung:
        return None
    lost = _covered(run, ((call.left_queue, call.ended) for call in hung))
    if lost < _TELLING_SHARE * _length(run):
        return None
    worst = max(hung, key=lambda call: call.ran or 0)
    others = f" and {len(hung) - 1} more" if hung[1:] else ""
    return Diagnosis(HANGING, f"{worst.label}{others} hung for {_out_of(lost, run)}")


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


def _starved(run: Run, calls: list[Call]) -> Diagnosis | None:
    queued = _covered(run, ((call.submitted, call.left_queue) for call in calls))
    working = _covered(run, ((call.left_queue, call.ended) for call in calls))
    if run.clock != "run_wall_clock" or queued <= max(_length(run) / 2, working):
        return None
    worst = max(calls, key=lambda call: call.left_queue - call.submitted)
    return Diagnosis(STARVED, f"calls waited in the {worst.category} queue for {_out_of(queued, run)}")


def _long(run: Run, calls: list[Call]) -> Diagnosis:
    used = f"{run.step_count:,} steps, {len(calls):,} calls and {run.tokens:,} tokens"
    return Diagnosis(LONG, f"{used} in {format_duration(_length(run))}")
