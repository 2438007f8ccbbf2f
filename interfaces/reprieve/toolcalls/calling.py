"""The one path from a tool call, as a model wrote it, to its reply."""

import json
import math
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from reprieve.client.async_run import AsyncRun
from reprieve.toolcalls import controls
from reprieve.toolcalls.job_tools import JOB_TOOL_NAMES, use_job_tool
from reprieve.toolcalls.portable import own_name
from reprieve.toolcalls.reply import ToolReply, reply_of
from reprieve.toolcalls.reports import is_new_task, report, take_completions
from reprieve.toolcalls.until import report_text
from reprieve_scheduler.dispatch.arguments import BadArguments
from reprieve_scheduler.dispatch.schema_checks import ArgumentChecker
from reprieve_scheduler.dispatch.toolspec import ToolInfo, ToolSpec
from reprieve_scheduler.errors import Unreachable
from reprieve_scheduler.results.outcome import Outcome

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
    outlives_caller: bool = False,
) -> ToolReply:
    """A model's mistake is a reply, so that the model can correct it."""
    name = await own_name(name, run.tools)
    try:
        args = _parsed(arguments)
        if name in JOB_TOOL_NAMES:
            return await use_job_tool(run, name, args, min(max_job_wait, max_wait or max_job_wait))
        tool = await _published(run, name) if args.keys() & controls.SCHEMAS else None
        own, asked = controls.split_controls(args, tool)
    except BadArguments as error:
        return ToolReply(f"[{name[:200]} was refused: {error}.]", is_error=True)
    limits, began = {"soft": asked.wait, "max_soft": max_wait}, time.monotonic()
    outcome = await run.backend.call(
        name,
        own,
        call_id,
        limits,
        background=asked.background,
        until=asked.until,
        by_model=True,
        outlives_caller=outlives_caller,
    )
    if outcome.status == "refused" and not outcome.expiry:
        outcome = await _naming_the_controls(run, outcome, own)
    if outcome.done or is_new_task(outcome):
        return reply_of(outcome)
    if asked.until:
        with suppress(Unreachable):  # The model must still learn the job's id.
            reply = await report_text(run, outcome, asked.until, began + (max_wait or math.inf))
            return replace(reply_of((reply.outcomes or [outcome])[0]), text=reply.text)
    return ToolReply(await report(run, outcome), outcomes=[outcome])


async def with_completions(run: AsyncRun, reply: ToolReply) -> list[ToolReply]:
    """The reply, and then the jobs that have ended, if any have."""
    # If Redis is away, the reply in hand must still get through. The completions stay for a later one.
    with suppress(Unreachable):
        if (ended := await take_completions(run, leave_tasks=True)).text:
            return [reply, ended]
    return [reply]


async def _published(run: AsyncRun, name: str) -> ToolInfo | None:
    return next((tool for tool in await run.tools() if tool.name == name), None)


async def _naming_the_controls(run: AsyncRun, refusal: Outcome, args: dict[str, Any]) -> Outcome:
    """A refusal for an unknown name lists the tool's own arguments, and the model was offered more."""
    tool = await _published(run, refusal.tool)
    schema = controls.with_controls(tool).parameters if tool and not tool.unavailable else {}
    if schema.get("additionalProperties") is not False or "patternProperties" in schema:
        return refusal
    names = {"properties": {name: {} for name in schema.get("properties", ())}, "additionalProperties": False}
    try:
        ArgumentChecker(ToolSpec(name=refusal.tool, parameters=names)).check(dict.fromkeys(map(str, args)))
    except BadArguments as error:
        return replace(refusal, error=str(error))
    return refusal


def _parsed(arguments: Arguments) -> Mapping[str, Any]:
    try:
        args = json.loads(arguments.strip() or "{}") if isinstance(arguments, str) else arguments
    except (ValueError, RecursionError) as error:
        raise BadArguments(f"its arguments are not valid JSON: {error}") from None
    if not isinstance(args, Mapping):
        raise BadArguments("its arguments must be a JSON object")
    return args
