"""Reads the ledger for Flower's pages."""

import asyncio
import time
from collections.abc import Awaitable
from dataclasses import dataclass
from typing import TypeVar

from reprieve_policies.activity.waits import WaitingOn
from reprieve_scheduler.dispatch.fleet import Fleet, read_fleet
from reprieve_scheduler.dispatch.listing import UnfinishedCall, unfinished_calls
from reprieve_scheduler.dispatch.offers import read_catalog
from reprieve_scheduler.errors import Unreachable
from reprieve_scheduler.ledger.store import Ledger
from reprieve_scheduler.masking import Masker
from reprieve_scheduler.settings.model import Settings
from reprieve_scheduler.settings.secrets import CurrentMasker

T = TypeVar("T")

_FRESH_FOR = 1.0
_ANSWER_WITHIN = 4
_WAITS = {
    "input": "waits for input",
    "listening": "waits for connections",
    "lock": "waits for a lock",
    "pipe": "waits for a pipe",
    "network": "waits for the network",
    "timer": "waits for a timer",
    "other": "is idle",
    "spinning": "is spinning: CPU, with no output, I/O or new memory",
    "polling": "is polling: it sleeps and wakes, printing nothing new",
}


@dataclass(frozen=True, slots=True)
class Row:
    call: UnfinishedCall
    state: str
    command: str
    doing: str
    waits_on: str
    text: str
    """What a filter looks through. It holds nothing that the page hides."""


@dataclass(frozen=True, slots=True)
class Overview:
    fleet: Fleet
    rows: list[Row]


async def promptly(work: Awaitable[T]) -> T:
    """A person is waiting, so an outage is reported rather than waited out."""
    try:
        return await asyncio.wait_for(work, _ANSWER_WITHIN)
    except TimeoutError:
        raise Unreachable(f"Redis has not answered for {_ANSWER_WITHIN} s") from None


class Overviews:
    """Everyone who has the Jobs page open shares one reading, so that more viewers cost Redis no more."""

    def __init__(self, ledger: Ledger, settings: Settings) -> None:
        self._ledger, self._settings = ledger, settings
        self._reading: asyncio.Task[Overview] | None = None
        self._begun = 0.0
        self.masker = CurrentMasker(settings)

    async def fleet(self) -> Fleet:
        return await read_fleet(self._ledger, await read_catalog(self._ledger, self._settings.rules()))

    async def latest(self) -> Overview:
        if not self._reading or (self._reading.done() and time.monotonic() - self._begun > _FRESH_FOR):
            self._reading, self._begun = asyncio.create_task(promptly(self._read())), time.monotonic()
        return await asyncio.shield(self._reading)

    def forget(self) -> None:
        self._reading = None

    async def _read(self) -> Overview:
        fleet, calls = await self.fleet(), await unfinished_calls(self._ledger, with_waits=False)
        masker = self.masker()
        return Overview(fleet, [_row(call, self._settings.flower.show_commands, masker) for call in calls])


def masked_label(label: str, masker: Masker) -> str:
    """Flower has secrets that workers lack, such as its password. A label may be cut in the middle of one."""
    return f"{masker.clipped(label[:-1])}…" if label.endswith("…") else masker.text(label)


def _row(call: UnfinishedCall, show_commands: bool, masker: Masker) -> Row:
    command = masked_label(call.label, masker) if show_commands else call.key or ""
    wait = waits_on(call.waiting_on, show_commands) if call.waiting_on else ""
    state = "job" if call.promoted and call.status == "running" else call.status
    shown = (call.id, call.agent, call.tenant, call.tool, call.worker, state, command, call.doing, wait)
    return Row(call, state, command, call.doing, wait, "\n".join(filter(None, shown)).casefold())


def waits_on(wait: WaitingOn, show_commands: bool) -> str:
    """The detail is a path, an address or a prompt, so it comes from the call's arguments or output."""
    text = " ".join(filter(None, [wait.process, _WAITS[wait.kind]]))
    return f"{text}: {wait.detail}" if show_commands and wait.detail else text
