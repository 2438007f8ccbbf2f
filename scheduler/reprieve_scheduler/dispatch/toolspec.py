"""A tool as workers describe it to agents."""

from dataclasses import dataclass, field
from typing import Any

from pydantic import BaseModel, ConfigDict

from reprieve_policies.limits.latency_keys import KeyKind
from reprieve_policies.limits.rules import ToolRule


class ToolSpec(BaseModel):
    model_config = ConfigDict(frozen=True)

    name: str
    description: str = ""
    parameters: dict[str, Any] = {"type": "object"}
    rule: ToolRule = ToolRule()
    key_argument: str | None = None
    key_kind: KeyKind = "value"
    dependency: str | None = None  # The breaker's name, when several tools share one.
    affinity: str | None = None  # State that lives on one worker, which a run's calls must return to.
    in_server: bool = False  # It runs in a server that calls share, so one call cannot be watched.
    unavailable: str | None = None  # Why it cannot run here, and the fix.
    hints: dict[str, bool] = {}


@dataclass(frozen=True)
class ToolInfo:
    """A tool that workers offer."""

    name: str
    """What `run.call` takes."""
    description: str
    """What it does, for a model to read."""
    parameters: dict[str, Any]
    """Its arguments, as a JSON Schema."""
    category: str
    """What gives it its queue and default limits."""
    idempotent: bool
    """It may be started a second time if its worker dies."""
    unavailable: str | None
    """Why it cannot run, and the fix. None if it can."""
    hints: dict[str, bool] = field(default_factory=dict)
    """What is known of its effects, by MCP's names: `readOnlyHint`, `destructiveHint`, `openWorldHint`."""
