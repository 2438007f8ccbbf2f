"""Everything that workers own and publish, so that an agent needs only Redis's address."""

import re
from fnmatch import fnmatchcase
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, PositiveInt, field_validator, model_validator

from reprieve_policies.limits.categories import BUILT_IN, Category, OnSoft
from reprieve_policies.limits.program_calls import EXEC, is_for_programs
from reprieve_policies.limits.tenants import TenantRule
from reprieve_policies.quantities import AnyCase, Duration, Hard, Rate, Separated, Size, words_in

Policy = Literal["activity", "quantile", "mean"]

# These tools are quick when healthy, or do their work in a server, so a clock judges them better.
_JUDGED_BY_TIME = frozenset({"file", "search", "edit", "lsp", "web", "mcp", "browser"})


class Overrides(BaseModel):
    """Limits that a call or a tool sets for itself."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    soft: Duration | None = None
    hard: Hard | None = None
    idle: Duration | None = None
    on_soft: Annotated[OnSoft | None, AnyCase] = None


class CallOverrides(Overrides):
    max_soft: Duration | None = None


class ToolRule(Overrides):
    category: str | None = None
    memory: Size | None = None
    idempotent: bool | None = None
    files: bool | None = None
    rate: Rate | None = None
    concurrency: PositiveInt | None = None
    secrets: Annotated[tuple[str, ...] | None, Separated] = None

    @field_validator("secrets")
    @classmethod
    def _check_names(cls, names: tuple[str, ...] | None) -> tuple[str, ...] | None:
        # The entry is not quoted, since it may be a value that was put here by mistake.
        if not all(re.fullmatch(r"(?!\d)\w+", name, re.ASCII) for name in names or ()):
            raise ValueError('list the names of variables, such as ["PAID_KEY"], and not their values')
        return names


ONLY_IN_SETTINGS = ("rate", "concurrency", "secrets")
"""Fields of ToolRule that a tool cannot declare."""


class BreakerRule(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    failures: PositiveInt = 5
    cooldown: Duration = 30


class StoreRule(BaseModel):
    """What clients must know of the workers' [workspaces] settings."""

    model_config = ConfigDict(frozen=True)

    location: str | None = None
    default_folder: str | None = None
    """A worker's store if it has no `location`. A client that can see it there uses it too."""
    endpoint: str | None = None
    max_size: int = 10 * 2**30
    keep: float = 7 * 86_400


class SharedRules(BaseModel):
    """The rules that are settings as they stand."""

    policy: Annotated[Policy, AnyCase] = "activity"
    categories: dict[str, Category] = Field(default={}, validate_default=True)
    tools: dict[str, ToolRule] = {}
    breaker: BreakerRule = BreakerRule()
    min_useful: Duration = 1
    max_queue: Duration = 300
    abandon_after: Duration = 3600
    retention: Duration = 86400
    max_jobs: PositiveInt = 2000
    max_queue_depth: PositiveInt = 20_000
    max_argument_size: Size = 4 * 2**20
    max_argument_depth: int = Field(default=32, ge=1, le=100)
    history: PositiveInt = 200_000
    redis_replicas: int | None = Field(default=None, ge=0)
    traces: bool = False
    audit: bool = False
    audit_size: Size = 64 * 2**20

    @field_validator("categories", mode="before")
    @classmethod
    def _extend_built_in(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        merged: dict[str, Any] = dict(BUILT_IN)
        for name, changes in given.items():
            if not re.fullmatch(r"[\w-]{1,64}", name, re.ASCII):
                raise ValueError(f"{name!r} cannot name a queue: use letters, digits, - and _")
            merged[name] = {**BUILT_IN.get(name, {}), **changes} if isinstance(changes, dict) else changes
        return merged

    @field_validator("tools")
    @classmethod
    def _one_pattern_each(cls, rules: dict[str, ToolRule]) -> dict[str, ToolRule]:
        """[tools."shell, git_*"] is a rule for each. A pattern's own table outranks one that it shares."""
        each: dict[str, ToolRule] = {}
        for patterns in sorted(rules, key=lambda patterns: words_in(patterns) == [patterns]):
            for pattern in words_in(patterns):
                stated = rules[patterns].model_dump(exclude_none=True)
                each[pattern] = each.get(pattern, rules[patterns]).model_copy(update=stated)
        return each

    @model_validator(mode="after")
    def _check_mappings(self) -> Self:
        for pattern, rule in self.tools.items():
            self.require_category(rule.category, f'tools."{pattern}".category')
        return self

    def require_category(self, name: str | None, source: str) -> None:
        if name is not None and name not in self.categories:
            raise ValueError(
                f"{source} names the unknown category {name!r}: add [categories.{name}] to the settings, "
                f"or use one of {', '.join(self.categories)}"
            )

    def policy_for(self, category: str, has_own_processes: bool = True) -> Policy:
        """`activity` is for tools whose processes a worker can watch. It leaves the rest to `quantile`."""
        watched = has_own_processes and category not in _JUDGED_BY_TIME
        return "quantile" if self.policy == "activity" and not watched else self.policy

    def patterns_for(self, tool: str) -> list[str]:
        """Those in `tools` that match, the most specific last. What limits `shell` limits `exec` too."""
        own = sorted((p for p in self.tools if fnmatchcase(tool, p)), key=lambda p: (p == tool, len(p)))
        if tool != EXEC:
            return own
        of_shell = self.patterns_for("shell")
        return [*of_shell, *(pattern for pattern in own if pattern not in of_shell)]

    def rule_for(self, tool: str, declared: ToolRule) -> ToolRule:
        """The tool's own declaration, overlaid by matching settings."""
        merged = declared.model_dump(exclude_none=True)
        for pattern in self.patterns_for(tool):
            merged |= self.tools[pattern].model_dump(exclude_none=True)
        if merged.get("category") not in self.categories:
            merged["category"] = self._category_by_name(tool)
        return ToolRule(**merged)

    def _category_by_name(self, tool: str) -> str:
        if is_for_programs(tool):
            return self.rule_for("shell", ToolRule()).category or "default"
        matches = [
            (pattern == tool, name not in BUILT_IN, len(pattern), name)
            for name, category in self.categories.items()
            for pattern in category.tools
            if fnmatchcase(tool, pattern)
        ]
        return max(matches)[-1] if matches else "default"


class Rules(SharedRules):
    tenant_rules: dict[str, TenantRule] = {}
    store: StoreRule = StoreRule()
