"""The arguments that a model gets beside a tool's own, to say how long it will wait for the call."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from reprieve_scheduler.dispatch.arguments import BadArguments
from reprieve_scheduler.dispatch.toolspec import ToolInfo
from reprieve_scheduler.dispatch.until import Until, texts_of
from reprieve_scheduler.errors import UsageError

UNTIL = {
    "anyOf": [{"type": "string"}, {"type": "array", "items": {"type": "string"}}],
    "description": "Return once it prints this, as a ready server does.",
}
SCHEMAS: dict[str, dict[str, Any]] = {
    "background": {"type": "boolean", "description": "Start it as a job and return at once."},
    "wait": {"type": "number", "description": "Seconds before it becomes a job."},
    "until": UNTIL,
}
_ALWAYS_QUICK = ("file", "search", "edit", "lsp")
_SHORTEST_WAIT, _LONGEST_WAIT = 0.01, 86_400


@dataclass(frozen=True)
class Controls:
    background: bool = False
    wait: float | None = None
    until: Until = None


def with_controls(tool: ToolInfo) -> ToolInfo:
    """They are left off quick tools, where they would only cost tokens."""
    schema: dict[str, Any] = tool.parameters | {"type": "object"}
    if tool.category not in _ALWAYS_QUICK and not (tool.category == "git" and tool.hints.get("readOnlyHint")):
        added = {name: SCHEMAS[name] for name in SCHEMAS if not _is_own(name, tool)}
        schema["properties"] = schema.get("properties", {}) | added
    return replace(tool, parameters=schema)


def split_controls(args: Mapping[str, Any], tool: ToolInfo | None) -> tuple[dict[str, Any], Controls]:
    """The arguments that are the tool's own, and the controls."""
    own = dict(args)
    given = {name: own.pop(name) for name in SCHEMAS if name in own and not (tool and _is_own(name, tool))}
    background, wait = given.get("background"), given.get("wait")
    if not isinstance(background, bool | None):
        raise BadArguments("background must be true or false")
    if wait is not None:
        if type(wait) not in (int, float) or not 0 <= wait < math.inf:
            raise BadArguments("wait must be a number of seconds, 0 or more")
        wait = min(max(wait, _SHORTEST_WAIT), _LONGEST_WAIT)
    return own, Controls(bool(background), wait, checked_until(given.get("until")))


def checked_until(until: Any) -> Until:
    """Some models write an empty text for what they mean to leave out."""
    if until is None or until == "":
        return None
    try:
        texts_of(until)
    except UsageError as error:
        raise BadArguments(str(error)) from None
    return until if isinstance(until, str) else list(until)


def _is_own(name: str, tool: ToolInfo) -> bool:
    schema = tool.parameters
    branches = [schema, *(each for word in ("allOf", "anyOf", "oneOf") for each in schema.get(word, ()))]
    if any(isinstance(each, dict) and name in each.get("properties", ()) for each in branches):
        return True
    # A tool that takes any name may well be given a `wait` or an `until` of its own.
    return name != "background" and schema.get("additionalProperties", False) is not False
