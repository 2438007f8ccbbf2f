"""A client's two connections to Redis. It also keeps its runs open, and takes a turn at the sweep."""

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass, field

from reprieve_scheduler.dispatch.dispatcher import Dispatcher
from reprieve_scheduler.dispatch.watch import RunWatch
from reprieve_scheduler.errors import ReprieveError, UsageError
from reprieve_scheduler.ledger.keys import key
from reprieve_scheduler.ledger.store import Ledger
from reprieve_scheduler.redis.notices import Notices
from reprieve_scheduler.settings.model import Settings

_TICK = 0.5


@dataclass
class _Hold:
    touch_every: float
    handles: int = 0
    touched: float = field(default_factory=time.monotonic)
    watch: RunWatch = field(default_factory=RunWatch)


class Connection:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._ledger = Ledger(settings)
        self.dispatcher = Dispatcher(self._ledger, settings.rules())
        self._notices = Notices(settings)
        self._holds: dict[str, _Hold] = {}
        self._upkeep: asyncio.Task[None] | None = None
        self._closed = False

    @property
    def ledger(self) -> Ledger:
        if self._closed:
            raise UsageError("this client is closed: make a new one")
        return self._ledger

    async def hold(self, run: str, abandon_after: float) -> RunWatch:
        """Listen for a run's news and keep it from being abandoned, until released."""
        hold = self._holds.setdefault(run, _Hold(abandon_after / 4))
        hold.handles += 1
        self._upkeep = self._upkeep or asyncio.create_task(self._keep_up())
        await self._notices.listen(key("run_channel", run), hold.watch.hear)
        return hold.watch

    async def release(self, run: str) -> None:
        hold = self._holds[run]
        hold.handles -= 1
        if not hold.handles:
            del self._holds[run]
            if not self._closed:
                await self._notices.forget(key("run_channel", run))

    async def close(self) -> None:
        self._closed = True
        if self._upkeep:
            self._upkeep.cancel()
            await asyncio.wait([self._upkeep])
        await self._notices.close()
        await self._ledger.link.close()

    async def _keep_up(self) -> None:
        # Clients sweep too, so that calls are resolved when no worker is left to do it.
        while True:
            await asyncio.sleep(_TICK)
            now = time.monotonic()
            due = {run: hold for run, hold in self._holds.items() if now - hold.touched >= hold.touch_every}
            with suppress(ReprieveError):
                if due:
                    await self._ledger.hold_runs(list(due))
                for hold in due.values():
                    hold.touched = now
                if self._holds:
                    await self._ledger.sweep()
