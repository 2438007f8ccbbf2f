"""Routes for a workspace that a run owns."""

from fastapi import APIRouter, Request, Response

from reprieve.api import bodies
from reprieve.api.programs import sent_once
from reprieve.api.requests import Attached, GuardedRoute, while_wanted
from reprieve.api.streams import GIVES_BYTES
from reprieve.client import owned
from reprieve.client.wire import Snapshot

router = APIRouter(prefix="/runs/{run}", route_class=GuardedRoute)


@router.post("/snapshots")
async def take_snapshot(request: Request, handle: Attached) -> Snapshot:
    """Save the run's files and shell state. For a run that was abandoned, it names what was saved then."""
    return Snapshot(await while_wanted(request, owned.snapshot(handle)))


@router.put("/workspace", status_code=204)
async def restore_snapshot(request: Request, handle: Attached, body: bodies.Restoring) -> None:
    """Replace the run's files and shell state with a snapshot's, all at once or not at all."""
    await while_wanted(request, owned.restore(handle, body.snapshot))


@router.get("/diff", **GIVES_BYTES)
async def get_diff(request: Request, handle: Attached, since: str | None = None) -> Response:
    """A patch for `git apply`, from the run's source or from the snapshot `since`."""
    return await sent_once(handle, await while_wanted(request, owned.patch_of(handle, since)))
