"""A set of rules and tools: one worker's, or all workers' together."""

import hashlib
import json
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

from pydantic import TypeAdapter

from reprieve_policies.limits.program_calls import GRANTED_BY, is_for_programs
from reprieve_policies.limits.rules import Policy, Rules, ToolRule
from reprieve_scheduler.dispatch.arguments import BadArguments
from reprieve_scheduler.dispatch.plain_arguments import plainly_fit
from reprieve_scheduler.dispatch.toolspec import ToolInfo, ToolSpec
from reprieve_scheduler.errors import did_you_mean
from reprieve_scheduler.ledger.records import EnforcedRules

if TYPE_CHECKING:
    from reprieve_scheduler.dispatch.schema_checks import ArgumentChecker

_SPECS = TypeAdapter(list[ToolSpec])


@dataclass
class Catalog:
    rules: Rules
    tools: dict[str, ToolSpec]
    version: str = ""  # Empty until a worker has published.
    _rules_by_tool: dict[str, ToolRule] = field(default_factory=dict)
    _checkers: dict[str, "ArgumentChecker"] = field(default_factory=dict)
    _schemas: dict[str, str] = field(default_factory=dict)

    def rule_for(self, tool: str) -> ToolRule:
        if tool not in self.tools:
            return self.rules.rule_for(tool, ToolRule())
        if tool not in self._rules_by_tool:
            self._rules_by_tool[tool] = self.rules.rule_for(tool, self.tools[tool].rule)
        return self._rules_by_tool[tool]

    def has_tool(self, tenant: str | None, tool: str) -> bool:
        rule = self.rules.tenant_rules.get(tenant or "")
        return rule.has_tool(tool) if rule else not tenant

    def _for_models(self, tenant: str | None = None) -> list[str]:
        return [name for name in self.tools if self.has_tool(tenant, name) and not is_for_programs(name)]

    def why_not(self, tool: str, tenant: str | None = None) -> str | None:
        """Why a tool cannot be called. `mcp__server__*` stands in for tools that could not be listed."""
        if tenant and tenant not in self.rules.tenant_rules:
            return f"there is no tenant {tenant!r} in the worker's settings"
        spec = self.tools.get(tool) or next(
            (each for name, each in self.tools.items() if name.endswith("*") and tool.startswith(name[:-1])),
            None,
        )
        if tenant and tool in GRANTED_BY and not self.has_tool(tenant, tool):
            needed, method = " or ".join(GRANTED_BY[tool]), tool.partition(".")[2]
            return f"tenant {tenant} does not have the tool {needed}, so it has no {method}"
        if tenant and not (spec and self.has_tool(tenant, tool)):
            own = self._for_models(tenant)
            return f"tenant {tenant} has no tool {tool!r}{did_you_mean(tool, own, 0.4)}"
        if not spec:
            return f"there is no tool {tool!r}{did_you_mean(tool, self._for_models(), 0.4)}"
        return spec.unavailable and f"{tool} is unavailable: {spec.unavailable}"

    def objection(self, tool: str, args: dict[str, Any]) -> str | None:
        """Why the tool cannot be called with these arguments."""
        if problem := self.why_not(tool):
            return problem
        if plainly_fit(args, self.tools[tool].parameters):
            return None
        if tool not in self._checkers:
            # It is slow to load, and a worker or a command seldom needs it.
            from reprieve_scheduler.dispatch.schema_checks import ArgumentChecker

            self._checkers[tool] = ArgumentChecker(self.tools[tool])
        try:
            self._checkers[tool].check(args)
        except BadArguments as error:
            return str(error)
        return None

    def schema_of(self, tool: str) -> str:
        """A digest of the tool's parameters."""
        if tool not in self._schemas:
            text = json.dumps(self.tools[tool].parameters, sort_keys=True)
            self._schemas[tool] = hashlib.sha256(text.encode()).hexdigest()[:8]
        return self._schemas[tool]

    def category_of(self, tool: str) -> str:
        return self.rule_for(tool).category or "default"

    def policy_for(self, tool: str) -> Policy:
        in_server = tool in self.tools and self.tools[tool].in_server
        return self.rules.policy_for(self.category_of(tool), has_own_processes=not in_server)

    def listing(self, tenant: str | None = None) -> list[ToolInfo]:
        return [
            ToolInfo(
                name,
                spec.description,
                spec.parameters,
                self.category_of(name),
                bool(self.rule_for(name).idempotent),
                spec.unavailable,
                dict(spec.hints),
            )
            for name, spec in sorted(self.tools.items())
            if self.has_tool(tenant, name) and not is_for_programs(name)
        ]

    @cached_property
    def enforced(self) -> EnforcedRules:
        rules = self.rules
        return EnforcedRules(
            min_useful=rules.min_useful,
            max_queue=rules.max_queue,
            max_jobs=rules.max_jobs,
            max_queue_depth=rules.max_queue_depth,
            history=rules.history,
            audit_size=rules.audit_size if rules.audit else 0,
            breaker_failures=rules.breaker.failures,
            breaker_cooldown=rules.breaker.cooldown,
        )

    def digest(self, category: str | None = None) -> str:
        """Equal on workers that agree about the rules, or about a category's tools."""
        of_its_user = {"store": {"default_folder"}}
        text = self._tools_of(category) if category else self.rules.model_dump_json(exclude=of_its_user)
        return hashlib.sha256(text.encode()).hexdigest()[:8]

    def _tools_of(self, category: str) -> str:
        names = sorted(name for name in self.tools if self.category_of(name) == category)
        return _SPECS.dump_json([self.tools[name] for name in names], exclude_defaults=True).decode()
