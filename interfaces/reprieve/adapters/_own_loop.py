"""For a hand-written agent loop: tool definitions as providers' APIs take them, and `call_tool`."""

from collections.abc import Coroutine, Iterable
from typing import Any, Literal, overload

from reprieve.client.async_run import AsyncRun
from reprieve.client.blocking import Run
from reprieve.client.either_run import as_async_run, result_or_awaitable
from reprieve.toolcalls.calling import Arguments, reply_to, with_completions
from reprieve.toolcalls.offered_tools import offered_tools
from reprieve.toolcalls.reply import ToolReply, joined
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


@overload
def call_tool(run: Run, name: str, arguments: Arguments, *, call_id: str | None = None) -> ToolReply: ...
@overload
def call_tool(
    run: AsyncRun, name: str, arguments: Arguments, *, call_id: str | None = None
) -> Coroutine[Any, Any, ToolReply]: ...
def call_tool(
    run: Run | AsyncRun, name: str, arguments: Arguments, *, call_id: str | None = None
) -> ToolReply | Coroutine[Any, Any, ToolReply]:
    """Execute a model's call, and add the jobs that have ended to the reply. Await it for an AsyncRun."""
    return result_or_awaitable(run, _call_tool(as_async_run(run), name, arguments, call_id))


async def _call_tool(run: AsyncRun, name: str, arguments: Arguments, call_id: str | None) -> ToolReply:
    return joined(await with_completions(run, await reply_to(run, name, arguments, call_id=call_id)))
