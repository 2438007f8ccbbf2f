"""What a worker has lately written to Redis, kept in case a failover loses it."""

import time
from collections import OrderedDict
from collections.abc import Awaitable, Callable

Write = Callable[[], Awaitable[None]]

_KEPT_FOR = 60.0
_MOST_BYTES = 16 * 2**20
_BYTES_AN_ENTRY = 2000


class RecentWrites:
    def __init__(self) -> None:
        self._writes: OrderedDict[str, tuple[float, int, Write]] = OrderedDict()
        self._bytes = 0
        self._repeating: set[str] = set()

    def keep(self, name: str, write: Write, size: int) -> None:
        now = time.monotonic()
        if name not in self._writes:
            self._writes[name] = (now, size + _BYTES_AN_ENTRY, write)
            self._bytes += size + _BYTES_AN_ENTRY
        while self._writes and (
            self._bytes > _MOST_BYTES or now - next(iter(self._writes.values()))[0] > _KEPT_FOR
        ):
            self._bytes -= self._writes.popitem(last=False)[1][1]

    async def repeat(self, name: str, otherwise: Write) -> None:
        """Makes the write again, unless that is under way. `otherwise` stands in for one no longer kept."""
        if name not in self._repeating:
            self._repeating.add(name)
            try:
                await (self._writes[name][2] if name in self._writes else otherwise)()
            finally:
                self._repeating.remove(name)
