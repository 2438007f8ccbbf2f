"""Waits for Redis's replicas to hold what the primary holds."""

import asyncio

from reprieve_scheduler.redis.link import Link

_ROUND_MILLISECONDS = 200


class Replicas:
    """WAIT blocks its connection, so `link` must be one that nothing urgent uses."""

    def __init__(self, link: Link, wanted: int, marker: str) -> None:
        self.link, self.wanted, self._marker = link, wanted, marker
        self._turn = asyncio.Lock()
        self._begun = self._answered = self._holding = 0

    async def caught_up(self) -> int:
        """How many hold every write made so far. Callers that wait together share one WAIT."""
        begun_before = self._begun
        async with self._turn:
            if self._answered <= begun_before:
                self._begun += 1
                # WAIT counts only its own connection's writes. Replicas apply all writes in one order,
                # so one that has this write has every earlier one.
                await self.link.require("SET", self._marker, 1, "EX", 60)
                self._holding = await self.link.require("WAIT", self.wanted, _ROUND_MILLISECONDS)
                self._answered = self._begun
            return self._holding
