"""Limits and budgets that would have fitted the calls and runs on record."""

import math
from collections.abc import Iterable, Mapping, Sequence
from statistics import median
from typing import Any

from reprieve_policies.analysis.diagnosis import LONG, Diagnosis
from reprieve_policies.analysis.history import Call, Run
from reprieve_policies.limits.baseline import MIN_SAMPLES, percentile
from reprieve_policies.limits.categories import Category

_HEADROOM = 2


def healthy_durations(calls: Iterable[Call]) -> list[float]:
    """Sorted. A failing test suite counts; an instant failure and a background server do not."""
    return sorted(
        call.ran
        for call in calls
        if call.ran is not None
        and call.promoted_by != "request"
        and (call.status == "succeeded" or (call.status == "failed" and call.ran >= 1))
    )


def suggest_limits(calls: Sequence[Call], category: Category) -> dict[str, int]:
    """For one tool: a soft limit at its p95 and, if it has hung, an idle limit beyond any healthy call."""
    durations = healthy_durations(calls)
    if len(durations) < MIN_SAMPLES:
        return {}
    limits = {"soft": math.ceil(min(max(percentile(durations, 0.95), category.soft_floor), category.soft))}
    # An idle limit would also end the tool's background servers, which are quiet by nature.
    if any(call.hung for call in calls) and not any(call.promoted_by == "request" for call in calls):
        limits["idle"] = _HEADROOM * max(math.ceil(durations[-1]), limits["soft"])
    return limits


def suggest_budget(runs: Sequence[Run], diagnoses: Mapping[str, Diagnosis]) -> dict[str, Any]:
    """For one agent: its latest budget, with the step's limits and the step cap at twice what is normal."""
    sound = [run for run in runs if run.id not in diagnoses or diagnoses[run.id].kind == LONG]
    normal = [step for run in sound for step in run.steps if not step.clock]
    successful = [run.step_count for run in sound if run.closed and not (run.clock or run.landed)]
    changes = {
        "steps": median(successful) if successful else 0,
        "step": max((step.seconds for step in normal), default=0),
        "calls_per_step": max((step.calls for step in normal), default=0),
    }
    fitted = {name: math.ceil(_HEADROOM * value) for name, value in changes.items() if value > 0}
    # A run without limits must not make the suggestion drop those that the others have.
    latest = max(runs, key=lambda run: (bool(run.budget.keys() - {"reserve"}), run.started))
    return latest.budget | fitted if fitted else {}
