"""What a client and its runs share. When the last of them is dropped, it closes."""

import asyncio
import weakref
from contextlib import suppress

from reprieve_policies.limits.rules import StoreRule
from reprieve_scheduler.dispatch.dispatcher import Dispatcher
from reprieve_scheduler.dispatch.holds import Hold, Holds
from reprieve_scheduler.dispatch.questions import Questions
from reprieve_scheduler.dispatch.whole_output import WholeOutput
from reprieve_scheduler.errors import UsageError
from reprieve_scheduler.ledger.records import RunRecord
from reprieve_scheduler.ledger.store import Ledger
from reprieve_scheduler.redis.notices import Notices
from reprieve_scheduler.settings.model import Settings
from reprieve_scheduler.storage.store import Store


class Connection:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._ledger = Ledger(settings)
        self._dispatcher = Dispatcher(self._ledger, settings)
        notices = Notices(settings)
        self.holds = Holds(self._ledger, notices)
        self._questions = Questions(self._ledger, notices)
        self._outputs = WholeOutput(self._ledger, self._questions)
        self._loop: asyncio.AbstractEventLoop | None = None
        self._closed = False
        self._store: tuple[StoreRule, Store] | None = None

    @property
    def ledger(self) -> Ledger:
        self._require_usable()
        return self._ledger

    @property
    def dispatcher(self) -> Dispatcher:
        self._require_usable()
        return self._dispatcher

    @property
    def questions(self) -> Questions:
        self._require_usable()
        return self._questions

    @property
    def outputs(self) -> WholeOutput:
        self._require_usable()
        return self._outputs

    async def store(self) -> Store:
        """The one that the workers use now. It is kept, and with it any connection to a bucket."""
        rules = (await self.dispatcher.catalog(fresh=True)).rules
        if not self._store or self._store[0] != rules.store:
            self._store = rules.store, Store(self.settings, rules)
        return self._store[1]

    async def hold(self, run: RunRecord) -> Hold:
        self._require_usable()
        return await self.holds.hold(run)

    async def close(self) -> None:
        # Its connections went with a loop that has closed.
        if not (self._closed or self._loop is None or self._loop.is_closed()):
            self._require_usable()
            self._closed = True
            await self.holds.close()
        self._closed = True

    def _require_usable(self) -> None:
        if self._closed:
            raise UsageError("this client is closed: make a new one")
        if self._loop is None:
            self._loop = asyncio.get_running_loop()
            weakref.finalize(self, _close_soon, self._loop, self.holds).atexit = False
        elif self._loop is not asyncio.get_running_loop():
            raise UsageError(
                "this AsyncClient belongs to another event loop: make one in each loop, or use a Client"
            )


def _close_soon(loop: asyncio.AbstractEventLoop, holds: Holds) -> None:
    with suppress(RuntimeError):  # The loop has closed.
        loop.call_soon_threadsafe(holds.close)
