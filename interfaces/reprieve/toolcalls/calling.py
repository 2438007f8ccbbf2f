"""The one path from a tool call, as a model wrote it, to its reply."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from reprieve.client.async_run import AsyncRun
from reprieve.client.internals import as_model, catalog_of
from reprieve.toolcalls import controls
from reprieve.toolcalls.job_tools import JOB_TOOL_NAMES, use_job_tool
from reprieve.toolcalls.portable import own_name
from reprieve.toolcalls.reply import ToolReply, reply_of
from reprieve.toolcalls.reports import is_new_task, report, take_completions
from reprieve.toolcalls.waiting import has_printed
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
    soft = asked.wait
    if soft and await _is_killed_at_soft_limit(run, name):
        # A model says only how long it will wait. It does not move a limit that kills.
        max_wait, soft = min(soft, max_wait or soft), None
    outcome = await as_model(run).call(
        name,
        own,
        soft=soft,
        max_soft=max_wait,
        background=asked.background,
        until=asked.until,
        call_id=call_id,
    )
    if outcome.status == "refused" and "unknown argument" in (outcome.error or ""):
        outcome = await _naming_the_controls(run, outcome, own)
    if outcome.done or is_new_task(outcome):
        return reply_of(outcome)
    printed = None
    with suppress(Unreachable):  # The model must still learn the job's id.
        printed = await has_printed(run, outcome, asked.until)
    return ToolReply(await report(run, outcome, printed=printed), outcomes=[outcome])


async def with_completions(run: AsyncRun, reply: ToolReply) -> list[ToolReply]:
    """The reply, and then the jobs that have ended, if any have."""
    # If Redis is away, the reply in hand must still get through. The completions stay for a later one.
    with suppress(Unreachable):
        if (ended := await take_completions(run, leave_tasks=True)).text:
            return [reply, ended]
    return [reply]


async def _published(run: AsyncRun, name: str) -> ToolInfo | None:
    return next((tool for tool in await run.tools() if tool.name == name), None)


async def _is_killed_at_soft_limit(run: AsyncRun, name: str) -> bool:
    catalog = await catalog_of(run)
    return (
        catalog.rule_for(name).on_soft or catalog.rules.categories[catalog.category_of(name)].on_soft
    ) == "kill"


async def _naming_the_controls(run: AsyncRun, refusal: Outcome, args: dict[str, Any]) -> Outcome:
    """The dispatcher's complaint lists the tool's own arguments, and the model was offered more."""
    try:
        if tool := await _published(run, refusal.tool):
            ArgumentChecker(
                ToolSpec(name=tool.name, parameters=controls.with_controls(tool).parameters)
            ).check(args)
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
