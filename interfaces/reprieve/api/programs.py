"""Routes for a program's own commands and files."""

from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from reprieve.api import bodies
from reprieve.api.problems import FileProblem, Interrupted
from reprieve.api.replies import reply
from reprieve.api.requests import Attached, GuardedRoute, Id, while_wanted
from reprieve.api.streams import GIVES_BYTES, TAKES_BYTES, body_of, streamed
from reprieve.client import computer
from reprieve.client.backend import RunBackend
from reprieve.client.program_calls import contents_of, discard
from reprieve.client.wire import Executed, Packed, Stream
from reprieve_scheduler import ids
from reprieve_scheduler.storage.parcels import Parcel

router = APIRouter(prefix="/runs/{run}", route_class=GuardedRoute)

FilePath = Annotated[str, Query(description="Relative to the workspace.", min_length=1, max_length=4096)]


@contextmanager
def _of_the_runs_files() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise FileProblem(error) from None


@router.post("/exec", response_model=Executed)
async def execute(request: Request, handle: Attached, body: bodies.Command) -> Response:
    """Run a command apart from the shell's state, and answer at its end. It outlives the connection."""
    call_id = ids.new_id() + ids.new_id() if body.call_id is None else body.call_id
    executing = computer.execute(handle, body.command, body.cwd, body.env, body.input, body.timeout, call_id)
    try:
        with _of_the_runs_files():
            ended = await while_wanted(request, executing)
    except Interrupted as error:
        error.call_id = call_id
        raise
    stdout, stderr = (_stream(handle.id, parcel) for parcel in (ended.stdout, ended.stderr))
    return reply(Executed(ended.outcome.exit_code, stdout, stderr, ended.masked, ended.outcome))


def _stream(run: str, parcel: Parcel) -> Stream:
    if parcel.stored:
        return Stream(parcel.size, url=f"/v1/runs/{run}/parcels/{parcel.stored}")
    try:
        return Stream(parcel.size, text=parcel.inline().decode())
    except UnicodeDecodeError:
        return Stream(parcel.size, base64=parcel.base64)


@router.put("/files", status_code=204, **TAKES_BYTES)
async def upload(request: Request, handle: Attached, path: FilePath) -> None:
    """Make the body a file of the run's, all at once or not at all. Its parents are made."""
    await handle.require_fit(int(request.headers.get("content-length", 0)))
    with _of_the_runs_files():
        await computer.upload(handle, path, body_of(request))


@router.get("/files", **GIVES_BYTES)
async def download(request: Request, handle: Attached, path: FilePath) -> Response:
    """A file of the run's, byte for byte."""
    with _of_the_runs_files():
        return await sent_once(handle, await while_wanted(request, computer.parcel_from(handle, path)))


async def sent_once(handle: RunBackend, parcel: Parcel) -> Response:
    """It is then deleted."""

    async def once() -> AsyncIterator[bytes]:
        try:
            async for chunk in contents_of(handle, parcel):
                yield chunk
        finally:
            await discard(handle, parcel)

    return await streamed(once(), parcel.size)


@router.post("/parcels", tags=["for the Python client"], **TAKES_BYTES)
async def pack(request: Request, handle: Attached) -> Packed:
    """Put the body in the store for a call, unless it is small and holds no secret."""
    parcel = await handle.pack(body_of(request))
    return Packed(parcel.size, parcel.stored)


@router.get("/parcels/{name}", **GIVES_BYTES)
async def fetch_parcel(handle: Attached, name: Id) -> Response:
    """A command's long output. It is kept until it is deleted, or until soon after the run closes."""
    return await streamed(handle.fetch(name))


@router.delete("/parcels/{name}", status_code=204)
async def discard_parcel(handle: Attached, name: Id) -> None:
    """Delete it from the store."""
    await handle.discard(name)
