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
        rule = rules.tools[pattern]
        if rule.rate:
            most, period = parse_rate(rule.rate)
            limit = f"{pattern} is limited to {rule.rate} (rate)"
            rated = Gate(name=f"rate:{pattern}", most=most, period=period, limit=limit)
        if rule.concurrency:
            limit = f"{pattern} is limited to {rule.concurrency} at once (concurrency)"
            counted = Gate(name=f"concurrency:{pattern}", most=rule.concurrency, limit=limit)
    return [gate for gate in (_of_tenant(rules, tenant), counted, rated) if gate] or None


def _of_tenant(rules: Rules, tenant: str | None) -> Gate | None:
    rule = rules.tenant_rules.get(tenant or "")
    if not (rule and rule.max_running):
        return None
    limit = f"tenant {tenant} is limited to {rule.max_running} at once, jobs included (max_running)"
    return Gate(name=f"tenant:{tenant}", most=rule.max_running, limit=limit)
