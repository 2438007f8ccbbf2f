"""Keeps a client's runs open and hears their news. It also takes the client's turn at the sweep."""

import asyncio
import math
import time
from contextlib import suppress
from dataclasses import dataclass, field

from reprieve_scheduler.dispatch.watch import RunWatch
from reprieve_scheduler.errors import ReprieveError
from reprieve_scheduler.ids import new_id
from reprieve_scheduler.ledger.keys import key
from reprieve_scheduler.ledger.records import RunRecord
from reprieve_scheduler.ledger.store import Ledger
from reprieve_scheduler.redis.notices import Notices

_TICK = 0.5
_LAST_NOTES_WITHIN = 1.0


@dataclass
class Hold:
    run: RunRecord
    handles: int = 0
    is_subscribed: bool = False
    lingers_until: float = 0
    touched: float = field(default_factory=time.monotonic)
    watch: RunWatch = field(default_factory=RunWatch)


class Holds:
    def __init__(self, ledger: Ledger, notices: Notices) -> None:
        self._ledger, self._notices = ledger, notices
        self._holds: dict[str, Hold] = {}
        self._upkeep: asyncio.Task[None] | None = None
        self._closing: asyncio.Task[None] | None = None
        self.caller = new_id()
        """The client's name in the records of its calls."""

    async def start(self) -> None:
        """It sweeps at once, so that a program which only takes a look sees dead workers' calls resolved."""
        if not self._upkeep:
            self._upkeep = asyncio.create_task(self._keep_up())
            with suppress(ReprieveError):
                await self._ledger.sweep()

    async def hold(self, run: RunRecord) -> Hold:
        """Lasts until it is released, or the run is over."""
        hold = self._holds.setdefault(run.id, Hold(run))
        hold.handles += 1
        hold.watch.may_be_over |= bool(run.closed)
        try:
            if not hold.is_subscribed:
                await self._notices.listen(key("run_channel", run.id), hold.watch.hear)
                hold.is_subscribed = True
        except BaseException:
            await self.release(hold)
            raise
        return hold

    async def release(self, hold: Hold, linger: float = 0) -> None:
        """For `linger` seconds more, the run's news is heard, but nothing keeps it open."""
        hold.handles -= 1
        hold.lingers_until = max(hold.lingers_until, time.monotonic() + linger)
        await self._drop_if_unused(hold)

    def lingering(self, run: str) -> RunRecord | None:
        """The run as it was first held, if it was lately released with `linger`."""
        hold = self._holds.get(run)
        return hold.run if hold and time.monotonic() < hold.lingers_until else None

    async def _drop_if_unused(self, hold: Hold) -> None:
        if not hold.handles and time.monotonic() >= hold.lingers_until:
            await self._drop(hold)

    async def _drop(self, hold: Hold) -> None:
        if self._holds.get(hold.run.id) is hold:
            del self._holds[hold.run.id]
            await self._notices.forget(key("run_channel", hold.run.id))

    async def send_last_notes(self) -> None:
        with suppress(ReprieveError, TimeoutError):
            await asyncio.wait_for(self._ledger.send_notes(), _LAST_NOTES_WITHIN)

    def close(self) -> "asyncio.Task[None]":
        self._closing = self._closing or asyncio.create_task(self._close())
        return self._closing

    async def _close(self) -> None:
        self._holds.clear()
        if self._upkeep:
            self._upkeep.cancel()
            await asyncio.wait([self._upkeep])
        await self._notices.close()
        await self._ledger.link.close()

    async def _keep_up(self) -> None:
        try:
            await self._notices.listen(key("caller_channel", self.caller), lambda _: None)
            while True:
                await asyncio.sleep(_TICK)
                for hold in [hold for hold in self._holds.values() if not hold.handles]:
                    await self._drop_if_unused(hold)
                with suppress(ReprieveError):
                    await self._ledger.send_notes()
                    await self._touch()
                    # Clients sweep too, so that calls are resolved when no worker is left to do it.
                    await self._ledger.sweep()
        finally:
            await self.send_last_notes()

    async def _touch(self) -> None:
        now = time.monotonic()
        due = {
            run: hold
            for run, hold in self._holds.items()
            if hold.handles
            and (hold.watch.may_be_over or now - hold.touched >= hold.run.rules.abandon_after / 4)
        }
        # Its flag is cleared first, so that a notice which comes meanwhile is not lost.
        for hold in due.values():
            hold.touched, hold.watch.may_be_over = -math.inf, False
        over = set(await self._ledger.hold_runs(list(due)))
        for run, hold in due.items():
            if run not in over:
                hold.touched = now
            elif not hold.watch.is_awaited:  # Whoever waits for a call to stop still needs its news.
                await self._drop(hold)
