"""One Redis connection shared by any number of coroutines.

Commands issued in the same turn of the event loop leave in one write. redis-py's asyncio client needs a
connection per concurrent command and several times the CPU for each.
"""

import asyncio
import math
import ssl
import time
from collections import deque
from collections.abc import Callable
from typing import Any, cast

import hiredis

from reprieve_scheduler.errors import SettingsError, Unreachable
from reprieve_scheduler.settings.address import Address

Argument = str | bytes | int | float
OnMessage = Callable[[bytes, bytes], None]

_SLOW_REPLY = 1.5
_SETTLING = 3.0


def _time_out(reply: "asyncio.Future[Any]") -> None:
    if not reply.done():
        reply.set_exception(TimeoutError())


class _Wire(asyncio.Protocol):
    def __init__(self, on_message: OnMessage | None) -> None:
        self._on_message = on_message
        self._reader = hiredis.Reader()
        self._outbox: list[bytes] = []
        self._loop = asyncio.get_running_loop()
        self.awaited: deque[tuple[asyncio.Future[Any], float]] = deque()
        self.closed = self._loop.create_future()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def connection_lost(self, exc: Exception | None) -> None:
        self.closed.set_result(None)
        for reply, _ in self.awaited:
            if not reply.done():
                reply.set_exception(exc or ConnectionError("the connection closed"))

    def data_received(self, data: bytes) -> None:
        self._reader.feed(data)
        while (value := self._reader.gets()) is not False:
            if self._on_message and isinstance(value, list) and value[0] == b"message":
                self._on_message(value[1], value[2])
            elif self.awaited and not (reply := self.awaited.popleft()[0]).done():
                reply.set_result(value)

    async def ask(self, command: tuple[Argument, ...], seconds: float) -> Any:
        if self.transport.is_closing():
            raise ConnectionError("the connection closed")
        reply = self._loop.create_future()
        self.awaited.append((reply, time.monotonic()))
        if not self._outbox:
            self._loop.call_soon(self._flush)
        self._outbox.append(hiredis.pack_command(command))  # type: ignore[arg-type]
        # Not asyncio.timeout: after a stall of our own loop, that would discard a reply that did arrive.
        timer = self._loop.call_later(seconds, _time_out, reply)
        try:
            return await reply
        finally:
            timer.cancel()

    def _flush(self) -> None:
        if not self.transport.is_closing():
            self.transport.write(b"".join(self._outbox))
        self._outbox.clear()


class Link:
    """Connects on demand. Raises Unreachable, and leaves retrying to its user."""

    def __init__(
        self, locate: Callable[[], Address], timeout: float, on_message: OnMessage | None = None
    ) -> None:
        self._locate = locate
        self._timeout = timeout
        self._on_message = on_message
        self._wire: _Wire | None = None
        self._connecting = asyncio.Lock()
        self._troubled_at = -math.inf
        self.address = Address()
        self.has_connected = False

    @property
    def steady(self) -> bool:
        """Whether Redis has answered promptly for a while."""
        return time.monotonic() - self._troubled_at > _SETTLING

    async def connect(self, seconds: float) -> "asyncio.Future[None]":
        """Returns a future that is done when this connection is lost."""
        return (await self._live_wire(seconds)).closed

    async def ask(self, *command: Argument, seconds: float | None = None) -> Any:
        """Redis's reply. An error reply is returned, as a hiredis.ReplyError."""
        began, seconds = time.monotonic(), min(seconds or math.inf, self._timeout)
        wire = await self._live_wire(seconds)
        try:
            return await wire.ask(command, seconds - (time.monotonic() - began))
        except OSError as error:
            if wire.awaited and time.monotonic() - wire.awaited[0][1] >= self._timeout * 0.99:
                wire.transport.abort()
            raise self._unreachable(error) from None
        finally:
            if time.monotonic() - began > _SLOW_REPLY:
                self._troubled_at = time.monotonic()

    async def close(self) -> None:
        if self._wire:
            self._wire.transport.abort()
            await asyncio.shield(self._wire.closed)

    async def _live_wire(self, seconds: float) -> _Wire:
        if self._wire and not self._wire.transport.is_closing():
            return self._wire
        try:
            async with asyncio.timeout(seconds), self._connecting:
                if self._wire and self._wire.transport.is_closing():
                    self._wire, self._troubled_at = None, time.monotonic()
                self._wire = self._wire or await self._open()
                self.has_connected = True
                return self._wire
        except OSError as error:
            raise self._unreachable(error) from None

    async def _open(self) -> _Wire:
        self.address = address = self._locate()
        loop, wire = asyncio.get_running_loop(), _Wire(self._on_message)
        try:
            context = address.ssl_context()
        except OSError as error:
            raise SettingsError(f"a TLS file named in redis_url cannot be loaded: {error.strerror}") from None
        if address.path:
            await loop.create_unix_connection(lambda: wire, address.path)
        else:
            await loop.create_connection(lambda: wire, address.host, address.port, ssl=context)
        login = [("AUTH", *filter(None, [address.username]), address.password)] if address.password else []
        try:
            for command in [*login, ("SELECT", address.db) if address.db else ("PING",)]:
                reply = await wire.ask(command, self._timeout)
                if isinstance(reply, hiredis.ReplyError):
                    raise self.rejection(reply)
        except BaseException:
            wire.transport.abort()
            raise
        return wire

    def rejection(self, reply: Exception) -> Unreachable:
        self._troubled_at = time.monotonic()
        code, text = str(reply).partition(" ")[0], str(reply).partition(" script:")[0].rstrip(".")
        if code in ("WRONGPASS", "NOAUTH") or "AUTH" in text:
            problem = "refused the login: check the user and password in redis_url or redis_password"
        elif code == "OOM" or "OOM command" in text:
            problem = "is out of memory: raise its maxmemory, or lower Reprieve's retention"
        else:
            problem = f"answered: {text}"
        return Unreachable(f"Redis at {self.address} {problem}")

    def _unreachable(self, error: OSError) -> Unreachable:
        self._troubled_at = time.monotonic()
        if isinstance(error, ssl.SSLCertVerificationError):
            return Unreachable(
                f"Redis at {self.address} has a certificate that is not trusted ({error.verify_message}): "
                "name its authority with ?ssl_ca_certs=FILE in redis_url"
            )
        cause = "no answer in time" if isinstance(error, TimeoutError) else error.strerror or str(error)
        cause = "connection refused" if isinstance(error, ConnectionRefusedError) else cause
        return Unreachable(f"cannot reach Redis at {self.address} ({cause}): start it, or correct redis_url")
