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
    """Return the `tools` of an OpenAI request: these and the job tools.

    Names and schemas are put in a form that providers accept, and `call_tool` takes that form.

    tools: those to offer, from `run.tools()`.
    api: "chat" for Chat Completions, or "responses". Raises UsageError for another.
    """
    if api not in ("chat", "responses"):
        raise UsageError(f"api must be 'chat' or 'responses', not {api!r}")
    functions = [
        # A strict schema cannot have optional arguments.
        {"name": tool.name, "description": tool.description, "parameters": tool.parameters, "strict": False}
        for tool in offered_tools(tools)
    ]
    return [{"type": "function"} | ({"function": each} if api == "chat" else each) for each in functions]


def anthropic_tools(tools: Iterable[ToolInfo]) -> list[Any]:
    """Return the `tools` of an Anthropic Messages request, as `openai_tools` does for OpenAI."""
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
    """Execute a model's call of a tool or a job tool on `run`, and return a ToolReply.

    Await it for an AsyncRun. Jobs that have ended are added to the reply, and acknowledged.

    name: as the model wrote it. Any registered tool is run, so check it if you offer only some.
    arguments: JSON text or a mapping.
    call_id: as for `Run.call`. Pass the model's only if it is unique in the run: some models reuse ids.

    A model's mistake is a reply, not an exception. Raises as `Run.call` does.
    """
    return result_or_awaitable(run, _call_tool(as_async_run(run), name, arguments, call_id))


async def _call_tool(run: AsyncRun, name: str, arguments: Arguments, call_id: str | None) -> ToolReply:
    return joined(await with_completions(run, await reply_to(run, name, arguments, call_id=call_id)))
