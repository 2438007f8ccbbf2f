"""The tools as a model sees them: the usable ones, the job tools, and `background` on what may be slow."""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

from reprieve.toolcalls.job_tools import JOB_TOOLS
from reprieve_scheduler.dispatch.toolspec import ToolInfo
from reprieve_scheduler.errors import UsageError

_BACKGROUND = {
    "type": "boolean",
    "description": "Start it as a job and return at once. For servers, watchers and long builds.",
}
_NEVER_LONG = ("file", "search", "edit", "lsp")


def offered_tools(published: Iterable[ToolInfo]) -> list[ToolInfo]:
    usable = [_with_background(tool) for tool in published if not tool.unavailable]
    return list({tool.name: tool for tool in [*usable, *JOB_TOOLS]}.values())


async def split_background(
    name: str, args: Mapping[str, Any], published: Callable[[], Awaitable[list[ToolInfo]]]
) -> tuple[dict[str, Any], bool]:
    """The arguments that are the tool's own, and whether the model asked for a job."""
    own = dict(args)
    if "background" not in own or any(
        tool.name == name and _has_own_background(tool) for tool in await published()
    ):
        return own, False
    background = own.pop("background")
    if not isinstance(background, bool | None):
        raise UsageError("background must be true or false")
    return own, bool(background)


def _has_own_background(tool: ToolInfo) -> bool:
    return "background" in tool.parameters.get("properties", {})


def _with_background(tool: ToolInfo) -> ToolInfo:
    schema: dict[str, Any] = tool.parameters | {"type": "object"}
    if tool.category not in _NEVER_LONG and not _has_own_background(tool):
        schema["properties"] = schema.get("properties", {}) | {"background": _BACKGROUND}
    return replace(tool, parameters=schema)
