"""Routes with which the Python client builds a model's replies itself. Other programs use `/tool-calls`."""

from fastapi import APIRouter, Response

from reprieve.api import bodies
from reprieve.api.replies import described, reply
from reprieve.api.requests import Attached, GuardedRoute, Id
from reprieve.client.wire import Collected, Run, Taken
from reprieve_scheduler.results.output_text import Shown

router = APIRouter(prefix="/runs/{run}", route_class=GuardedRoute, tags=["for the Python client"])


@router.post("/notes", response_model=Run)
async def take_notes(handle: Attached, body: bodies.Notes) -> Response:
    """Say what became of earlier replies. Like any request, it keeps the run from being abandoned."""
    await handle.take_notes(body.received, body.undelivered, body.interrupted)
    return await described(handle)


@router.post("/completions/take", response_model=Taken)
async def take_completions(handle: Attached, body: bodies.Taking) -> Response:
    """Acknowledge the oldest completions and return them, so that no two readers get the same one."""
    async with handle.taking_completions(body.most, body.leave) as taken:
        return reply(Taken(*taken))


@router.post("/calls/{id}/shown")
async def mark_shown(handle: Attached, id: Id, body: bodies.Stretch) -> Shown:
    """Note that a model has read this part of a call's output. The reply is how far it had read before."""
    return await handle.mark_shown(id, body.start, body.stop)


@router.post("/calls/{id}/printed")
async def find_line(handle: Attached, id: Id, body: bodies.Search) -> str | None:
    """The latest line after `cursor` that holds the text that a wait was for."""
    return await handle.find_line(id, body.until, body.cursor or 0)


@router.post("/calls/{id}/collect", response_model=Collected)
async def collect(handle: Attached, id: Id) -> Response:
    """The call as an MCP task. If it is final, it is acknowledged, unless a model has been told of it."""
    return reply(Collected(*await handle.collect(id)))
