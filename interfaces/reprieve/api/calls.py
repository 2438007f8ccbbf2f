"""Routes for calls, jobs and completions."""

import asyncio
import math
import time
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Annotated

from fastapi import APIRouter, Query, Request
from fastapi.responses import StreamingResponse
from fastapi.sse import KEEPALIVE_COMMENT, format_sse_event

from reprieve.api import bodies, replies
from reprieve.api.problems import Interrupted, problem_of
from reprieve.api.requests import Attached, GuardedRoute, Id, while_wanted
from reprieve.client.async_run import AsyncRun
from reprieve.client.internals import catalog_of, ledger_of, let_calls_outlive_callers, unseen_completions
from reprieve.toolcalls.calling import reply_to
from reprieve.toolcalls.job_tools import JOB_TOOL_NAMES
from reprieve_scheduler import ids
from reprieve_scheduler.dispatch.arguments import BadArguments, encode_arguments
from reprieve_scheduler.dispatch.waiting import WORKER_MARGIN
from reprieve_scheduler.encoding import to_json
from reprieve_scheduler.errors import ReprieveError, UsageError
from reprieve_scheduler.results.outcome import Output

router = APIRouter(prefix="/runs/{run}", route_class=GuardedRoute)

_EVENTS = "text/event-stream"
_PING_EVERY = 15


@router.post("/calls")
async def call(request: Request, handle: Attached, body: bodies.NewCall) -> replies.Outcome:
    """Answers at the result or the soft limit, whichever is first. The call outlives the connection."""
    if body.tool in JOB_TOOL_NAMES:
        raise UsageError(f"{body.tool} is a job tool: POST it to /v1/runs/{handle.id}/job-tools/{body.tool}")
    try:
        encode_arguments(body.args or {}, (await catalog_of(handle)).rules)
    except BadArguments as error:
        raise UsageError(str(error)) from None
    call_id = ids.new_call_id() if body.call_id is None else body.call_id
    options = body.model_dump(exclude={"tool", "args", "call_id"}, exclude_none=True)
    let_calls_outlive_callers(handle)
    try:
        outcome = await while_wanted(request, handle.call(body.tool, body.args, call_id=call_id, **options))
    except Interrupted as error:
        error.call_id = call_id
        if body.call_id is None:
            await _make_job(handle, ids.id_of_call(handle.id, call_id))
        raise
    return replies.Outcome.of(outcome)


async def _make_job(run: AsyncRun, id: str) -> None:
    """Its caller has no `call_id` to ask again with, so the result must come as a completion."""
    ledger = ledger_of(run)
    with suppress(ReprieveError):
        await ledger.promote(run.id, id, force=False, gone=True)
        await asyncio.sleep(WORKER_MARGIN)
        await ledger.promote(run.id, id, force=True, gone=True)


@router.get("/calls/{id}")
async def get_call(handle: Attached, id: Id) -> replies.Outcome:
    """The call as it stands. Never acknowledges."""
    return replies.Outcome.of(await handle.get(id))


@router.get("/calls/{id}/output")
async def read_output(
    handle: Attached,
    id: Id,
    cursor: Annotated[int, Query(ge=0, le=bodies.LARGEST_COUNT)] = 0,
    limit: bodies.Count | None = None,
) -> Output:
    return await handle.output(id, cursor, limit=limit)


@router.post("/calls/{id}/wait")
async def wait(
    request: Request, handle: Attached, id: Id, body: bodies.Wait | None = None
) -> replies.Outcome:
    """The final outcome, which this acknowledges, or the call as it stands after `timeout`."""
    body = body or bodies.Wait()
    return replies.Outcome.of(await while_wanted(request, handle.wait(id, body.timeout, until=body.until)))


@router.post("/calls/{id}/send")
async def send(handle: Attached, id: Id, body: bodies.Input) -> Output | None:
    """Write to a command started with `interactive` or `tty`. With `wait`, the reply is what it answers."""
    return await handle.send(id, **body.model_dump(exclude_none=True))


@router.post("/calls/{id}/cancel")
async def cancel(handle: Attached, id: Id) -> replies.Outcome:
    """Answers once the call has stopped. A job's outcome still arrives as a completion."""
    return replies.Outcome.of(await handle.cancel(id))


@router.get("/jobs")
async def list_jobs(handle: Attached) -> list[replies.Outcome]:
    return [replies.Outcome.of(job) for job in await handle.jobs()]


@router.post("/job-tools/{name}")
async def use_job_tool(
    request: Request, handle: Attached, name: bodies.JobTool, body: bodies.JobToolCall | None = None
) -> replies.ToolReply:
    """A model's own call of a job tool. Jobs whose endings it reports are acknowledged."""
    reply = await while_wanted(request, reply_to(handle, name, (body and body.args) or {}))
    return replies.ToolReply(reply.text, reply.is_error)


# The schema leaves the event stream out, or generated types would make every caller allow for it.
@router.get("/completions", response_model=list[replies.Outcome])
async def list_completions(
    request: Request, handle: Attached, timeout: bodies.Timeout | None = None
) -> list[replies.Outcome] | StreamingResponse:
    """The finished jobs that are not yet acknowledged, waiting up to `timeout` for one.

    With `Accept: text/event-stream`, each is a `completion` event, until `timeout` or the run's end.
    """
    if _EVENTS in request.headers.get("accept", ""):
        events = _events(request, handle, time.monotonic() + (math.inf if timeout is None else timeout))
        unbuffered = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
        return StreamingResponse(events, media_type=_EVENTS, headers=unbuffered)
    return [replies.Outcome.of(job) for job in await while_wanted(request, handle.completions(timeout or 0))]


async def _events(request: Request, run: AsyncRun, end_at: float) -> AsyncIterator[bytes]:
    sent: set[str] = set()
    try:
        while True:
            seconds = min(_PING_EVERY, end_at - time.monotonic())
            new, closed = await while_wanted(request, unseen_completions(run, sent, seconds))
            for id in new:
                yield _event("completion", replies.Outcome.of(await run.get(id)))
            sent.update(new)
            if closed or time.monotonic() >= end_at:
                yield _event("end", {"closed": closed})
                return
            if not new:
                yield KEEPALIVE_COMMENT
    except ReprieveError as error:
        yield _event("problem", problem_of(error)[1])


def _event(name: str, data: object) -> bytes:
    return format_sse_event(event=name, data_str=to_json(data).decode())


@router.post("/completions/{id}/ack", status_code=204)
async def ack(handle: Attached, id: Id) -> None:
    """Take a completion off the channel. The outcome stays readable."""
    await handle.ack(id)
