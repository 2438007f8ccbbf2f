"""One open connection to Redis, shared by any number of coroutines.

A lone command leaves at once, and others from one turn of the event loop in one write. redis-py's asyncio
client needs a connection per concurrent command and several times the CPU for each.

Only silence makes a command time out. While earlier replies arrive or our own bytes are still leaving,
Redis is slow but there. Nor does a stall of our own loop count against it.
"""

import asyncio
import socket
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any, cast

import hiredis

from reprieve_scheduler.errors import SettingsError
from reprieve_scheduler.forks import close_in_forks
from reprieve_scheduler.settings.address import Address

Argument = str | bytes | int | float
OnMessage = Callable[[bytes, bytes], None]

_TICK = 0.05
_PIECE = 2**16
# Redis runs all that it has read before it answers anyone, so thousands of scripts at once would silence it.
# Words are counted, since a batch has some for each of its requests. This is about 150 requests.
_MOST_WORDS_AHEAD = 500
# A Python that was built against old Linux headers lacks the name.
_UNSENT_LIMIT = getattr(socket, "TCP_NOTSENT_LOWAT", 25)


def _attended(since: float) -> float:
    """How much of the time since the last tick our own loop was there to hear Redis."""
    return min(time.monotonic() - since, 2 * _TICK)


async def ends_within(task: "asyncio.Task[Any]", seconds: float) -> bool:
    while seconds > 0 and not task.done():
        last = time.monotonic()
        await asyncio.wait([task], timeout=min(seconds, _TICK))
        seconds -= _attended(last)
    return task.done()


class Wire(asyncio.Protocol):
    """It closes itself after `timeout` seconds of silence."""

    def __init__(self, timeout: float, on_message: OnMessage | None) -> None:
        self._timeout, self._on_message = timeout, on_message
        self._reader = hiredis.Reader()
        self._loop = asyncio.get_running_loop()
        self._held: deque[tuple[bytes, int]] = deque()
        self._outbox = bytearray()
        self._words_ahead = 0
        self._blocked = self._ticking = False
        self._awaited: deque[tuple[asyncio.Future[Any], float, float, int]] = deque()
        """Each reply, with the clock when it was asked for, the silence that it allows and its words."""
        self._clock = self._moved_at = 0.0
        self._cause: OSError = ConnectionError("the connection closed")
        self.closed: asyncio.Future[None] = self._loop.create_future()

    async def open(self, address: Address) -> None:
        try:
            context = address.ssl_context()
        except OSError as error:
            raise SettingsError(f"a TLS file named in redis_url cannot be loaded: {error.strerror}") from None
        connecting = asyncio.create_task(
            self._loop.create_unix_connection(lambda: self, address.path)
            if address.path
            else self._loop.create_connection(lambda: self, address.host, address.port, ssl=context)
        )
        try:
            if not await ends_within(connecting, self._timeout):
                raise TimeoutError
        except BaseException:
            if not connecting.cancel() and not connecting.exception():
                self.abort()
            raise
        connecting.result()

    @property
    def is_open(self) -> bool:
        return not self._transport.is_closing()

    def ask(self, command: tuple[Argument, ...], seconds: float) -> "asyncio.Future[Any]":
        if not self.is_open:
            raise self._cause
        reply = self._loop.create_future()
        self._held.append((hiredis.pack_command(command), len(command)))  # type: ignore[arg-type]
        if not self._awaited:
            self._moved_at = self._clock
            self._flush()
        elif len(self._held) == 1:
            self._loop.call_soon(self._flush)
        self._awaited.append((reply, self._clock, seconds, len(command)))
        if not self._ticking:
            self._ticking = True
            self._loop.call_later(_TICK, self._tick, time.monotonic())
        return reply

    def abort(self, cause: OSError | None = None) -> None:
        self._cause = cause or self._cause
        self._transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        close_in_forks(transport.get_extra_info("socket").fileno())
        # Otherwise the kernel takes megabytes at once, and a slow link looks silent while they leave.
        with suppress(OSError):
            transport.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, _UNSENT_LIMIT, 2 * _PIECE)

    def connection_lost(self, exc: Exception | None) -> None:
        self.closed.set_result(None)
        while self._awaited:
            if not (reply := self._awaited.popleft()[0]).done():
                reply.set_exception(exc or self._cause)

    def data_received(self, data: bytes) -> None:
        self._moved_at = self._clock
        self._reader.feed(data)
        while (value := self._reader.gets()) is not False:
            if self._on_message and isinstance(value, list) and value[0] == b"message":
                self._on_message(value[1], value[2])
            elif self._awaited:
                reply, _, _, words = self._awaited.popleft()
                self._words_ahead -= words
                if not reply.done():
                    reply.set_result(value)
        if self._held:
            self._flush()

    def pause_writing(self) -> None:
        self._blocked = True

    def resume_writing(self) -> None:
        self._blocked, self._moved_at = False, self._clock
        self._loop.call_soon(self._flush)

    def _flush(self) -> None:
        while self._held and self._words_ahead < _MOST_WORDS_AHEAD:
            packed, words = self._held.popleft()
            self._outbox += packed
            self._words_ahead += words
        while self._outbox and not self._blocked and self.is_open:
            self._transport.write(bytes(self._outbox[:_PIECE]))
            del self._outbox[:_PIECE]

    def _tick(self, last: float) -> None:
        self._clock += _attended(last)
        self._ticking = bool(self._awaited)
        if not self._ticking:
            return
        self._loop.call_later(_TICK, self._tick, time.monotonic())
        silence = self._clock - self._moved_at
        if silence >= self._timeout:
            self.abort(TimeoutError())
        elif silence > 2 * _TICK:
            for reply, asked_at, seconds, _ in self._awaited:
                if min(silence, self._clock - asked_at) >= seconds and not reply.done():
                    reply.set_exception(TimeoutError())
