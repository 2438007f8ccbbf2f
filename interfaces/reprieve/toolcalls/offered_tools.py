"""The tools as a model sees them: the chosen ones that can run, and the job tools."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Any

from reprieve.toolcalls.controls import with_controls
from reprieve.toolcalls.job_tools import JOB_TOOLS
from reprieve.toolcalls.portable import portable
from reprieve_scheduler.dispatch.toolspec import ToolInfo
from reprieve_scheduler.errors import UsageError, did_you_mean

_OBVIOUS = [("additionalProperties", False), ("minLength", 1), ("minItems", 1)]


def offered_tools(published: Iterable[ToolInfo], patterns: Sequence[str] = ("*",)) -> list[ToolInfo]:
    usable = [
        portable(with_controls(tool))
        for tool in published
        if not tool.unavailable and is_chosen(tool.name, patterns)
    ]
    by_name = {tool.name: tool for tool in [*usable, *JOB_TOOLS]}
    return [replace(tool, parameters=_shortened(tool.parameters)) for tool in by_name.values()]


def is_chosen(name: str, patterns: Sequence[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def check_choice(option: str, patterns: Sequence[str], published: list[ToolInfo]) -> None:
    names = [tool.name for tool in [*published, *JOB_TOOLS]]
    for pattern in patterns:
        if not any(fnmatchcase(name, pattern) for name in names):
            raise UsageError(f"{option}: no worker has a tool {pattern!r}{did_you_mean(pattern, names)}")


def _shortened(schema: Any) -> Any:
    """Leaves out what a model pays for and does not need. Calls are still checked against the whole."""
    if not isinstance(schema, dict):
        return schema
    short = {
        word: value for word, value in schema.items() if word != "title" and (word, value) not in _OBVIOUS
    }
    match short:
        case {"default": None, "anyOf": [dict(only), {"type": "null"}], **rest}:
            short = only | rest  # An argument that may be left out need not also offer null.
        case {"default": None | False | []}:
            del short["default"]
    for word in ("properties", "$defs"):
        if isinstance(short.get(word), dict):
            short[word] = {name: _shortened(each) for name, each in short[word].items()}
    return short
