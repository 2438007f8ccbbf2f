"""Waits for Redis's replicas to hold what the primary holds, so that a failover cannot undo it."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

from reprieve_scheduler.errors import Unreachable
from reprieve_scheduler.redis.info import read_info, replicas_in_step
from reprieve_scheduler.redis.link import Link
from reprieve_scheduler.redis.sentinel_view import SentinelView
from reprieve_scheduler.redis.wire import ends_within
from reprieve_scheduler.settings.model import Settings

T = TypeVar("T")

_ROUND_MILLISECONDS = 200
_SHORTEST_TRY = 0.3
_RETRY_PAUSE = 0.05


class Replicas:
    """Under Sentinel it waits for every healthy replica, since any of them may be the one promoted."""

    def __init__(self, trunk: Link, settings: Settings, channel: str) -> None:
        self.link = trunk.branch()
        """WAIT blocks its connection, so nothing urgent may use this one."""
        self.published: int | None = None
        """The workers' `redis_replicas`."""
        self._own, self._channel = settings.redis_replicas, channel
        self._view = SentinelView(trunk) if settings.redis_url and settings.address().sentinels else None
        self._turn = asyncio.Lock()
        self._next_round: asyncio.Task[str | None] | None = None
        self._last_problem: str | None = None

    @property
    def stated(self) -> int | None:
        return self.published if self._own is None else self._own

    @property
    def are_awaited(self) -> bool:
        return bool(self._view if self.stated is None else self.stated)

    async def confirmed(
        self,
        ask: Callable[[float], Awaitable[T]],
        seconds: float,
        matters: Callable[[T], bool] = lambda _: True,
        at_most: float | None = None,
    ) -> T:
        """The answer of `ask`, once replicas hold all that it did and saw, if that answer `matters`.

        `ask` is given the seconds left, and is repeated if the primary may have changed meanwhile.
        If replicas lag, it raises Unreachable after `seconds`, or with `at_most`, answers after that long.
        """
        if not self.are_awaited:
            return await ask(seconds)
        give_up = time.monotonic() + seconds
        while True:
            lost = None
            with suppress(Unreachable):  # `ask` waits for Redis, and says why it is away.
                lost = await self.link.connect(_time_to(give_up))
            answer = await ask(_time_to(give_up))
            if not matters(answer):
                return answer
            wait_until = min(give_up, time.monotonic() + at_most) if at_most else give_up
            while True:
                problem = await self.shortfall(_time_to(wait_until))
                # Our link was made first, and closes when the trunk does. So both spoke to one primary.
                is_same_primary = lost is not None and not lost.done()
                if is_same_primary and not problem:
                    return answer
                if time.monotonic() >= wait_until:
                    if at_most:
                        return answer
                    raise Unreachable(
                        f"the request may or may not take effect: {problem or 'the link to Redis was cut'}"
                    )
                await asyncio.sleep(_RETRY_PAUSE)
                if not is_same_primary:
                    break

    async def shortfall(self, seconds: float) -> str | None:
        """None if replicas hold every write made so far, or else why not. Callers share one WAIT."""
        round = self._next_round = self._next_round or self.link.start(self._wait_once())
        if not await ends_within(round, seconds) or round.cancelled():
            return self._last_problem or f"Redis at {self.link.address} gave no word of its replicas in time"
        self._last_problem = round.result()
        return self._last_problem

    async def _wait_once(self) -> str | None:
        async with self._turn:
            self._next_round = None
            try:
                if not (wanted := await self._wanted()):
                    return None
                # WAIT counts only its own connection's writes, and replicas apply all writes in one order.
                # A message is replicated as a write is, but a full Redis takes it, and no disk is touched.
                _, holding = await asyncio.gather(
                    self.link.require("PUBLISH", self._channel, ""),
                    self.link.require("WAIT", wanted, _ROUND_MILLISECONDS),
                )
            except Unreachable as error:
                return str(error)
        if holding >= wanted:
            return None
        found = f"Redis at {self.link.address} has in step only {holding} of the {wanted} replicas"
        if self.stated:
            return f"{found} that redis_replicas asks for: add a replica, or lower that setting"
        if self._view and self._view.trouble:
            return f"{found} last known, and {self._view.trouble}. To go on without, set redis_replicas = 0"
        return f"{found} that Sentinel could promote: try again once it has failed over or given them up"

    async def _wanted(self) -> int:
        if self.stated is not None or not self._view:
            return self.stated or 0
        await self._view.follow()
        # Sentinel hears late that a replica has caught up, and we later still. The primary knows at once.
        return self._view.healthy or replicas_in_step(await read_info(self.link, "replication"))


def _time_to(deadline: float) -> float:
    return max(_SHORTEST_TRY, deadline - time.monotonic())
