"""Wake-ups from the ledger over pub/sub. They only save time: listeners re-read after any gap."""

import asyncio
import math
from collections.abc import Callable
from contextlib import suppress

from reprieve_scheduler.errors import ReprieveError
from reprieve_scheduler.redis.link import Link
from reprieve_scheduler.settings.model import Settings

Listener = Callable[[bytes | None], None]

_RECONNECT_PAUSE = 0.1


class Notices:
    """A listener gets each message on its channel, and None when it may have missed some."""

    def __init__(self, settings: Settings) -> None:
        self._link = Link(settings.address, settings.redis_timeout, self._deliver)
        self._timeout = settings.redis_timeout
        self._listeners: dict[bytes, Listener] = {}
        self._keeper: asyncio.Task[None] | None = None

    async def listen(self, channel: str, listener: Listener, seconds: float = math.inf) -> None:
        self._listeners[channel.encode()] = listener
        self._keeper = self._keeper or asyncio.create_task(self._stay_subscribed())
        with suppress(ReprieveError):  # The keeper subscribes once Redis is back.
            await self._link.require("SUBSCRIBE", channel, seconds=seconds)

    async def forget(self, channel: str) -> None:
        if self._listeners.pop(channel.encode(), None):
            with suppress(ReprieveError):
                await self._link.ask("UNSUBSCRIBE", channel, seconds=0.2)

    async def close(self) -> None:
        if self._keeper:
            self._keeper.cancel()
            await asyncio.wait([self._keeper])
        await self._link.close()

    def _deliver(self, channel: bytes, message: bytes) -> None:
        if listener := self._listeners.get(channel):
            listener(message)

    async def _stay_subscribed(self) -> None:
        while True:
            with suppress(ReprieveError):
                lost = await self._link.connect(self._timeout)
                await asyncio.gather(*(self._link.require("SUBSCRIBE", each) for each in self._listeners))
                for listener in list(self._listeners.values()):
                    listener(None)
                await asyncio.wait([lost])
            await asyncio.sleep(_RECONNECT_PAUSE)
