"""The ways to an MCP server, in the form that the SDK's client takes."""

import asyncio
import json
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any

import anyio
import httpx2
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.message import SessionMessage
from mcp_types import JSONRPCMessage
from pydantic import ValidationError

from reprieve_workers.executors.mcp.http_errors import StatusClient
from reprieve_workers.executors.mcp.replies import Replies
from reprieve_workers.processes.server_process import ServerProcess

_CONNECT_SECONDS = 10
# The call's own limits decide how long to wait for an answer.
_FOR_EVER = 10**8


class _Relay:
    """Stands between the SDK's client and a transport on which all replies share one stream."""

    def __init__(self) -> None:
        self._replies = Replies()
        self._arrivals, self._incoming = anyio.create_memory_object_stream[SessionMessage | Exception]()

    async def hear_line(self, line: str) -> None:
        for message in list(self._replies.read_line(line)):
            await self._arrivals.send(SessionMessage(message))

    async def hear(self, message: JSONRPCMessage) -> None:
        await self.hear_line(_as_json(message))

    @asynccontextmanager
    async def streams(
        self, read: Callable[[], Awaitable[None]], write: Callable[[SessionMessage], Awaitable[None]]
    ) -> AsyncIterator[Any]:
        outgoing, departures = anyio.create_memory_object_stream[SessionMessage](16)
        broken = (OSError, ValueError, anyio.BrokenResourceError, anyio.ClosedResourceError)

        async def keep_reading() -> None:
            with self._arrivals, suppress(*broken):
                await read()

        async def keep_writing() -> None:
            with self._arrivals, departures, suppress(*broken):
                async for each in departures:
                    self._replies.sent(each.message)
                    await write(each)

        pumps = [asyncio.create_task(keep_reading()), asyncio.create_task(keep_writing())]
        try:
            with self._incoming, outgoing:
                yield self._incoming, outgoing
        finally:
            for pump in pumps:
                pump.cancel()


def _as_json(message: JSONRPCMessage) -> str:
    return message.model_dump_json(by_alias=True, exclude_unset=True)


@asynccontextmanager
async def over_stdio(process: ServerProcess) -> AsyncIterator[Any]:
    relay = _Relay()

    async def read() -> None:
        while line := await process.reader.readline():
            await relay.hear_line(line.decode(errors="replace"))

    async def write(each: SessionMessage) -> None:
        if not process.writer.is_closing():
            process.writer.write(f"{_as_json(each.message)}\n".encode())

    async with relay.streams(read, write) as streams:
        yield streams


@asynccontextmanager
async def over_http(url: str, headers: dict[str, str], sse: bool) -> AsyncIterator[Any]:
    timeout = httpx2.Timeout(_FOR_EVER, connect=_CONNECT_SECONDS)
    http = StatusClient(headers=headers, timeout=timeout, limits=httpx2.Limits())
    if sse:
        async with _over_sse(url, http) as streams:
            yield streams
        return
    async with (
        http,
        streamable_http_client(
            url, http_client=http, max_sse_event_size=None, keep_open_on_network_error=True
        ) as streams,
    ):
        yield streams


@asynccontextmanager
async def _over_sse(url: str, http: StatusClient) -> AsyncIterator[Any]:
    relay = _Relay()
    http.deliver = relay.hear

    def client(headers: object = None, timeout: object = None, auth: object = None) -> StatusClient:
        return http

    async with sse_client(url, httpx_client_factory=client, max_sse_event_size=None) as (events, posts):

        async def read() -> None:
            async for event in events:
                if isinstance(event, SessionMessage):
                    await relay.hear(event.message)
                elif isinstance(event, ValidationError):
                    await relay.hear_line(_rejected_text(event))

        async with relay.streams(read, posts.send) as streams:
            yield streams


def _rejected_text(error: ValidationError) -> str:
    """The reply that the SDK would not take. It is either not JSON, or lacks the `method` of a request."""
    for each in error.errors():
        if each["type"] == "json_invalid":
            return str(each["input"])
        if each["type"] == "missing" and each["loc"][-1] == "method":
            return json.dumps(each["input"])
    return ""
