"""Routes for calls, jobs and completions."""

import math
import time
from collections.abc import AsyncIterator
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import StreamingResponse
from fastapi.sse import KEEPALIVE_COMMENT, format_sse_event

from reprieve.api import bodies
from reprieve.api.problems import Interrupted, problem_of
from reprieve.api.replies import encoded, reply
from reprieve.api.requests import Attached, GuardedRoute, Id, while_wanted
from reprieve.client.backend import ServedRun
from reprieve.client.wire import Stacks
from reprieve.toolcalls.job_tools import JOB_TOOL_NAMES
from reprieve_scheduler import ids
from reprieve_scheduler.dispatch.arguments import BadArguments, RefusedArguments, encode_arguments
from reprieve_scheduler.errors import ReprieveError, UsageError
from reprieve_scheduler.results.outcome import Outcome, Output

router = APIRouter(prefix="/runs/{run}", route_class=GuardedRoute)

_EVENTS = "text/event-stream"
_PING_EVERY = 15


@router.post("/calls", response_model=Outcome)
async def call(request: Request, handle: Attached, body: bodies.NewCall) -> Response:
    """Answers at the result or the soft limit, whichever is first. The call outlives the connection."""
    if body.tool in JOB_TOOL_NAMES:
        raise UsageError(f"{body.tool} is a job tool: POST it to /v1/runs/{handle.id}/tool-calls")
    try:
        encode_arguments(args := body.args or {}, await request.state.backend.rules())
    except BadArguments as error:
        raise UsageError(str(error)) from None
    call_id = ids.new_call_id() if body.call_id is None else body.call_id
    call_id = ids.RelayedCallId(call_id) if body.receipt else call_id
    limits = body.model_dump(include={"soft", "hard", "idle", "on_soft", "max_soft"})
    calling = handle.call(
        body.tool,
        RefusedArguments(body.refusal) if body.refusal else args,
        call_id,
        limits,
        background=bool(body.background),
        until=body.until,
        by_model=bool(body.by_model),
        outlives_caller=True,
    )
    try:
        return reply(await while_wanted(request, calling))
    except Interrupted as error:
        error.call_id = call_id
        raise


@router.get("/calls/{id}", response_model=Outcome)
async def get_call(handle: Attached, id: Id) -> Response:
    """The call as it stands. Never acknowledges."""
    return reply(await handle.get(id))


@router.get("/calls/{id}/output")
async def read_output(
    handle: Attached,
    id: Id,
    cursor: Annotated[int, Query(ge=0, le=bodies.LAST_POSITION)] = 0,
    limit: bodies.Count | None = None,
    pattern: str | None = None,
    tail: bodies.Count | None = None,
) -> Output:
    """Its output from `cursor` on, or the lines that match `pattern`, or its last. Never acknowledges."""
    return await handle.output(id, cursor, limit, pattern, tail)


@router.post("/calls/{id}/wait", response_model=Outcome)
async def wait(request: Request, handle: Attached, id: Id, body: bodies.Wait | None = None) -> Response:
    """The final outcome, which this acknowledges, or the call as it stands after `timeout`."""
    body = body or bodies.Wait()
    seconds = math.inf if body.timeout is None else body.timeout
    return reply(await while_wanted(request, handle.wait(id, seconds, body.until, body.cursor or 0)))


@router.post("/calls/{id}/send")
async def send(request: Request, handle: Attached, id: Id, body: bodies.Input) -> Output | None:
    """Write to a command started with `interactive` or `tty`. With `wait`, the reply is what it answers."""
    sending = handle.send(id, body.text, body.newline is not False, bool(body.eof), body.wait)
    return await while_wanted(request, sending)


@router.post("/calls/{id}/cancel", response_model=Outcome)
async def cancel(handle: Attached, id: Id) -> Response:
    """Answers once the call has stopped. A job's outcome still arrives as a completion."""
    return reply(await handle.cancel(id))


@router.post("/calls/{id}/interrupt", response_model=Outcome)
async def interrupt(handle: Attached, id: Id) -> Response:
    """Press Ctrl-C. Answers once the call has ended or waits again, or after 5 s at most."""
    return reply(await handle.interrupt(id))


@router.get("/calls/{id}/stacks")
async def read_stacks(handle: Attached, id: Id) -> Stacks:
    """A running call's processes, with the stack of each Python thread and task."""
    return Stacks(await handle.stacks(id))


@router.get("/jobs", response_model=list[Outcome])
async def list_jobs(handle: Attached, brief: bool = False) -> Response:
    """The run's jobs, oldest first. `brief` leaves large results out."""
    return reply(await handle.jobs(brief=brief))


# The schema leaves the event stream out, or generated types would make every caller allow for it.
@router.get("/completions", response_model=list[Outcome])
async def list_completions(
    request: Request, handle: Attached, timeout: bodies.Timeout | None = None
) -> Response:
    """The finished jobs that are not yet acknowledged, waiting up to `timeout` for one.

    With `Accept: text/event-stream`, each is a `completion` event, until `timeout` or the run's end.
    """
    if _EVENTS not in request.headers.get("accept", ""):
        return reply(await while_wanted(request, handle.completions(timeout or 0)))
    events = _events(request, handle, time.monotonic() + (math.inf if timeout is None else timeout))
    unbuffered = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
    return StreamingResponse(events, media_type=_EVENTS, headers=unbuffered)


async def _events(request: Request, run: ServedRun, end_at: float) -> AsyncIterator[bytes]:
    sent: set[str] = set()
    try:
        await run.hold()
        while True:
            seconds = min(_PING_EVERY, end_at - time.monotonic())
            new, closed = await while_wanted(request, run.new_completions(sent, seconds))
            for id in new:
                yield _event("completion", await run.get(id))
            sent.update(new)
            if closed or time.monotonic() >= end_at:
                yield _event("end", {"closed": closed})
                return
            if not new:
                yield KEEPALIVE_COMMENT
    except ReprieveError as error:
        yield _event("problem", problem_of(error)[1])
    finally:
        await run.detach()


def _event(name: str, data: object) -> bytes:
    return format_sse_event(event=name, data_str=encoded(data).decode())


@router.post("/completions/{id}/ack", status_code=204)
async def ack(handle: Attached, id: Id) -> None:
    """Take a completion off the channel. The outcome stays readable."""
    await handle.ack(id)
