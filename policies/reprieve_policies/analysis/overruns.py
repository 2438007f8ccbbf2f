"""Why a step overran: its calls were queued, its model kept retrying, or its limit was too low."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal

from reprieve_policies.analysis.history import Call, Run, Step

# A fault explains a run or a step only if it took this much of it. One timeout does not explain an hour.
TELLING_SHARE = 0.25
_BUSY_STEP, _CROWDED_STEP = 3, 10

Cause = Literal["queue", "retries", "limit"]


@dataclass(frozen=True)
class Overrun:
    step: Step
    calls: list[Call]
    """Refused ones included."""
    cause: Cause
    lacked: dict[str, float] = field(default_factory=dict)
    """If a limit was the cause: the `step` or `calls_per_step` that its calls would have taken."""


def covered(spans: Iterable[tuple[float, float]], since: float, until: float) -> float:
    """The seconds within any span, so that parallel calls count once."""
    total, reached = 0.0, since
    for start, end in sorted(spans):
        total += max(0, min(end, until) - max(start, reached))
        reached = max(reached, end)
    return total


def queue_delay(calls: Iterable[Call], since: float, until: float) -> float:
    """How much less of that time would have gone on calls, had each started at once."""
    awaited = [call for call in calls if call.promoted_by != "request" or call.started is None]
    real = ((call.submitted, call.ended) for call in awaited)
    unqueued = ((call.submitted, call.submitted + call.ended - call.left_queue) for call in awaited)
    return covered(real, since, until) - covered(unqueued, since, until)


def overruns(run: Run) -> list[Overrun]:
    """Of its own steps. One slow call, or a slow model, may pass the deadline and lose nothing by it."""

    def ate_the_run(step: Step) -> bool:
        return step.calls >= _CROWDED_STEP and step.seconds > (run.stopped - run.started) / 2

    if not (suspects := [step for step in run.steps if step.clock or (run.clock and ate_the_run(step))]):
        return []
    calls = defaultdict(list)
    for call in run.calls:
        calls[call.step].append(call)
    return [found for step in suspects if (found := _explain(step, calls[step.number]))]


def _explain(step: Step, calls: list[Call]) -> Overrun | None:
    delay = queue_delay(calls, step.started, step.started + step.seconds)
    if step.clock == "step_deadline" and delay >= TELLING_SHARE * step.seconds:
        return Overrun(step, calls, "queue")
    if _are_retries(calls):
        return Overrun(step, calls, "retries")
    lacked: dict[str, float] = {}
    if any(call.clock == "step_call_cap" for call in calls):
        lacked["calls_per_step"] = len(calls)
    if late := [call.submitted for call in calls if call.clock == "step_deadline"]:
        # The refused calls would have taken about as long as the others did.
        lacked["step"] = (max(late) - step.started) * (len(calls) / step.calls if step.calls else 1)
    return Overrun(step, calls, "limit", lacked) if lacked else None


def _are_retries(calls: Sequence[Call]) -> bool:
    """Most of them repeat another, or failed."""
    repeats = len(calls) - len({call.fingerprint for call in calls})
    if len(calls) >= _BUSY_STEP and repeats > len(calls) / 2:
        return True
    tried = [call for call in calls if not (call.clock or "").startswith("step_")]
    failures = sum(call.status in ("failed", "refused") for call in tried)
    return failures >= _BUSY_STEP and failures > len(tried) / 2
