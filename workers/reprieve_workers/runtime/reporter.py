"""Sends one attempt's output, its promotion and at last its result to the ledger, in that order."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import replace

from reprieve_scheduler.ledger.messages import Piece, Promotion, Report
from reprieve_scheduler.ledger.records import WaitRecord
from reprieve_scheduler.ledger.store import Ledger
from reprieve_workers.runtime.execution import Execution, Result
from reprieve_workers.runtime.tasks import Tasks

_FLUSH_AFTER = 0.05
_FLUSH_CHARS_PER_SECOND = 200_000


class Reporter:
    def __init__(
        self, ledger: Ledger, tasks: Tasks, token: str, kept: int, waiting: Callable[[], WaitRecord | None]
    ) -> None:
        self._ledger, self._tasks, self._token, self._kept, self._waiting = (
            ledger,
            tasks,
            token,
            kept,
            waiting,
        )
        self._flush_timer: asyncio.TimerHandle | None = None
        self._has_news = self._streamed = self._ended = False
        self.turn = asyncio.Lock()
        """Nothing is sent while this is held."""

    def note_output(self, execution: Execution) -> None:
        self._has_news = True
        if not (self._flush_timer or self._ended):
            # Most calls end before this timer fires, so their output goes with their result in one write.
            self._flush_timer = asyncio.get_running_loop().call_later(
                _FLUSH_AFTER, lambda: self._tasks.launch(self._flush_while_news(execution))
            )

    def send_now(self, execution: Execution, promotion: Promotion | None = None) -> None:
        self._tasks.launch(self._send_progress(execution, promotion))

    async def send_result(self, execution: Execution, result: Result, report: Report) -> None:
        self._ended = True
        if self._flush_timer:
            self._flush_timer.cancel()
        execution.output.end()
        value, attachments, masker = result.value, result.attachments, execution.output.masker
        if masker.finds(value) or masker.finds(attachments):  # A large one would hold up every other call.
            value, attachments = await asyncio.to_thread(masker.data, [value, attachments])
        stored = replace(execution.output.snapshot(), value=value, attachments=attachments)
        # Output that the result shows in full is not stored twice.
        text = execution.output.take_unsent() if self._streamed or stored.omitted else ""
        async with self.turn:
            piece = self._piece(execution, text)
            await self._ledger.finish(self._token, report, stored, text, piece, result.value_json)

    async def _flush_while_news(self, execution: Execution) -> None:
        while self._has_news and not self._ended:
            chars = await self._send_progress(execution)
            await asyncio.sleep(min(1, _FLUSH_AFTER + chars / _FLUSH_CHARS_PER_SECOND))
        self._flush_timer = None

    async def _send_progress(self, execution: Execution, promotion: Promotion | None = None) -> int:
        """Returns how many characters it sent."""
        async with self.turn:
            if self._ended:
                return 0
            text, self._streamed, self._has_news = execution.output.take_unsent(), True, False
            so_far, piece = execution.output.snapshot(), self._piece(execution, text)
            quiet = None if execution.active_at is None else time.monotonic() - execution.active_at
            await self._ledger.progress(
                self._token, so_far, text, piece, quiet=quiet, waiting=self._waiting(), promotion=promotion
            )
            return len(text) + len(so_far.output)

    def _piece(self, execution: Execution, text: str) -> Piece | None:
        return Piece(ends_at=execution.output.total, kept=self._kept) if text else None
