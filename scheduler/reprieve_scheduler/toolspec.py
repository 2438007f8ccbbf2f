"""A tool as workers describe it to agents."""

from typing import Any

from pydantic import BaseModel, ConfigDict

from reprieve_policies.latency_keys import KeyKind
from reprieve_policies.rules import ToolRule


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
    unavailable: str | None = None  # Why it cannot run here, and the fix.
