"""The ways to an MCP server, in the form that the SDK's client takes."""

import asyncio
import json
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

import anyio
import httpx2
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.message import SessionMessage
from mcp_types import jsonrpc_message_adapter

from reprieve_scheduler.encoding import to_json
from reprieve_workers.processes.server_process import ServerProcess

log = logging.getLogger("reprieve.worker")

_CONNECT_SECONDS = 10
# The call's own limits decide how long to wait for an answer.
_FOR_EVER = 10**8


def _message_in(line: bytes) -> SessionMessage | None:
    """A dropped answer would leave its call waiting, and servers print log text and cut emoji in half."""
    if b'"jsonrpc"' not in line:
        return None
    try:
        fields = json.loads(line[line.index(b"{") :].decode(errors="replace"))
        return SessionMessage(jsonrpc_message_adapter.validate_json(to_json(fields), by_name=False))
    except (ValueError, RecursionError):
        log.warning("an MCP server wrote %d bytes that are not a JSON-RPC message", len(line))
        return None


@asynccontextmanager
async def over_stdio(process: ServerProcess) -> AsyncIterator[Any]:
    arrivals, incoming = anyio.create_memory_object_stream[SessionMessage | Exception]()
    outgoing, departures = anyio.create_memory_object_stream[SessionMessage](16)

    async def read() -> None:
        with arrivals, suppress(OSError, ValueError, anyio.BrokenResourceError):
            while line := await process.reader.readline():
                if message := _message_in(line):
                    await arrivals.send(message)

    async def write() -> None:
        with departures:
            async for each in departures:
                if not process.writer.is_closing():
                    text = each.message.model_dump_json(by_alias=True, exclude_unset=True)
                    process.writer.write(f"{text}\n".encode())

    pumps = [asyncio.create_task(read()), asyncio.create_task(write())]
    try:
        with incoming, outgoing:
            yield incoming, outgoing
    finally:
        for pump in pumps:
            pump.cancel()


@asynccontextmanager
async def over_http(url: str, headers: dict[str, str], sse: bool) -> AsyncIterator[Any]:
    if sse:
        async with sse_client(url, headers, _CONNECT_SECONDS, _FOR_EVER, max_sse_event_size=None) as streams:
            yield streams
        return
    timeout = httpx2.Timeout(_FOR_EVER, connect=_CONNECT_SECONDS)
    async with (
        httpx2.AsyncClient(headers=headers, timeout=timeout, limits=httpx2.Limits()) as http,
        streamable_http_client(
            url, http_client=http, max_sse_event_size=None, keep_open_on_network_error=True
        ) as streams,
    ):
        yield streams
