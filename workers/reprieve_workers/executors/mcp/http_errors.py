"""Turns an HTTP error into the error of the request that met it. The SDK would leave out the status."""

import json
from collections.abc import Awaitable, Callable
from contextlib import aclosing, suppress
from typing import Any

import httpx2
from mcp_types import INTERNAL_ERROR, JSONRPCError

from reprieve_workers.executors.mcp.replies import failure

# Our own codes, outside the range that JSON-RPC reserves.
OUTAGE = -61001
MAYBE_FORGOTTEN = -61002

_MOST_READ = 65536
_MOST_QUOTED = 300


class StatusClient(httpx2.AsyncClient):
    deliver: Callable[[JSONRPCError], Awaitable[None]] | None = None
    """Set on the older transport, where a reply never comes in the answer to its POST."""

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        response = await super().send(request, **options)
        if request.method != "POST" or not response.is_error:
            return response
        sent, body = json.loads(request.content), await _start_of(response)
        reply = _as_error(
            response, body, in_session=bool(self.deliver) or "mcp-session-id" in request.headers
        )
        reply.id = sent.get("id")
        if not self.deliver:
            content = reply.model_dump(mode="json", exclude_unset=True)
            return httpx2.Response(response.status_code, json=content, request=request)
        if "method" in sent and "id" in sent:
            await self.deliver(reply)
        return httpx2.Response(httpx2.codes.ACCEPTED, request=request)


async def _start_of(response: httpx2.Response) -> bytes:
    body = b""
    async with aclosing(response):
        with suppress(httpx2.RequestError):
            async for chunk in response.aiter_bytes():
                if len(body := body + chunk) > _MOST_READ:
                    break
    return body


def _as_error(response: httpx2.Response, body: bytes, in_session: bool) -> JSONRPCError:
    status = response.status_code
    try:
        reply, is_own = JSONRPCError.model_validate({"id": None} | json.loads(body)), True
    except (ValueError, TypeError, RecursionError):
        is_page = "html" in response.headers.get("content-type", "")
        words = "" if is_page else " ".join(body.decode(errors="replace").split())
        reply, is_own = failure(0, words[:_MOST_QUOTED], INTERNAL_ERROR), False
    # A 500 with a JSON-RPC error is a working server's verdict on this one call.
    if status in (408, 429) or status > 500 or (status == 500 and not is_own):
        reply.error.code = OUTAGE
    elif status in (400, 404) and in_session:
        reply.error.code = MAYBE_FORGOTTEN
    heading = f"HTTP {status} {response.reason_phrase}".rstrip()
    if wait := response.headers.get("retry-after"):
        heading += f" (Retry-After: {wait})"
    reply.error.message = f"{heading}: {reply.error.message}".removesuffix(": ")
    return reply
