"""What replies hold: the client's own results, with their texts as fields."""

from dataclasses import dataclass, fields
from typing import Any, Self

from pydantic import ConfigDict, with_config

from reprieve_policies.limits.budget import Remaining
from reprieve_scheduler.dispatch.listing import RunInfo
from reprieve_scheduler.results import landing, outcome
from reprieve_scheduler.results.facts import CallFacts, Expiry

# A reply has every field, so generated types need mark none as optional.
_reply = with_config(
    ConfigDict(use_attribute_docstrings=True, json_schema_serialization_defaults_required=True)
)


def _fields(record: Any) -> dict[str, Any]:
    return {field.name: getattr(record, field.name) for field in fields(record)}


@_reply
@dataclass(frozen=True, kw_only=True)
class Outcome(CallFacts):
    text: str
    """What a model should read."""

    @classmethod
    def of(cls, call: outcome.Outcome) -> Self:
        return cls(**_fields(call), text=str(call))


@_reply
@dataclass(frozen=True, kw_only=True)
class Landing:
    run: str
    expiry: Expiry | None
    seconds_left: float | None
    tokens_left: int | None
    finished: list[Outcome]
    unfinished: list[Outcome]
    refused: list[Outcome]
    summary: str | None
    partial: bool
    prompt: str
    """For one last model call, without tools."""
    briefing: str
    """For the first model call of a run that resumes this one."""

    @classmethod
    def of(cls, landed: landing.Landing) -> Self:
        calls: dict[str, Any] = {
            group: [Outcome.of(call) for call in getattr(landed, group)]
            for group in ("finished", "unfinished", "refused")
        }
        return cls(**_fields(landed) | calls, prompt=landed.prompt, briefing=landed.briefing)


@_reply
@dataclass(frozen=True, kw_only=True)
class Run(RunInfo):
    resumed: Landing | None
    """In the reply that starts a run with `resume`: the landing that it starts from."""

    @classmethod
    def of(cls, summary: RunInfo, resumed: landing.Landing | None) -> Self:
        return cls(**_fields(summary), resumed=Landing.of(resumed) if resumed else None)


@_reply
@dataclass(frozen=True)
class Step:
    index: int
    remaining: Remaining
    """The run's remainder, with `seconds` cut to this step's deadline."""


@_reply
@dataclass(frozen=True)
class ToolReply:
    text: str
    """What a model should read."""
    is_error: bool


@_reply
@dataclass(frozen=True)
class Problem:
    error: str
    """A fixed word, such as `not_found`, `expired` or `unreachable`."""
    detail: str
    call_id: str | None = None
    """From a call: repeating it with this `call_id` never runs the tool twice."""
    expiry: Expiry | None = None
    """With `expired`: the clock that is out."""
