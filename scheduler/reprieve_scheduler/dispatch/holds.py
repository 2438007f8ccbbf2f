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
    run: str
    touch_every: float
    handles: int = 0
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
        hold = self._holds.setdefault(run.id, Hold(run.id, run.rules.abandon_after / 4))
        hold.handles += 1
        hold.watch.may_be_over |= bool(run.closed)
        try:
            await self._notices.listen(key("run_channel", run.id), hold.watch.hear)
        except BaseException:
            await self.release(hold)
            raise
        return hold

    async def release(self, hold: Hold) -> None:
        hold.handles -= 1
        if not hold.handles:
            await self._drop(hold)

    async def _drop(self, hold: Hold) -> None:
        if self._holds.get(hold.run) is hold:
            del self._holds[hold.run]
            await self._notices.forget(key("run_channel", hold.run))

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
            if hold.watch.may_be_over or now - hold.touched >= hold.touch_every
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
