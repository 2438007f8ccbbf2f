"""The one path from a tool call, as a model wrote it, to its reply."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from reprieve.client.async_run import AsyncRun
from reprieve.toolcalls.job_tools import JOB_TOOL_NAMES, take_completions, use_job_tool
from reprieve.toolcalls.offered_tools import split_background
from reprieve.toolcalls.reply import ToolReply, reply_of
from reprieve_scheduler.dispatch.arguments import BadArguments
from reprieve_scheduler.errors import Unreachable

Arguments = str | Mapping[str, Any]

# A model may well wait on a server that never ends.
_LONGEST_JOB_WAIT = 600.0


async def reply_to(
    run: AsyncRun,
    name: str,
    arguments: Arguments,
    *,
    call_id: str | None = None,
    max_wait: float | None = None,
    max_job_wait: float = _LONGEST_JOB_WAIT,
) -> ToolReply:
    """A model's mistake is a reply, so that the model can correct it."""
    try:
        args = _parsed(arguments)
        if name in JOB_TOOL_NAMES:
            return await use_job_tool(run, name, args, min(max_job_wait, max_wait or max_job_wait))
        args, background = await split_background(run, name, args)
    except BadArguments as error:
        return ToolReply(f"[{name[:200]} was refused: {error}.]", is_error=True)
    return reply_of(await run.call(name, args, background=background, call_id=call_id, max_soft=max_wait))


async def with_completions(run: AsyncRun, reply: ToolReply) -> list[ToolReply]:
    """The reply, and then the jobs that have ended, if any have."""
    # If Redis is away, the reply in hand must still get through. The completions stay for a later one.
    with suppress(Unreachable):
        if (ended := await take_completions(run, leave_tasks=True)).text:
            return [reply, ended]
    return [reply]


def _parsed(arguments: Arguments) -> Mapping[str, Any]:
    try:
        args = json.loads(arguments.strip() or "{}") if isinstance(arguments, str) else arguments
    except (ValueError, RecursionError) as error:
        raise BadArguments(f"its arguments are not valid JSON: {error}") from None
    if not isinstance(args, Mapping):
        raise BadArguments("its arguments must be a JSON object")
    return args
