"""A call's own limits. The ledger then caps them by what its run and step have left."""

from dataclasses import dataclass
from typing import Literal

from reprieve_policies.limits.baseline import Baseline
from reprieve_policies.limits.categories import Category, OnSoft
from reprieve_policies.limits.rules import Overrides, Policy
from reprieve_policies.quantities import format_duration

Early = Literal["input", "any"]
"""Which waits promote a call before its soft limit."""

P95_MULTIPLE = 1.75
MEAN_MULTIPLE = 5
_MEAN_SOFT_BOUNDS = (10.0, 300.0)
# Under `activity` a blocked call returns early, so the soft limit can be generous to one that works.
_WATCHED_MULTIPLE, _WATCHED_FLOOR, _WATCHED_UNKNOWN = 3, 15.0, 50.0
_POINTLESS_WAIT = 2.0
_OUTLIER_MULTIPLE = 5
_SHORTEST_OUTLIER = 1.0


@dataclass(frozen=True, slots=True)
class Plan:
    soft: float
    hard: float | None  # None: until the run ends.
    idle: float | None
    on_soft: OnSoft
    reason: str
    usual: float | None
    outlier_after: float | None
    early: Early | None = None


def plan_limits(
    policy: Policy,
    category: Category,
    baseline: Baseline | None,
    *,
    tool: Overrides,
    call: Overrides,
    key: str = "",
    background: bool = False,
) -> Plan:
    on_soft = call.on_soft or tool.on_soft or category.on_soft
    # Other keys' samples can seed a limit, but say nothing of what is usual for this one.
    own = baseline if baseline and (baseline.scope != "tool" or not key) else None
    early: Early | None = None
    if policy == "activity":
        baseline = own
        if on_soft == "promote":
            early = "input" if call.soft or tool.soft else "any"

    if call.soft or tool.soft:
        soft, soft_reason = call.soft or tool.soft or 0, _set_by(call.soft)
    elif early:
        soft, soft_reason = _soft_while_working(category, baseline, key)
    elif baseline is None:
        soft, soft_reason = category.soft, "category default, too few samples"
    elif policy == "mean":
        soft, soft_reason = _soft_from_mean(category, baseline)
    elif on_soft == "kill":
        soft, soft_reason = category.soft, "category default, as the limit kills"
    elif own and own.median > category.soft:
        soft = min(_POINTLESS_WAIT, category.soft)
        soft_reason = f"usually takes {format_duration(own.median)}, too long to wait for"
    else:
        soft, soft_reason = _soft_from_p95(category, baseline, key)

    hard = call.hard or tool.hard
    if hard:
        hard_reason = _set_by(call.hard)
    elif background:
        hard, hard_reason = "run", "until the run ends"
    else:
        hard, hard_reason = _learned_hard(category, baseline)

    return Plan(
        soft=soft,
        hard=None if hard == "run" else hard,
        idle=call.idle or tool.idle or category.idle,
        on_soft=on_soft,
        reason=f"soft: {soft_reason}; hard: {hard_reason}",
        usual=own.median if own else None,
        outlier_after=max(_OUTLIER_MULTIPLE * own.p95, _SHORTEST_OUTLIER)
        if own and category.outliers
        else None,
        early=early,
    )


def _set_by(from_call: object) -> str:
    return "set by the call" if from_call else "set by the tool"


def _clamp(value: float, low: float, high: float) -> float:
    return min(max(value, low), high)


def _soft_from_mean(category: Category, baseline: Baseline) -> tuple[float, str]:
    soft = _clamp(MEAN_MULTIPLE * baseline.mean, *_MEAN_SOFT_BOUNDS)
    evidence = f"mean of {baseline.samples} calls is {format_duration(baseline.mean)}"
    if _MEAN_SOFT_BOUNDS[0] < soft < category.soft:
        return category.soft, f"category default, {evidence}"
    return soft, f"learned, {evidence}"


def _soft_from_p95(category: Category, baseline: Baseline, key: str) -> tuple[float, str]:
    soft = _clamp(P95_MULTIPLE * baseline.p95, category.soft_floor, category.soft)
    return soft, _learned_from(baseline, key)


def _soft_while_working(category: Category, baseline: Baseline | None, key: str) -> tuple[float, str]:
    wanted = max(_WATCHED_MULTIPLE * baseline.p95, _WATCHED_FLOOR) if baseline else _WATCHED_UNKNOWN
    reason = _learned_from(baseline, key) if baseline else "too few samples of its own"
    return _clamp(wanted, category.soft_floor, category.soft), reason


def _learned_from(baseline: Baseline, key: str) -> str:
    calls = f"{key} calls" if key and baseline.scope != "tool" else "calls of this tool"
    return f"learned, p95 of {baseline.samples} {calls} is {format_duration(baseline.p95)}"


def _learned_hard(category: Category, baseline: Baseline | None) -> tuple[float, str]:
    wanted = MEAN_MULTIPLE * baseline.mean if baseline else 0
    if wanted <= category.hard_floor:
        return category.hard_floor, "category floor"
    if wanted >= category.hard_ceiling:
        return category.hard_ceiling, "category ceiling"
    return wanted, f"learned, {MEAN_MULTIPLE} × the mean"
