"""Tool definitions in the shapes that providers' APIs take."""

from collections.abc import Iterable
from typing import Any, Literal

from reprieve.toolcalls.offered_tools import offered_tools
from reprieve_scheduler.dispatch.toolspec import ToolInfo
from reprieve_scheduler.errors import UsageError


def openai_tools(tools: Iterable[ToolInfo], *, api: Literal["chat", "responses"] = "chat") -> list[Any]:
    """These tools and the job tools, for OpenAI's Chat Completions or Responses API."""
    if api not in ("chat", "responses"):
        raise UsageError(f"api must be 'chat' or 'responses', not {api!r}")
    functions = [
        # A strict schema cannot have optional arguments.
        {"name": tool.name, "description": tool.description, "parameters": tool.parameters, "strict": False}
        for tool in offered_tools(tools)
    ]
    return [{"type": "function"} | ({"function": each} if api == "chat" else each) for each in functions]


def anthropic_tools(tools: Iterable[ToolInfo]) -> list[Any]:
    """These tools and the job tools, for Anthropic's Messages API."""
    return [
        {"name": tool.name, "description": tool.description, "input_schema": tool.parameters}
        for tool in offered_tools(tools)
    ]
