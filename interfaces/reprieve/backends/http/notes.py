"""What a client tells its server in the background: that it holds a run, and what became of replies."""

import asyncio
import math
import time
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice

from reprieve.backends.http.server import Request, Server
from reprieve.client.wire import MOST_NOTES
from reprieve_scheduler.errors import NotFound, ReprieveError
from reprieve_scheduler.results.facts import RunInfo

_TICK = 0.5
_LAST_NOTES_WITHIN = 1.0
_ARRIVES_WITHIN = 10.0


@dataclass
class RunNotes:
    holders: int = 0
    touch_every: float = math.inf
    touched: float = field(default_factory=time.monotonic)
    received: set[str] = field(default_factory=set)
    """Calls whose results have arrived."""
    undelivered: set[str] = field(default_factory=set)
    """The keys of requests for completions whose replies went to nobody."""
    interrupted: dict[str, float] = field(default_factory=dict)
    """Calls to cancel, and since when."""
    sending: asyncio.Task[None] | None = None

    @property
    def are_owed(self) -> bool:
        return bool(self.received or self.undelivered or self.interrupted)


class Notes:
    def __init__(self, server: Server) -> None:
        self._server = server
        self._runs: dict[str, RunNotes] = {}
        self._upkeep: asyncio.Task[None] | None = None

    def of(self, run: str) -> RunNotes:
        """What is added to them is sent within a moment, and until the server has it."""
        if not (self._upkeep or self._server.closed):
            self._upkeep = asyncio.create_task(self._keep_up())
        return self._runs.setdefault(run, RunNotes())

    async def _keep_up(self) -> None:
        try:
            while True:
                await asyncio.sleep(_TICK)
                for run, notes in list(self._runs.items()):
                    if notes.sending and not notes.sending.done():
                        continue
                    if notes.are_owed or (
                        notes.holders and time.monotonic() >= notes.touched + notes.touch_every
                    ):
                        notes.sending = asyncio.create_task(self.send(run))
                    elif not notes.holders:
                        del self._runs[run]
        finally:
            await self.flush()

    async def send(self, run: str) -> None:
        """One try."""
        notes, began = self.of(run), time.monotonic()
        sent = {
            name: list(islice(getattr(notes, name), MOST_NOTES))
            for name in ("received", "undelivered", "interrupted")
        }
        try:
            info = await self._server.try_once(RunInfo, Request("POST", f"/runs/{run}/notes", sent))
            is_over, cancelled = info.state == "closed", sent["interrupted"]
        except NotFound:
            # The run is forgotten, or else the note has overtaken the call that it cancels.
            is_over = not sent["interrupted"]
            cancelled = [id for id, since in notes.interrupted.items() if began - since > _ARRIVES_WITHIN]
        except ReprieveError:
            return
        notes.touched, notes.holders = began, 0 if is_over else notes.holders
        notes.received.difference_update(sent["received"])
        notes.undelivered.difference_update(sent["undelivered"])
        for id in cancelled:
            notes.interrupted.pop(id, None)

    async def flush(self, *runs: str) -> None:
        """One short try for these runs, or all. It goes on though the caller is cancelled again."""
        if owing := [run for run in runs or self._runs if self.of(run).are_owed]:
            await asyncio.wait([asyncio.create_task(self._send_briefly(run)) for run in owing])

    async def _send_briefly(self, run: str) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self.send(run), _LAST_NOTES_WITHIN)

    async def close(self) -> None:
        tasks = [task for task in (self._upkeep, *(each.sending for each in self._runs.values())) if task]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        await self.flush()
        await self._server.close()
