"""kombu's Redis transport, kept on the primary.

kombu's own Sentinel transport leaves a subscriber on a deposed primary, and does nothing for an address that
is moved by DNS or a proxy. So one of our links shows the way: kombu connects where that link is, and its
sockets are shut when that link leaves.
"""

import asyncio
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import Any
from weakref import WeakSet

import redis
from kombu.transport import redis as kombu_redis

from reprieve_scheduler.errors import ReprieveError
from reprieve_scheduler.redis.link import Link, is_out_of_memory
from reprieve_scheduler.settings.address import Address
from reprieve_scheduler.settings.model import Settings


class _Guide:
    def __init__(self, settings: Settings) -> None:
        self._link, self._timeout = Link(settings.address, settings.redis_timeout), settings.redis_timeout
        self._followers: dict[asyncio.Future[None], WeakSet[socket.socket]] = {}
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, name="primary", daemon=True).start()

    def find(self) -> tuple[Address, "asyncio.Future[None]"]:
        """The primary, and a future that is done when our link has left it."""

        async def connect() -> tuple[Address, asyncio.Future[None]]:
            left = await self._link.connect(self._timeout)
            return self._link.address, left

        try:
            return asyncio.run_coroutine_threadsafe(connect(), self._loop).result()
        except ReprieveError as error:
            raise redis.ConnectionError(str(error)) from None

    def shut_when(self, left: "asyncio.Future[None]", follower: socket.socket) -> None:
        def note() -> None:
            if left not in self._followers:
                left.add_done_callback(self._shut)
            self._followers.setdefault(left, WeakSet()).add(follower)

        self._loop.call_soon_threadsafe(note)

    def _shut(self, left: "asyncio.Future[None]") -> None:
        for follower in self._followers.pop(left):
            with suppress(OSError):
                # The plain method, since a TLS socket's own is not safe while another thread reads.
                socket.socket.shutdown(follower, socket.SHUT_RDWR)


class _Following(redis.Connection):
    guide: _Guide

    def _connect(self) -> socket.socket:
        address, left = self.guide.find()
        self.host, self.port = address.host, address.port
        connected: socket.socket = super()._connect()  # type: ignore[no-untyped-call]
        self.guide.shut_when(left, connected)
        return connected


class _FollowingWithTls(_Following, redis.SSLConnection):
    pass


@contextmanager
def _unless_full() -> Iterator[None]:
    try:
        yield
    except redis.ResponseError as error:
        # Redis 6.2 gives a script's refusal no code of its own.
        if not (isinstance(error, redis.OutOfMemoryError) or is_out_of_memory(error)):
            raise


class _Client(redis.Redis):
    def pipeline(self, transaction: bool = True, shard_hint: Any = None) -> Any:
        # A full Redis refuses even reads inside a transaction, and nothing that we ask of kombu needs one.
        return super().pipeline(False, shard_hint)


class Channel(kombu_redis.Channel):  # type: ignore[misc]
    """It can connect to a full Redis, whose queues still hold accepted calls."""

    connection_class: Any = _Following
    connection_class_ssl: Any = _FollowingWithTls

    def _get_client(self) -> type[redis.Redis]:
        return _Client

    def _queue_bind(self, exchange: str, *binding: Any) -> None:
        # Broadcasts go by pub/sub, and need no stored binding.
        with _unless_full() if self.typeof(exchange).type == "fanout" else nullcontext():
            super()._queue_bind(exchange, *binding)

    def maybe_refresh_binding_expiry(self) -> None:
        with _unless_full():
            super().maybe_refresh_binding_expiry()


class Transport(kombu_redis.Transport):  # type: ignore[misc]
    Channel: type[kombu_redis.Channel] = Channel


def follow_primary(settings: Settings) -> str | None:
    """The transport's name, for Celery. A process has one broker, and a Unix socket never moves."""
    if settings.address().path:
        return None
    _Following.guide = _Guide(settings)
    return f"{__name__}:Transport"
