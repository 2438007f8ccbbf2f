"""A budget for an agent. Some runs prompt it, and it must then spare every run that it would bind."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

from reprieve_policies.analysis.diagnosis import LONG, TIGHT, Diagnosis
from reprieve_policies.analysis.history import Run
from reprieve_policies.analysis.overruns import overruns
from reprieve_policies.analysis.suggestions import HEADROOM, Change, is_far_above
from reprieve_policies.limits.baseline import MIN_SAMPLES

# A model's pause or a busy machine can stretch any step to this many seconds.
_SHORTEST_STEP = 10
_LIMIT_OF = {"run_wall_clock": "wall", "run_step_cap": "steps", "run_token_cap": "tokens"}
_WITH_RESERVE = ("wall", "tokens")
_INHERITED = ("step", "calls_per_step")
_FITTED = ("steps", *_INHERITED)


class _Shortfall(NamedTuple):
    limit: str
    """The one that ran out."""
    used: dict[str, float]
    """Of it, and of those that would run out next."""


def budget_in_force(runs: Sequence[Run]) -> dict[str, Any]:
    """An agent's latest. A run without limits, or a child, does not hide those that the others have."""
    return max(
        runs, key=lambda run: (bool(run.budget.keys() - {"reserve"}), not run.parent, run.started)
    ).budget


def suggest_budget(
    shown: Sequence[Run],
    bound: Sequence[Run],
    in_force: Mapping[str, Any],
    diagnoses: Mapping[str, Diagnosis],
    min_useful: float,
) -> dict[str, Change]:
    """Changes to `in_force`. `shown` are an agent's runs in the report, and `bound` all of them on record."""
    wanted, short = dict.fromkeys((*_WITH_RESERVE, *_FITTED), 0), set[str]()
    for run in shown:
        for limit, used in _shortfalls(run, diagnoses.get(run.id), min_useful):
            for name, amount in used.items():
                wanted[name] = max(wanted[name], math.ceil(HEADROOM * amount / _share(in_force, name)))
            if in_force.get(limit, math.inf) <= run.budget.get(limit, 0):  # Otherwise it was raised since.
                short |= used.keys()
    after = {name: wanted[name] for name in short if wanted[name] > in_force.get(name, math.inf)}

    @cache
    def needed(name: str) -> float:
        return max(_needed(run, name, min_useful) for run in bound) / _share(in_force, name)

    def fitted(name: str) -> int:
        return max(math.ceil(HEADROOM * needed(name)), wanted[name], _SHORTEST_STEP if name == "step" else 1)

    if sum(_finished(run) and run.id not in diagnoses for run in shown) >= MIN_SAMPLES:
        for name in _FITTED:
            if needed(name) and is_far_above(in_force.get(name), fitted(name)):
                after[name] = fitted(name)
    if after:
        # The budget is pasted whole, and earlier runs may have had, and used, more than the latest.
        for name in wanted.keys() & in_force.keys():
            if (least := round(needed(name), 6)) > after.get(name, in_force[name]):
                after[name] = math.ceil(least)
        # Without a limit that it once set, a child would take its parent's, which may be lower.
        for name in set(_INHERITED) - in_force.keys() - after.keys():
            if any(run.parent and name in run.budget for run in bound):
                after[name] = fitted(name)
    return {name: Change(in_force.get(name), after[name]) for name in wanted if name in after}


def _finished(run: Run) -> bool:
    return bool(run.closed) and not (run.clock or run.landed)


def _share(budget: Mapping[str, Any], limit: str) -> float:
    """The part of a limit that work may use."""
    return 1 - budget.get("reserve", 0) if limit in _WITH_RESERVE else 1


def _inheritors(run: Run, limit: str) -> Iterator[Run]:
    """The run, and those descendants that seem to have taken `step` or `calls_per_step` from it."""
    yield run
    for child in run.children:
        if child.budget.get(limit) == run.budget.get(limit):
            yield from _inheritors(child, limit)


def _shortfalls(run: Run, diagnosis: Diagnosis | None, min_useful: float) -> Iterator[_Shortfall]:
    """Where more budget would have helped. It would not have cured a hang, a loop or a queue."""
    kind = diagnosis and diagnosis.kind
    if kind not in (None, LONG, TIGHT):
        return
    if kind and (limit := _LIMIT_OF.get(run.clock or "")):
        used = {
            "wall": max(run.stopped - run.started, min_useful),
            "steps": run.step_count,
            "tokens": run.tokens,
        }
        # A child may have run out of its parent's budget instead.
        if limit in run.budget and not run.parent:
            used[limit] = max(run.budget[limit] * _share(run.budget, limit), min_useful * (limit == "wall"))
        yield _Shortfall(limit, used)
    for limit in _INHERITED:
        for member in _inheritors(run, limit):
            for overrun in overruns(member):
                if limit in overrun.lacked:
                    yield _Shortfall(limit, {limit: overrun.lacked[limit]})


def _needed(run: Run, limit: str, min_useful: float) -> float:
    """The least of a limit, less its reserve, under which all that succeeded in the run would have again."""
    if limit == "calls_per_step":
        used: float = max(map(_most_calls, _inheritors(run, limit)))
    elif limit == "step":
        used = max(map(_longest_step, _inheritors(run, limit)))
    elif limit == "steps":
        used = _steps_taken(run)
    else:
        # A child holds back a reserve of its own, out of what its parent has left when it starts.
        theirs = [
            (child, _needed(child, limit, min_useful) / _share(child.budget, limit)) for child in run.children
        ]
        if limit == "tokens":
            used = run.tokens + 1 + max((need + 1 - child.tokens for child, need in theirs), default=0)
        else:
            ends = [call.ended for call in run.calls if call.status == "succeeded"]
            ends += [run.stopped] * (not run.clock) + [child.started + need for child, need in theirs]
            used = max(ends) - run.started + min_useful if ends else 0
    return float(min(used, run.budget.get(limit, math.inf) * _share(run.budget, limit)))


def _steps_taken(run: Run) -> int:
    if run.closed:
        return run.step_count
    # An open run's count is out of date, and its current step is known only by its calls.
    own = [*(step.number for step in run.steps), *(call.step or 0 for call in run.calls)]
    return max(run.step_count, max(own, default=0) + sum(map(_steps_taken, run.children)))


def _most_calls(run: Run) -> int:
    counts = Counter(call.step for call in run.calls if call.step and call.clock != "step_call_cap")
    return max([0, *counts.values(), *(step.calls for step in run.steps)])


def _longest_step(run: Run) -> float:
    """A step's deadline refuses later calls, so a step that overran counts up to its last success."""
    starts = {step.number: step.started for step in run.steps}
    whole = [step.seconds for step in run.steps if not (step.clock or run.clock)]
    submitted = [
        call.submitted - starts.get(call.step, run.started)
        for call in run.calls
        if call.step and call.status == "succeeded"
    ]
    return max([0, *whole, *submitted])
