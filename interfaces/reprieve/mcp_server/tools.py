"""The server itself: it lists the tools and calls them, over either transport."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

from mcp import MCPError
from mcp.server import NotificationOptions, Server
from mcp.server.models import InitializationOptions
from mcp_types import INTERNAL_ERROR, CallToolRequestParams, ListToolsResult, Tool, ToolAnnotations

from reprieve.client.backend import Backend, Principal
from reprieve.mcp_server import tasks
from reprieve.mcp_server.content import fitted
from reprieve.mcp_server.conversations import Conversations
from reprieve.mcp_server.progress import reporting_progress
from reprieve.mcp_server.results import Result, result_of
from reprieve.mcp_server.tool_changes import ToolChanges
from reprieve.toolcalls.calling import reply_to, with_completions
from reprieve.toolcalls.job_tools import JOB_TOOL_NAMES
from reprieve.toolcalls.offered_tools import check_choice, is_chosen, offered_tools
from reprieve.toolcalls.portable import own_name
from reprieve.toolcalls.reply import ToolReply
from reprieve.toolcalls.reports import TASK_PREFIX, is_new_task
from reprieve_scheduler import ids
from reprieve_scheduler.dispatch.toolspec import ToolInfo
from reprieve_scheduler.errors import NotFound, ReprieveError, RunClosed
from reprieve_scheduler.settings.model import Settings

_INSTRUCTIONS = (
    "A slow call is not killed: it goes on as a job, and you get the job's id and its output so far. "
    "Do not repeat it. Carry on with other work: its result comes with a later tool result. "
    "Before you finish, use job_wait for any job whose result you need."
)


@dataclass(frozen=True)
class Options:
    workspace: str
    max_wait: float
    tools: Sequence[str]
    """The names or globs to offer."""


class _Server(Server[Any]):
    def create_initialization_options(
        self, notification_options: NotificationOptions | None = None, *args: Any, **kwargs: Any
    ) -> InitializationOptions:
        """The SDK's HTTP transport has no other way to declare that the tools may change."""
        return super().create_initialization_options(NotificationOptions(tools_changed=True), *args, **kwargs)


async def build_server(
    backend: Backend, conversations: Conversations, identify: tasks.Identify, options: Options
) -> Server[Any]:
    unconfined = backend.acting_for(Principal("agent"))
    # Reading the tools now makes a wrong address fail here, and not in the model's first call.
    if published := await unconfined.tools():
        check_choice("--tools", options.tools, published)

    async def everyones() -> object:
        offered = offered_tools(await unconfined.tools(), options.tools)
        return offered, {name: rule.tools for name, rule in (await backend.rules()).tenant_rules.items()}

    changes, room = ToolChanges(everyones, await everyones()), Settings().output_chars
    handlers = _Handlers(conversations, identify, options)

    async def list_tools(context: tasks.Context, _params: object) -> ListToolsResult:
        try:
            await changes.note_listing(context)
            own = await conversations.backend_of(identify(context)).tools()
            return ListToolsResult(tools=[_as_mcp_tool(tool) for tool in offered_tools(own, options.tools)])
        except ReprieveError as error:
            raise MCPError(INTERNAL_ERROR, str(error)) from None

    async def call_tool(context: tasks.Context, params: CallToolRequestParams) -> Result:
        return fitted(await handlers.call_tool(context, params), context.protocol_version, room)

    server = _Server(
        "reprieve",
        version=version("reprieve"),
        instructions=_INSTRUCTIONS,
        on_list_tools=list_tools,
        on_subscriptions_listen=changes.listen,
        # Without this, the SDK lists the tools before every call, to check headers that we never read.
        get_tool_input_schema=lambda _name: None,
    )
    server.add_request_handler("tools/call", CallToolRequestParams, call_tool)
    tasks.serve_tasks(server, conversations, identify, room)
    return server


def _as_mcp_tool(tool: ToolInfo) -> Tool:
    return Tool(
        name=tool.name,
        description=tool.description,
        input_schema=tool.parameters,
        annotations=ToolAnnotations.model_validate(
            {"readOnlyHint": False, "idempotentHint": tool.idempotent} | tool.hints
        ),
    )


class _Handlers:
    def __init__(self, conversations: Conversations, identify: tasks.Identify, options: Options) -> None:
        self._conversations = conversations
        self._identify, self._max_wait, self._chosen = identify, options.max_wait, options.tools

    async def call_tool(self, context: tasks.Context, params: CallToolRequestParams) -> Result:
        name, args = params.name, params.arguments or {}
        try:
            name = await own_name(name, self._conversations.backend_of(self._identify(context)).tools)
            if name not in JOB_TOOL_NAMES and not is_chosen(name, self._chosen):
                refusal = f"[{name[:200]} was refused: it is not offered here.]"
                return result_of(ToolReply(refusal, is_error=True))
            with reporting_progress(context):
                try:
                    # A job tool would not notice that its run was closed, so it always looks the run up.
                    return await self._call(context, name, args, fresh=name in JOB_TOOL_NAMES)
                except (RunClosed, NotFound):
                    return await self._call(context, name, args, fresh=True)
        except ReprieveError as error:
            doubt = " It may have started: check before repeating it." if error.call_id else ""
            return result_of(ToolReply(f"[{name[:200]} failed: {error}.{doubt}]", is_error=True))

    async def _call(self, context: tasks.Context, name: str, args: dict[str, Any], fresh: bool) -> Result:
        caller, is_job_tool = self._identify(context), name in JOB_TOOL_NAMES
        run = await self._conversations.run_of(caller, fresh=fresh)
        # A client waits a task out before the model's next turn, and with these the model wants one sooner.
        sooner = ("wait", "until", *(("interactive", "tty") if name == "shell" else ()))
        as_task = tasks.takes_tasks(context) and not any(map(args.get, sooner)) and args.get("wait") != 0
        reply = await reply_to(
            await self._conversations.run_holding(caller, is_job_tool and args.get("id")) or run,
            name,
            args,
            call_id=ids.new_call_id(TASK_PREFIX) if as_task else None,
            max_wait=self._max_wait,
            max_job_wait=self._max_wait,
        )
        if not is_job_tool and (own := reply.outcomes) and is_new_task(own[0]):
            return await tasks.new_task(run, own[0].id)
        if name == "job_wait" and args.get("id") is None:
            return result_of(reply)  # It has just reported what has ended.
        return result_of(*await with_completions(run, reply))
