"""The Tasks extension. A task is a promoted call, so the ledger is its only store."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from typing import Any

from mcp import MCPError
from mcp.server import Server, ServerRequestContext
from mcp_types import INTERNAL_ERROR, INVALID_PARAMS, MISSING_REQUIRED_CLIENT_CAPABILITY, RequestParams
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from reprieve.client.async_run import AsyncRun
from reprieve.client.backend import Dates
from reprieve.mcp_server.content import fitted
from reprieve.mcp_server.conversations import Caller, Conversations
from reprieve.mcp_server.results import Result, result_of
from reprieve.toolcalls.reply import reply_of
from reprieve.toolcalls.reports import mark_shown, state_of
from reprieve_scheduler.errors import NotFound, ReprieveError
from reprieve_scheduler.results.job_state import may_never_end
from reprieve_scheduler.results.outcome import Outcome

Context = ServerRequestContext[Any, Any]
Identify = Callable[[Context], Caller]

_EXTENSION = "io.modelcontextprotocol/tasks"
_POLL_MS = 500
_TASK_STATUS = {"queued": "working", "running": "working", "cancelled": "cancelled"}


class _TaskParams(RequestParams):
    task_id: str


def takes_tasks(context: Context) -> bool:
    declared = context.session.client_capabilities
    extensions = (declared.extensions if declared else None) or {}
    return context.protocol_version in MODERN_PROTOCOL_VERSIONS and _EXTENSION in extensions


async def new_task(run: AsyncRun, id: str) -> Result:
    return _task(*await run.backend.collect(id)) | {"resultType": "task"}


def _task(outcome: Outcome, dates: Dates) -> Result:
    return {
        "taskId": outcome.id,
        "status": _TASK_STATUS.get(outcome.status, "completed"),
        "statusMessage": _status_message(outcome),
        "createdAt": _date(dates.submitted),
        "lastUpdatedAt": _date(dates.updated),
        "ttlMs": int((dates.kept_until - dates.submitted) * 1000),
        "pollIntervalMs": _POLL_MS,
    }


def _date(moment: float) -> str:
    return datetime.fromtimestamp(moment, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def _status_message(outcome: Outcome) -> str:
    state = state_of(outcome)
    last_line = outcome.output.rstrip().rpartition("\n")[2][-200:]
    return f"{state}: {last_line}" if last_line else state


def serve_tasks(server: Server[Any], conversations: Conversations, identify: Identify, room: int) -> None:
    @asynccontextmanager
    async def run_holding(context: Context, id: str) -> AsyncIterator[AsyncRun]:
        if not takes_tasks(context):
            needed: Result = {"requiredCapabilities": {"extensions": {_EXTENSION: {}}}}
            raise MCPError(MISSING_REQUIRED_CLIENT_CAPABILITY, f"declare the extension {_EXTENSION}", needed)
        try:
            if not (run := await conversations.run_holding(identify(context), id)):
                raise NotFound
            yield run
        except NotFound:
            raise MCPError(INVALID_PARAMS, f"there is no task {id[:100]!r}: check its id") from None
        except ReprieveError as error:
            raise MCPError(INTERNAL_ERROR, str(error)) from None

    async def get(context: Context, params: _TaskParams) -> Result:
        async with run_holding(context, params.task_id) as run:
            outcome, dates = await run.backend.collect(params.task_id)
            task = _task(outcome, dates)
            # The client would wait a stuck job out. So its notice ends the task, and it goes on as a job.
            if task["status"] == "working" and (dates.told or may_never_end(outcome)):
                task["status"] = "completed"
            if task["status"] == "completed":
                if not dates.told:
                    await mark_shown(run, outcome)
                task["result"] = fitted(result_of(reply_of(outcome)), context.protocol_version, room)
        return task

    async def update(context: Context, params: _TaskParams) -> Result:
        """Our tasks never ask for input, and the extension says to ignore input that was not asked for."""
        async with run_holding(context, params.task_id) as run:
            await run.get(params.task_id)
        return {}

    async def cancel(context: Context, params: _TaskParams) -> Result:
        async with run_holding(context, params.task_id) as run:
            await run.cancel(params.task_id)
            await run.ack(params.task_id)
        return {}

    server.extensions[_EXTENSION] = {}
    for method, handler in (("tasks/get", get), ("tasks/update", update), ("tasks/cancel", cancel)):
        server.add_request_handler(method, _TaskParams, handler)
