"""Settings and budgets to paste. The report's runs prompt them, and the whole record must pass under them."""

import glob
import json
import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import fields
from fnmatch import fnmatchcase
from typing import Any

from reprieve_policies.analysis.budgets import budget_in_force, suggest_budget
from reprieve_policies.analysis.diagnosis import Diagnosis
from reprieve_policies.analysis.history import Call, Journal, Run
from reprieve_policies.analysis.suggestions import Change, longest_success, suggest_limits
from reprieve_policies.limits.budget import Budget
from reprieve_policies.limits.program_calls import EXEC
from reprieve_policies.quantities import words_in
from reprieve_scheduler.dispatch.catalog import Catalog

_SIDE_EFFECTS = {
    "soft": "for all its calls, in place of a learned limit",
    "idle": "it also ends a background job or a server that is quiet this long",
    "hard_floor": "for every tool in the category",
}


def suggestions(
    shown: Journal, whole: Journal, diagnoses: Mapping[str, Diagnosis], catalog: Catalog
) -> dict[str, Any]:
    """Names come only from `shown`, since `whole` may hold other tenants' runs."""
    return _settings(shown, whole, catalog) | {"budgets": _budgets(shown, whole, diagnoses, catalog)}


def _by_tool(journal: Journal) -> dict[str, list[Call]]:
    calls = defaultdict(list)
    for call in journal.calls:
        if call.started is not None:
            calls[call.tool].append(call)
    return calls


def _by_agent(journal: Journal) -> dict[str | None, list[Run]]:
    runs = defaultdict(list)
    for run in journal.runs.values():
        runs[run.agent].append(run)
    return runs


def _in_words(change: Change, unit: str) -> str:
    if change.before is None:
        return "a new limit"
    return f"{'lowered' if change.after < change.before else 'raised'} from {change.before:,.10g}{unit}"


def _table(kind: str, name: str, changes: Mapping[str, Change]) -> str:
    lines = [f"[{kind}.{json.dumps(name, ensure_ascii=False)}]\n"]
    for limit, change in changes.items():
        notes = filter(None, [_in_words(change, " s"), _SIDE_EFFECTS.get(limit)])
        lines.append(f'{limit} = "{change.after}s"  # {"; ".join(notes)}\n')
    return "".join(lines)


def _settings(shown: Journal, whole: Journal, catalog: Catalog) -> dict[str, Any]:
    tools, floors, tables = {}, dict[str, int](), []
    on_record = _by_tool(whole)
    for tool, calls in sorted(_by_tool(shown).items()):
        # A space or a comma would make two patterns of it.
        pattern = "".join(each if words_in(each) else "?" for each in glob.escape(tool))
        # What limits `shell` limits `exec` too.
        reached = [
            name for name in on_record if fnmatchcase(name, pattern) or (tool, name) == ("shell", EXEC)
        ]
        bound, category = [call for name in reached for call in on_record[name]], catalog.category_of(tool)
        changes = suggest_limits(
            calls,
            bound,
            catalog.rule_for(tool),
            catalog.rules.categories[category],
            watched=catalog.policy_for(tool) == "activity",
        )
        if floor := changes.pop("hard_floor", None):
            floors[category] = max(floors.get(category, 0), floor.after)
        if changes:
            tools[tool] = {limit: change.after for limit, change in changes.items()}
            tables.append(_table("tools", pattern, changes))
    categories = {}
    for name, wanted in floors.items():
        alike = [calls for tool, calls in on_record.items() if catalog.category_of(tool) == name]
        seconds = max(wanted, *(math.ceil(longest_success(calls, "hard_floor")) + 1 for calls in alike))
        in_force = catalog.rules.categories[name]
        changes = {"hard_floor": Change(in_force.hard_floor, seconds)}
        if seconds > in_force.hard_ceiling:
            changes["hard_ceiling"] = Change(in_force.hard_ceiling, seconds)
        categories[name] = dict.fromkeys(changes, seconds)
        tables.append(_table("categories", name, changes))
    return {"tools": tools, "categories": categories, "toml": "".join(tables)}


def _budgets(
    shown: Journal, whole: Journal, diagnoses: Mapping[str, Diagnosis], catalog: Catalog
) -> list[dict[str, Any]]:
    rows, on_record = [], _by_agent(whole)
    for agent, runs in _by_agent(shown).items():
        # One program may serve many tenants, so all are bound. But another tenant's budget is not shown.
        bound, tenants = on_record[agent], {run.tenant for run in runs}
        in_force = budget_in_force([run for run in bound if run.tenant in tenants])
        if not (changes := suggest_budget(runs, bound, in_force, diagnoses, catalog.rules.min_useful)):
            continue
        budget = in_force | {name: change.after for name, change in changes.items()}
        given = {f.name: budget[f.name] for f in fields(Budget) if budget.get(f.name, f.default) != f.default}
        rows.append(
            {
                "agent": agent,
                "budget": given,
                "python": f"Budget({', '.join(f'{name}={value}' for name, value in given.items())})",
                "changes": {
                    name: _in_words(change, " s" * (name in ("wall", "step")))
                    for name, change in changes.items()
                },
            }
        )
    return rows
