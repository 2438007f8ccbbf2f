"""Routes for snapshots as archives: tar files with zstd."""

from dataclasses import dataclass
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from reprieve.api.requests import GuardedRoute, Id, TokenBackend
from reprieve.api.streams import GIVES_BYTES, TAKES_BYTES, body_of, streamed

router = APIRouter(prefix="/snapshots", route_class=GuardedRoute)


@dataclass(frozen=True)
class Snapshot:
    id: str


@router.post("", status_code=201, **TAKES_BYTES)
async def upload_snapshot(
    request: Request,
    backend: TokenBackend,
    tenant: Annotated[str | None, Query(description="If given, it must be the token's.")] = None,
) -> Snapshot:
    """Keep the body, such as the output of `tar --zstd -c .`, as a snapshot that runs can start from."""
    return Snapshot(await (await backend.snapshots(tenant)).put(body_of(request)))


@router.get("/{id}", **GIVES_BYTES)
async def download_snapshot(backend: TokenBackend, id: Id) -> Response:
    """Its files, for `tar --zstd -x`."""
    return await streamed((await backend.snapshots()).get(id))


@router.delete("/{id}", status_code=204)
async def delete_snapshot(backend: TokenBackend, id: Id) -> None:
    """Delete it from the store. Runs that started from it go on."""
    await (await backend.snapshots()).delete(id)
