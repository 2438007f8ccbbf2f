"""Sends one attempt's output, its promotion and at last its result to the ledger, in that order."""

import asyncio
import time
from collections.abc import Callable
from typing import Any

from reprieve_scheduler.dispatch.audit import audited_arguments
from reprieve_scheduler.dispatch.dispatcher import as_shown, label_of
from reprieve_scheduler.ledger.messages import Piece, Promotion, Report
from reprieve_scheduler.ledger.records import WaitRecord, WhereRecord
from reprieve_workers.runtime.context import WorkerContext
from reprieve_workers.runtime.execution import Execution, Result

_FLUSH_AFTER = 0.05
_FLUSH_CHARS_PER_SECOND = 200_000
_Waiting = Callable[[], WaitRecord | None]


class Reporter:
    """Nothing is sent until `listed` is set."""

    def __init__(
        self,
        worker: WorkerContext,
        token: str,
        execution: Execution,
        listed: asyncio.Event,
        waiting: _Waiting,
    ) -> None:
        self._worker, self._token, self._listed, self._waiting = worker, token, listed, waiting
        self._execution, self._output = execution, execution.output
        self._flush_timer: asyncio.TimerHandle | None = None
        self._has_news = self._streamed = self._ended = False
        self._turn = asyncio.Lock()
        self._label: str | None = None
        self._has_secret = self._output.masker.finds(execution.args)
        execution.on_listening = self.send_now
        if self._has_secret:
            worker.tasks.launch(self._remask_label())

    def note_output(self) -> None:
        self._execution.note_activity()
        self._has_news = True
        if not (self._flush_timer or self._ended):
            # Most calls end before this timer fires, so their output goes with their result in one write.
            self._flush_timer = asyncio.get_running_loop().call_later(
                _FLUSH_AFTER, lambda: self._worker.tasks.launch(self._flush_while_news())
            )

    def send_now(self, promotion: Promotion | None = None) -> None:
        self._worker.tasks.launch(self._send_progress(promotion))

    def send_promotion(self, early: bool, where: WhereRecord | None = None) -> None:
        cwd, cwd_before = self._execution.moved_to(), self._execution.shell.get("cwd")
        self.send_now(Promotion(early=early, cwd=cwd, cwd_before=cwd_before, where=where))

    async def send_result(self, result: Result, report: Report) -> None:
        self._ended = True
        if self._flush_timer:
            self._flush_timer.cancel()
        self._output.end()
        if self._output.file:
            await self._output.file.finish(self._output.total)
        value, attachments, masker = result.value, result.attachments, self._output.masker
        value = self._execution.value_if_stopped if value is None else value
        if self._has_secret:
            await self._remask(report)
        if masker.finds(value) or masker.finds(attachments):  # A large one would hold up every other call.
            value, attachments = await asyncio.to_thread(masker.data, [value, attachments])
        stored = self._output.snapshot()
        stored.value, stored.attachments = value, attachments
        # Output that the result shows in full is not stored twice.
        text = self._output.take_unsent() if self._streamed or stored.omitted else ""
        async with self._turn:
            await self._listed.wait()
            piece = self._piece(text)
            await self._worker.ledger.finish(self._token, report, stored, text, piece, result.value_json)

    async def _masked_arguments(self) -> tuple[dict[str, Any], str]:
        """And their label. Its caller may not have known that they held a secret."""
        args = await asyncio.to_thread(self._output.masker.data, self._execution.args)
        args = as_shown(self._execution.tool, args)
        spec = self._worker.toolbox.catalog.tools.get(self._execution.tool)
        return args, label_of(args, spec.key_argument if spec else None)

    async def _remask_label(self) -> None:
        _, self._label = await self._masked_arguments()
        await self._send_progress()

    async def _remask(self, report: Report) -> None:
        args, report.label = await self._masked_arguments()
        report.audited = audited_arguments(args) if self._worker.settings.audit else None
        report.sample = None  # The key that it would be filed under may hold the secret.

    async def _flush_while_news(self) -> None:
        while self._has_news and not self._ended:
            chars = await self._send_progress()
            await asyncio.sleep(min(1, _FLUSH_AFTER + chars / _FLUSH_CHARS_PER_SECOND))
        self._flush_timer = None

    async def _send_progress(self, promotion: Promotion | None = None) -> int:
        """Returns how many characters it sent."""
        async with self._turn:
            await self._listed.wait()
            if self._ended:
                return 0
            text, self._streamed, self._has_news = self._output.take_unsent(), True, False
            so_far, piece, active_at = self._output.snapshot(), self._piece(text), self._execution.active_at
            quiet = None if active_at is None else time.monotonic() - active_at
            await self._worker.ledger.progress(
                self._token,
                so_far,
                text,
                piece,
                quiet=quiet,
                waiting=self._waiting(),
                promotion=promotion,
                label=self._label,
                has_listened=self._execution.has_listened,
            )
            return len(text) + len(so_far.output)

    def _piece(self, text: str) -> Piece | None:
        return Piece(ends_at=self._output.total, kept=self._worker.settings.output_kept) if text else None
