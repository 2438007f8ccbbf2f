"""The tools as a model sees them: the usable ones, the job tools, and `background` on what may be slow."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Any

from reprieve.client.async_run import AsyncRun
from reprieve.toolcalls.job_tools import JOB_TOOLS
from reprieve_scheduler.dispatch.arguments import BadArguments
from reprieve_scheduler.dispatch.toolspec import ToolInfo
from reprieve_scheduler.errors import UsageError, did_you_mean

_BACKGROUND = {
    "type": "boolean",
    "description": "Start it as a job and return at once. For servers, watchers and long builds.",
}
_NEVER_LONG = ("file", "search", "edit", "lsp")


def offered_tools(published: Iterable[ToolInfo], patterns: Sequence[str] = ("*",)) -> list[ToolInfo]:
    usable = [tool for tool in published if not tool.unavailable and is_chosen(tool.name, patterns)]
    return list({tool.name: tool for tool in [*map(_with_background, usable), *JOB_TOOLS]}.values())


def is_chosen(name: str, patterns: Sequence[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def check_choice(option: str, patterns: Sequence[str], published: list[ToolInfo]) -> None:
    names = [tool.name for tool in [*published, *JOB_TOOLS]]
    for pattern in patterns:
        if not any(fnmatchcase(name, pattern) for name in names):
            raise UsageError(f"{option}: no worker has a tool {pattern!r}{did_you_mean(pattern, names)}")


async def split_background(run: AsyncRun, name: str, args: Mapping[str, Any]) -> tuple[dict[str, Any], bool]:
    """The arguments that are the tool's own, and whether the model asked for a job."""
    own = dict(args)
    if "background" not in own or any(
        tool.name == name and _has_own_background(tool) for tool in await run.tools()
    ):
        return own, False
    background = own.pop("background")
    if not isinstance(background, bool | None):
        raise BadArguments("background must be true or false")
    return own, bool(background)


def _has_own_background(tool: ToolInfo) -> bool:
    return "background" in tool.parameters.get("properties", {})


def _with_background(tool: ToolInfo) -> ToolInfo:
    schema: dict[str, Any] = tool.parameters | {"type": "object"}
    if tool.category not in _NEVER_LONG and not _has_own_background(tool):
        schema["properties"] = schema.get("properties", {}) | {"background": _BACKGROUND}
    return replace(tool, parameters=schema)
