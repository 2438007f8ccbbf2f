"""Limits for a tool. Some calls prompt each one, and it must then spare every call that it would bind."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from reprieve_policies.activity.waits import LOOPS
from reprieve_policies.analysis.history import Call
from reprieve_policies.limits.baseline import MIN_SAMPLES, percentile
from reprieve_policies.limits.categories import Category
from reprieve_policies.limits.rules import Overrides

HEADROOM = 2
# With few healthy calls to go by, an idle limit is no shorter than this, or than half the longest hang.
_CAUTIOUS_IDLE = 60


class Change(NamedTuple):
    before: float | None
    """None: there was no such limit."""
    after: int


def is_far_above(in_force: float | None, fitted: float) -> bool:
    """Only such a limit is worth lowering. Otherwise each report would nudge what the last one suggested."""
    return in_force is None or in_force > HEADROOM * fitted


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
    shown: Sequence[Call], bound: Sequence[Call], rule: Overrides, category: Category, *, watched: bool
) -> dict[str, Change]:
    """Changes to a tool's `soft`, `hard` or `idle`, or to its category's `hard_floor`.

    `shown` are the tool's started calls in the report, and `bound` all on record that its settings reach.
    `rule` and `category` are in force. `watched` says that the tool is promoted by activity.
    """
    kills = (rule.on_soft or category.on_soft) == "kill"
    # A stated `hard` would also end servers and background jobs, which the category's floor leaves alone.
    hard = "hard" if rule.hard else "hard_floor"
    in_force = {
        "soft": rule.soft or category.soft,
        hard: math.inf if rule.hard == "run" else rule.hard or category.hard_floor,
        "idle": rule.idle or category.idle or math.inf,
    }
    changes = {
        name: Change(in_force[name], math.ceil(max(wanted, longest_success(bound, name) + 1)))
        for name, wanted in _raised(shown, in_force, hard, kills).items()
    }
    if kills:
        return changes
    # A stated soft limit would turn promotion by activity off.
    if not watched and (soft := _fitted_soft(shown, bound, rule, category)):
        changes.setdefault("soft", soft)
    idle = rule.idle or category.idle
    if (fitted := _idle_for_hangs(shown, bound, category)) and is_far_above(idle, fitted):
        changes.setdefault("idle", Change(idle, fitted))
    return changes


def longest_success(calls: Sequence[Call], limit: str) -> float:
    """As `limit` counts. A success's silences are not on record, so `idle` takes it for silent throughout."""
    successes = [call for call in calls if call.status == "succeeded"]
    if limit == "soft":
        return max((call.ended - call.submitted for call in successes), default=0)
    if limit == "hard_floor":
        successes = [call for call in successes if call.promoted_by != "request"]
    return max((call.ran or 0 for call in successes), default=0)


def _raised(calls: Sequence[Call], in_force: dict[str, float], hard: str, kills: bool) -> dict[str, float]:
    """Twice what a working call was given, unless the setting has been raised since."""
    wanted: dict[str, float] = {}
    for call in calls:
        # No setting outranks a limit that the call set, and more time may only prolong a loop.
        if not (call.stop and call.cut_short) or call.stop.by_caller or call.stop.kind in LOOPS:
            continue
        if call.stop.limit == "idle":
            given, names = call.stop.idle or 0, ["idle"]
        elif call.stop.limit == "soft":
            given, names = call.soft or 0, ["soft", hard]
        else:
            given, names = call.hard or 0, [hard, *["soft"] * kills]
        # Any of these ends the call, so each must allow it the time. A silence is measured, so it is inexact.
        if min(in_force[name] for name in names) <= math.ceil(given):
            for name in names:
                wanted[name] = max(wanted.get(name, 0), HEADROOM * given)
    return {name: seconds for name, seconds in wanted.items() if seconds > in_force[name]}


def _fitted_soft(
    shown: Sequence[Call], bound: Sequence[Call], rule: Overrides, category: Category
) -> Change | None:
    """Beyond every success, since a call may pass on_soft="kill", and the record does not say which did."""
    # With fewer, the latest call had yet to be given a learned limit.
    if len(durations := healthy_durations(shown)) <= MIN_SAMPLES:
        return None
    needed = longest_success(bound, "soft")
    fitted = math.ceil(min(max(HEADROOM * needed, category.soft_floor), category.soft))
    latest = max(bound, key=lambda call: call.submitted)
    in_force = rule.soft or latest.soft or category.soft
    if needed < fitted and (in_force < percentile(durations, 0.95) or is_far_above(in_force, fitted)):
        return Change(in_force, fitted)
    return None


def _idle_for_hangs(shown: Sequence[Call], bound: Sequence[Call], category: Category) -> int | None:
    """One that outlasts every call that did not hang, and would still have ended a hang sooner."""
    silences = [
        (call.stop.idle if call.stop else call.ran) or 0
        for call in shown
        if call.hung and not (call.clock or "").startswith("idle:")
    ]
    if not silences or any(map(_may_be_quiet_on_purpose, bound)):
        return None
    slowest = max([category.soft_floor, *(call.ran or 0 for call in bound if not call.hung)])
    idle = max(HEADROOM * math.ceil(slowest), min(_CAUTIOUS_IDLE, math.ceil(max(silences) / 2)))
    return idle if idle < max(silences) else None


def _may_be_quiet_on_purpose(call: Call) -> bool:
    """A background job, a server, a session or a sleep. An idle limit would end these too."""
    if call.promoted_by == "request":
        return True
    return call.stop is not None and (call.stop.state == "waiting" or call.stop.kind == "timer")
