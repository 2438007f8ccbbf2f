"""Limits and budgets that would have fitted the calls and runs on record."""

import math
from collections.abc import Iterable, Mapping, Sequence
from statistics import median
from typing import Any

from reprieve_policies.activity.waits import LOOPS
from reprieve_policies.analysis.diagnosis import LONG, Diagnosis
from reprieve_policies.analysis.history import Call, Run
from reprieve_policies.limits.baseline import MIN_SAMPLES, percentile
from reprieve_policies.limits.categories import Category

_HEADROOM = 2
# With few healthy calls to go by, an idle limit is no shorter than this, or than half the longest hang.
_CAUTIOUS_IDLE = 60
# A model's pause or a busy machine can stretch any step to this many seconds.
_SHORTEST_STEP = 10
_BUDGET_OF = {"run_wall_clock": "wall", "run_step_cap": "steps", "run_token_cap": "tokens"}


def healthy_durations(calls: Iterable[Call]) -> list[float]:
    """Sorted. A failing test suite counts; an instant failure and a background server do not."""
    return sorted(
        call.ran
        for call in calls
        if call.ran is not None
        and call.promoted_by != "request"
        and (call.status == "succeeded" or (call.status == "failed" and call.ran >= 1))
    )


def suggest_limits(
    calls: Sequence[Call], category: Category, *, watched: bool, kills: bool
) -> dict[str, int]:
    """For one tool. `watched` says that it is promoted by activity, and `kills` that its soft limit kills."""
    durations, limits = healthy_durations(calls), {}
    # A stated soft limit turns promotion by activity off. At p95, one that kills would kill healthy calls.
    if len(durations) >= MIN_SAMPLES and not (watched or kills):
        limits["soft"] = math.ceil(min(max(percentile(durations, 0.95), category.soft_floor), category.soft))
    if not kills and (idle := _idle_limit(calls, max([category.soft_floor, *durations[-1:]]))):
        limits["idle"] = idle
    return limits | _raised_limits(calls, kills)


def _idle_limit(calls: Sequence[Call], slowest: float) -> int | None:
    """One that is beyond any healthy call, and would still have ended a hang sooner."""
    stops = [call.stop for call in calls if call.stop]
    # Servers, background jobs and prompts are quiet by nature, and it would end those too.
    if any(call.promoted_by == "request" for call in calls) or any(
        stop.state == "waiting" and stop.kind in ("listening", "input") for stop in stops
    ):
        return None
    silences = [
        (call.stop.idle if call.stop else call.ran) or 0
        for call in calls
        if call.hung and not (call.clock or "").startswith("idle:")
    ]
    longest = max(silences, default=0)
    idle = max(_HEADROOM * math.ceil(slowest), min(_CAUTIOUS_IDLE, math.ceil(longest / 2)))
    return idle if idle < longest else None


def _raised_limits(calls: Sequence[Call], kills: bool) -> dict[str, int]:
    """Twice the longest that a working call was given. No setting outranks a limit that the call set."""
    limits: dict[str, int] = {}
    for call in calls:
        if call.stop and call.stop.kind in LOOPS:
            continue  # More time may only prolong it.
        if call.stop and call.stop.limit and call.cut_short and not call.stop.by_caller:
            name = call.stop.limit
            given = {"hard": call.hard, "soft": call.soft, "idle": call.stop.idle}[name]
            wanted = math.ceil(_HEADROOM * (given or 0))
            # A soft limit that kills and the hard limit both end a call, so each must allow it the time.
            needs_hard = name == "soft" and wanted > (call.hard or math.inf)
            for each in [name, *["hard"] * needs_hard, *["soft"] * (kills and name == "hard")]:
                limits[each] = max(limits.get(each, 0), wanted)
    if "hard" in limits:
        # It replaces the limit that each key has learned, so it is no less than they have needed.
        slowest = max(healthy_durations(calls), default=0)
        limits["hard"] = max(limits["hard"], math.ceil(_HEADROOM * slowest))
    return limits


def suggest_budget(runs: Sequence[Run], diagnoses: Mapping[str, Diagnosis]) -> dict[str, Any]:
    """For one agent: its latest budget, fitted to its normal steps and runs, with room for its long runs."""
    # A run without limits must not make the suggestion drop those that the others have.
    latest = max(runs, key=lambda run: (bool(run.budget.keys() - {"reserve"}), run.started)).budget
    long = [run for run in runs if run.id in diagnoses and diagnoses[run.id].kind == LONG]
    untroubled = [run for run in runs if run.id not in diagnoses]
    normal = [step for run in (*untroubled, *long) for step in run.steps if not step.clock]
    successful = [run.step_count for run in untroubled if run.closed and not (run.clock or run.landed)]
    usual = {
        "steps": median(successful) if successful else 0,
        "step": max((step.seconds for step in normal), default=0),
        "calls_per_step": max((step.calls for step in normal), default=0),
    }
    fitted: dict[str, Any] = {
        name: math.ceil(_HEADROOM * value) for name, value in usual.items() if value > 0
    }
    if "step" in fitted:
        fitted["step"] = max(fitted["step"], min(_SHORTEST_STEP, latest.get("step", _SHORTEST_STEP)))
    for run in long:
        for name, used in _spent(run).items():
            if name in latest or name in fitted:
                fitted[name] = max(fitted.get(name, 0), latest.get(name, 0), math.ceil(_HEADROOM * used))
    return latest | fitted if fitted else {}


def _spent(run: Run) -> dict[str, float]:
    """The budget that its work took, reserve included. More of one alone would only let the next run out."""
    share = 1 - run.budget.get("reserve", 0)
    spent = {
        "wall": (run.stopped - run.started) / share,
        "steps": run.step_count,
        "tokens": run.tokens / share,
    }
    if (name := _BUDGET_OF.get(run.clock or "")) and name in run.budget:
        spent[name] = run.budget[name]
    return spent
