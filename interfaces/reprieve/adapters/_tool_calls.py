"""Executes a tool call as a model wrote it."""

import json
from collections.abc import Coroutine, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, overload

from reprieve.adapters._either_run import async_side, in_manner_of
from reprieve.client.async_run import AsyncRun, AsyncStep
from reprieve.client.blocking import Run
from reprieve.toolcalls.job_tools import JOB_TOOL_NAMES, collect_completions, use_job_tool
from reprieve.toolcalls.offered_tools import split_background
from reprieve_scheduler.errors import Unreachable, UsageError
from reprieve_scheduler.results.outcome import Outcome

Arguments = str | Mapping[str, Any]

# A model may well wait on a server that never ends.
_LONGEST_JOB_WAIT = 600.0


@dataclass(frozen=True)
class ToolReply:
    text: str
    """What the model should read."""
    is_error: bool = False
    outcomes: list[Outcome] = field(default_factory=list)
    """The calls and jobs that `text` reports."""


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
    return in_manner_of(run, _execute_and_collect(async_side(run), name, arguments, call_id))


async def _execute_and_collect(
    run: AsyncRun, name: str, arguments: Arguments, call_id: str | None
) -> ToolReply:
    reply = await execute(run, name, arguments, call_id=call_id)
    with suppress(Unreachable):  # The completions keep, whereas this reply would be lost.
        if (ended := await collect_completions(run)).text:
            return ToolReply(f"{reply.text}\n\n{ended.text}", reply.is_error, reply.outcomes + ended.outcomes)
    return reply


async def execute(
    run: AsyncRun,
    name: str,
    arguments: Arguments,
    *,
    call_id: str | None = None,
    max_wait: float | None = None,
) -> ToolReply:
    """A model's mistake is a reply, so that the model can correct it."""
    try:
        args = _parsed(arguments)
        if name not in JOB_TOOL_NAMES:
            args, background = await split_background(name, args, run.tools)
    except UsageError as error:
        return ToolReply(f"[{name[:200]} was refused: {error}.]", is_error=True)
    if name in JOB_TOOL_NAMES:
        limits = (_LONGEST_JOB_WAIT, max_wait, await _seconds_left(run) if name == "job_wait" else None)
        reply = await use_job_tool(run, name, args, min(limit for limit in limits if limit is not None))
        return ToolReply(reply.text, reply.is_error, reply.outcomes)
    outcome = await run.call(name, args, background=background, call_id=call_id, max_soft=max_wait)
    return ToolReply(str(outcome), outcome.done and outcome.status != "succeeded", [outcome])


def images_in(outcomes: list[Outcome]) -> list[tuple[str, str]]:
    """Each image's media type and base64 data."""
    blocks = (block for outcome in outcomes for block in outcome.attachments)
    return [(block["mimeType"], block["data"]) for block in blocks if block["type"] == "image"]


def _parsed(arguments: Arguments) -> Mapping[str, Any]:
    try:
        args = json.loads(arguments.strip() or "{}") if isinstance(arguments, str) else arguments
    except (ValueError, RecursionError) as error:
        raise UsageError(f"its arguments are not valid JSON: {error}") from None
    if not isinstance(args, Mapping):
        raise UsageError("its arguments must be a JSON object")
    return args


async def _seconds_left(run: AsyncRun) -> float | None:
    """To the end of the step under way, whoever began it, or else of the run."""
    step = (await run._apply("read_run"))["run"].get("step", {})
    return (await AsyncStep(run, step.get("index", 0)).remaining()).seconds
