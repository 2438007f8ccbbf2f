"""Bodies of any size, which pass through the server a piece at a time."""

from collections.abc import AsyncIterator
from typing import Any

from fastapi import HTTPException, Request
from fastapi.responses import StreamingResponse
from starlette.requests import ClientDisconnect

from reprieve_scheduler.storage.parcels import CHUNK, in_chunks

_BYTES = {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}
TAKES_BYTES: dict[str, Any] = {"openapi_extra": {"requestBody": {"content": _BYTES}}}
GIVES_BYTES: dict[str, Any] = {"response_class": StreamingResponse, "responses": {200: {"content": _BYTES}}}


async def body_of(request: Request) -> AsyncIterator[bytes]:
    held = bytearray()
    try:
        async for piece in request.stream():
            held += piece
            if len(held) >= CHUNK:
                yield bytes(held)
                held.clear()
    except ClientDisconnect:
        raise HTTPException(400, "the body was cut short") from None
    yield bytes(held)


async def streamed(chunks: AsyncIterator[bytes], size: int | None = None) -> StreamingResponse:
    """An error before the first piece is a Problem. A later one breaks the connection."""
    first = await anext(chunks, b"")
    headers = {"X-Content-Type-Options": "nosniff"} | ({} if size is None else {"Content-Length": str(size)})
    return StreamingResponse(in_chunks(first, chunks), media_type="application/octet-stream", headers=headers)
