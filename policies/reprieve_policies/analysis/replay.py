"""Scores a policy on calls that are known to have been healthy."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

from reprieve_policies.limits.baseline import WINDOW, choose_baseline
from reprieve_policies.limits.plan import plan_limits
from reprieve_policies.limits.rules import Overrides, Policy, Rules, ToolRule


class TracedCall(NamedTuple):
    tool: str
    key: str
    seconds: float


@dataclass(frozen=True)
class Score:
    policy: str
    calls: int
    killed: int
    promoted: int
    hang_wait_s: float
    """The mean time that the caller would have stood still, had a call hung."""


def replay(trace: Sequence[TracedCall], rules: Rules, policy: Policy) -> Score:
    """As if the calls were made in order from one workspace, starting with no history.

    A trace does not say what a call was doing, so under `activity` each counts as working throughout.
    """
    by_tool: dict[str, list[float]] = defaultdict(list)
    by_key: dict[tuple[str, str], list[float]] = defaultdict(list)
    tool_rules = {tool: rules.rule_for(tool, ToolRule()) for tool in {call.tool for call in trace}}
    rules = rules.model_copy(update={"policy": policy})
    no_overrides, killed, promoted, waits = Overrides(), 0, 0, []
    for tool, key, seconds in trace:
        rule, own, siblings = tool_rules[tool], by_key[tool, key], by_tool[tool]
        category = rule.category or "default"
        plan = plan_limits(
            rules.policy_for(category),
            rules.categories[category],
            choose_baseline(policy, own, own if key else (), siblings),
            tool=rule,
            call=no_overrides,
            key=key,
        )
        hard = plan.hard or float("inf")
        killed_at = min(plan.soft, hard) if plan.on_soft == "kill" else hard
        waits.append(min(plan.soft, hard))
        promoted += plan.soft < min(seconds, killed_at)
        if seconds > killed_at:
            killed += 1
            continue  # A killed call leaves no sample.
        for history in (own, siblings):
            history.append(seconds)
            del history[:-WINDOW]
    return Score(policy, len(trace), killed, promoted, round(fmean(waits), 3))


def replay_flat(trace: Sequence[TracedCall], limit: float) -> Score:
    """The usual alternative: one timeout for everything, which kills."""
    return Score(f"flat {limit:g} s", len(trace), sum(call.seconds > limit for call in trace), 0, limit)
