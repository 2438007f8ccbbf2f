"""The server of the API and of MCP: uvicorn, with deadlines for clients that stall."""

import asyncio
import gc
import resource
import signal
import socket
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, Literal, cast

import h11
import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.h11_impl import H11Protocol

from reprieve.stack.listening import PATIENCE

# Longer than load balancers keep an idle connection, so that none is closed just as a request sets out on it.
_KEEP_ALIVE_SECONDS = 620
_PIECE_BYTES = 2**14
_LARGEST_HEAD = 2**16
_UNSENT_BYTES = 2**17
_SPARE_FILES = 100  # For Redis's connections, and for those that are accepted before others have closed.

_Debt = Literal["head", "body", "reading"]


class WebServer(uvicorn.Server):
    def __init__(
        self, app: ASGIApp, shutdown_seconds: int, on_stop: Callable[[], None] = lambda: None
    ) -> None:
        files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        config = uvicorn.Config(
            app,
            http=cast(Any, partial(_Connection, _Connections(max(files // 2, files - _SPARE_FILES)))),
            h11_max_incomplete_event_size=_LARGEST_HEAD,
            lifespan="off",
            ws="none",
            log_config=None,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=shutdown_seconds,
        )
        super().__init__(config)
        self._on_stop = on_stop
        for number in (signal.SIGINT, signal.SIGTERM):
            # uvicorn raises the signal again once it has stopped, which must not cut our own cleanup short.
            signal.signal(number, self.handle_exit)

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        gc.freeze()  # Or a large body would have the collector search all the libraries, several times.
        await super().startup(sockets)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._on_stop()
        await super().shutdown(sockets)


class _Connections:
    """When files run out, a new connection takes the place of the one whose client is the longest silent."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._longest_silent_first: dict[_Connection, None] = {}
        self.buffer = memoryview(bytearray(_PIECE_BYTES))

    def heard_from(self, connection: "_Connection") -> None:
        self.forget(connection)
        self._longest_silent_first[connection] = None
        if len(self._longest_silent_first) > self._most:
            next((each for each in self._longest_silent_first if not each.awaits_reply()), connection).drop()

    def forget(self, connection: "_Connection") -> None:
        self._longest_silent_first.pop(connection, None)


class _Connection(asyncio.BufferedProtocol):
    """Wraps uvicorn's protocol, whose only deadline is between requests. Waits for a reply have none."""

    def __init__(self, connections: _Connections, **options: Any) -> None:
        self._connections, self._http = connections, H11Protocol(**options)
        self._loop = self._http.loop
        self._owed: tuple[_Debt | None, object] = "head", None
        self._owed_since = self._loop.time()
        self._received = self._unsent = 0

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        with suppress(OSError):
            # Otherwise the kernel takes megabytes at a time, and a slow reader looks like one that stopped.
            own = transport.get_extra_info("socket")
            own.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, _UNSENT_BYTES)
        self._http.connection_made(self._transport)
        self._timer = self._loop.call_later(PATIENCE / 4, self._check)
        self._connections.heard_from(self)

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        self._connections.forget(self)
        self._http.connection_lost(exc)
        if self._http.timeout_keep_alive_task:  # After a reset, it would hold the request's memory.
            self._http.timeout_keep_alive_task.cancel()

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._connections.buffer

    def buffer_updated(self, nbytes: int) -> None:
        self._received += nbytes
        self._connections.heard_from(self)
        self._http.data_received(bytes(self._connections.buffer[:nbytes]))
        if nbytes == _PIECE_BYTES and not self._transport.is_closing():
            # One piece for each turn of the loop: a body in chunks of one byte takes seconds a megabyte.
            self._transport.pause_reading()
            self._loop.call_soon(self._read_on)

    def _read_on(self) -> None:
        if not (self._http.flow.read_paused or self._transport.is_closing()):
            self._transport.resume_reading()

    def pause_writing(self) -> None:
        self._http.pause_writing()

    def resume_writing(self) -> None:
        self._owed_since = self._loop.time()
        self._http.resume_writing()

    def awaits_reply(self) -> bool:
        cycle = self._http.cycle
        return bool(cycle) and not cycle.response_complete and not self._debt()

    def drop(self) -> None:
        self._connections.forget(self)
        self._transport.abort()

    def _debt(self) -> _Debt | None:
        """What the client must do before anything else can happen."""
        http = self._http
        if self._transport.get_write_buffer_size():
            return "reading"
        if http.conn.their_state is h11.IDLE:
            return None if http.timeout_keep_alive_task else "head"
        if http.conn.their_state is h11.SEND_BODY:
            return None if http.flow.read_paused or http.cycle.waiting_for_100_continue else "body"
        return None

    def _check(self) -> None:
        now, debt, unsent = self._loop.time(), self._debt(), self._transport.get_write_buffer_size()
        owed = debt, self._http.cycle
        # The rest of a body that has been refused is thrown away, so sending it earns no more time.
        has_sent = debt == "body" and self._received >= _PIECE_BYTES and not self._http.cycle.response_started
        if not debt or owed != self._owed or has_sent or unsent < self._unsent:
            self._owed, self._owed_since, self._received = owed, now, 0
        self._unsent = unsent
        if now - self._owed_since >= PATIENCE:
            self.drop()
        else:
            self._timer = self._loop.call_later(PATIENCE / 4, self._check)
