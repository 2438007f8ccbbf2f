"""Tells the other workers of this host what each run holds here, and hears the same from them.

Nothing is stored. While Redis is away, each worker holds its own part of a run to the whole limit.
"""

import asyncio
import time
from contextlib import suppress

from pydantic import TypeAdapter, ValidationError

from reprieve_policies.limits.resources import Resource, Share
from reprieve_scheduler.errors import ReprieveError
from reprieve_scheduler.ledger.keys import key
from reprieve_scheduler.ledger.store import Ledger
from reprieve_scheduler.redis.notices import Notices

Shares = dict[str, dict[Resource, Share]]
"""By the run that heads each family."""

_LEAST_PAUSE, _REPEAT_EVERY, _BELIEVED_FOR = 0.02, 1.0, 3.0


class Neighbours:
    def __init__(self, ledger: Ledger, host: str, worker: str) -> None:
        self._ledger, self._worker = ledger.with_timeout(_REPEAT_EVERY), worker
        self._host = host
        self._heard: dict[str, tuple[float, Shares]] = {}
        self._ours: Shares = {}
        self._changed = asyncio.Event()

    def tell(self, family: str, shares: dict[Resource, Share]) -> None:
        if shares != self._ours.pop(family, {}):
            self._changed.set()
        if shares:
            self._ours[family] = shares

    def shares_of(self, family: str, resource: Resource) -> list[Share]:
        oldest = time.monotonic() - _BELIEVED_FOR
        self._heard = {worker: heard for worker, heard in self._heard.items() if heard[0] > oldest}
        return [
            share for _, theirs in self._heard.values() if (share := theirs.get(family, {}).get(resource))
        ]

    async def run(self, notices: Notices) -> None:
        channel, self._message = key("host_channel", self._host), TypeAdapter(tuple[str, Shares])
        await notices.listen(channel, self._hear)
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._changed.wait(), _REPEAT_EVERY if self._ours else None)
            self._changed.clear()
            with suppress(ReprieveError):
                message = self._message.dump_json((self._worker, self._ours))
                await self._ledger.command("PUBLISH", channel, message)
            await asyncio.sleep(_LEAST_PAUSE)

    def _hear(self, message: bytes | None) -> None:
        with suppress(ValidationError):
            worker, shares = self._message.validate_json(message or b"")
            if worker != self._worker:
                self._heard[worker] = time.monotonic(), shares
