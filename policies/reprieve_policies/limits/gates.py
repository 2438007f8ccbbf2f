"""The limits that calls share over all workers: `rate`, `concurrency` and `max_running`."""

from dataclasses import dataclass

from reprieve_policies.limits.rules import Rules
from reprieve_policies.quantities import parse_rate


@dataclass(frozen=True, kw_only=True)
class Gate:
    name: str  # Calls whose gates have the same name count together.
    most: int
    period: float | None = None  # Seconds in which `most` calls may start. None: `most` may be under way.
    limit: str  # In words.


def gates_for(rules: Rules, tool: str, tenant: str | None = None) -> list[Gate] | None:
    """All the tools that take a limit from one pattern share it."""
    rated = counted = None
    for pattern in rules.patterns_for(tool):
        rated, counted = _rate_of(rules, pattern) or rated, _concurrency_of(rules, pattern) or counted
    return [gate for gate in (_of_tenant(rules, tenant), counted, rated) if gate] or None


def all_gates(rules: Rules) -> list[Gate]:
    of_tools = (make(rules, pattern) for pattern in rules.tools for make in (_rate_of, _concurrency_of))
    return [gate for gate in (*of_tools, *(_of_tenant(rules, name) for name in rules.tenant_rules)) if gate]


def _rate_of(rules: Rules, pattern: str) -> Gate | None:
    if not (rate := rules.tools[pattern].rate):
        return None
    most, period = parse_rate(rate)
    return Gate(
        name=f"rate:{pattern}", most=most, period=period, limit=f"{pattern} is limited to {rate} (rate)"
    )


def _concurrency_of(rules: Rules, pattern: str) -> Gate | None:
    if not (most := rules.tools[pattern].concurrency):
        return None
    limit = f"{pattern} is limited to {most} at once (concurrency)"
    return Gate(name=f"concurrency:{pattern}", most=most, limit=limit)


def _of_tenant(rules: Rules, tenant: str | None) -> Gate | None:
    rule = rules.tenant_rules.get(tenant or "")
    if not (rule and rule.max_running):
        return None
    limit = f"tenant {tenant} is limited to {rule.max_running} at once, jobs included (max_running)"
    return Gate(name=f"tenant:{tenant}", most=rule.max_running, limit=limit)
