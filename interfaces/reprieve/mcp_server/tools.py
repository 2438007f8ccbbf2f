"""The server itself: it lists the tools and calls them, over either transport."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from importlib.metadata import version
from typing import Any

from mcp import MCPError
from mcp.server import Server
from mcp_types import INTERNAL_ERROR, CallToolRequestParams, ListToolsResult, Tool, ToolAnnotations

from reprieve.client.async_client import AsyncClient
from reprieve.client.async_run import AsyncRun
from reprieve.mcp_server import tasks
from reprieve.mcp_server.conversations import Caller, Conversations
from reprieve.mcp_server.results import Result, result_of, result_of_reply, with_completions
from reprieve.toolcalls.job_tools import JOB_TOOL_NAMES, JobToolReply, collect_completions, use_job_tool
from reprieve.toolcalls.offered_tools import offered_tools, split_background
from reprieve_scheduler.dispatch.toolspec import ToolInfo
from reprieve_scheduler.errors import NotFound, ReprieveError, RunClosed, Unreachable
from reprieve_scheduler.results.outcome import Outcome

_INSTRUCTIONS = (
    "A slow call is not killed: it goes on as a job, and you get the job's id and its output so far. "
    "Do not repeat it. Carry on with other work: its result comes with a later tool result. "
    "Before you finish, use job_wait for any job whose result you need."
)


def build_server(
    client: AsyncClient, conversations: Conversations, identify: tasks.Identify, max_wait: float
) -> Server[Any]:
    handlers = _Handlers(client, conversations, identify, max_wait)
    server: Server[Any] = Server(
        "reprieve",
        version=version("reprieve"),
        instructions=_INSTRUCTIONS,
        on_list_tools=handlers.list_tools,
        # Without this, the SDK lists the tools before every call, to check headers that we never read.
        get_tool_input_schema=lambda _name: None,
    )
    server.add_request_handler("tools/call", CallToolRequestParams, handlers.call_tool)
    tasks.serve_tasks(server, conversations, identify)
    return server


def _as_mcp_tool(tool: ToolInfo) -> Tool:
    return Tool(
        name=tool.name,
        description=tool.description,
        input_schema=tool.parameters,
        annotations=ToolAnnotations(idempotent_hint=tool.idempotent),
    )


class _Handlers:
    def __init__(
        self, client: AsyncClient, conversations: Conversations, identify: tasks.Identify, max_wait: float
    ) -> None:
        self._client, self._conversations = client, conversations
        self._identify, self._max_wait = identify, max_wait

    async def list_tools(self, _context: tasks.Context, _params: object) -> ListToolsResult:
        try:
            published = await self._client.tools()
        except ReprieveError as error:
            raise MCPError(INTERNAL_ERROR, str(error)) from None
        return ListToolsResult(tools=[_as_mcp_tool(tool) for tool in offered_tools(published)])

    async def call_tool(self, context: tasks.Context, params: CallToolRequestParams) -> Result:
        name, args = params.name, params.arguments or {}
        try:
            caller = self._identify(context)
            if name in JOB_TOOL_NAMES:
                run = await self._conversations.run_of(caller, fresh=True)
                async with self._conversations.run_holding(caller, args.get("id")) as holder:
                    result = result_of_reply(await use_job_tool(holder or run, name, args, self._max_wait))
                if name == "job_wait" and args.get("id") is None:
                    return result  # It has just reported what has ended.
            else:
                run, outcome = await self._call(caller, name, args, tasks.takes_tasks(context))
                if tasks.is_task(outcome) and not outcome.done:
                    return await tasks.new_task(run, outcome.id)
                result = result_of(outcome)
        except ReprieveError as error:
            doubt = " It may have started: check before repeating it." if error.call_id else ""
            return result_of_reply(JobToolReply(f"[{name[:200]} failed: {error}.{doubt}]", is_error=True))
        with suppress(Unreachable):  # The result in hand must get through. Completions keep.
            result = with_completions(result, await collect_completions(run, sent_elsewhere=tasks.is_task))
        return result

    async def _call(
        self, caller: Caller, name: str, args: dict[str, Any], takes_tasks: bool
    ) -> tuple[AsyncRun, Outcome]:
        args, background = await split_background(name, args, self._client.tools)
        # Clients wait out a task before the model's next turn, and this command needs the model's input.
        as_task = takes_tasks and not (name == "shell" and args.get("interactive"))
        call: Callable[[AsyncRun], Awaitable[Outcome]] = partial(
            AsyncRun.call,
            tool=name,
            args=args,
            max_soft=self._max_wait,
            background=background,
            call_id=tasks.task_call_id() if as_task else None,
        )
        run = await self._conversations.run_of(caller)
        try:
            return run, await call(run)
        except (RunClosed, NotFound):
            run = await self._conversations.run_of(caller, fresh=True)
            return run, await call(run)
