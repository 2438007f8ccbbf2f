"""A call's output in bounded memory: its head, its tail, and what Redis has yet to get."""

from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING

from reprieve_scheduler.ledger.records import StoredResult
from reprieve_scheduler.masking import NO_SECRETS, MaskedStream, Masker
from reprieve_workers.runtime.terminal_text import TerminalText

if TYPE_CHECKING:
    from reprieve_workers.runtime.log_file import LogFile

_MASKED_AT_ONCE, _LOGGED_FROM = 2**16, 2**18


class OutputLog:
    def __init__(
        self,
        shown: int,
        kept: int,
        on_output: Callable[[], None],
        masker: Masker = NO_SECRETS,
        open_file: Callable[[], "LogFile"] | None = None,
    ) -> None:
        self._open_file = open_file
        self._unlogged: list[str] = []
        self.file: LogFile | None = None
        """Opened once the output is too long to hold until we know whether Redis has room."""
        self._lines = self._unmasked_lines = 0
        self._shown, self._kept, self._on_output = shown, kept, on_output
        self._terminal, self.masker = TerminalText(), masker
        self._stream = MaskedStream(masker, kept)
        self._head = self._tail = self._note = ""
        self._unsent: deque[str] = deque()
        self._unsent_chars = 0
        self.total = 0
        self._was_fed = False

    @property
    def written(self) -> int:
        """Characters so far. Redrawing a line, as a progress meter does, adds none."""
        return self.total + self._stream.waiting + self._terminal.held

    @property
    def last_line(self) -> str:
        self._catch_up()
        return (self._tail + self._drawing).rstrip().rpartition("\n")[2]

    @property
    def _drawing(self) -> str:
        return self._stream.preview(self._terminal.drawing)

    def feed(self, data: bytes) -> None:
        self._was_fed = True
        self._add(self._terminal.feed(data))
        self._on_output()

    def write(self, text: str) -> None:
        self.feed(text.encode(errors="replace"))

    def take_alterations(self) -> str | None:
        """A sentence on how the text so far differs from the bytes, if that could mislead."""
        return self._terminal.take_alterations()

    def show_instead(self, note: str) -> bool:
        """A note that stands for the output until it is withdrawn. Returns whether that is news."""
        is_news, self._note = note != self._note, note
        if is_news:
            self._on_output()
        return is_news

    def end(self) -> None:
        if not self._was_fed:
            return
        self._add(self._terminal.end())
        self._catch_up()
        self._keep(self._stream.end())

    def take_unsent(self) -> str:
        """Text that ends at offset `total`. Its start is dropped if more came than is kept."""
        self._add(self._terminal.pause())
        self._catch_up()
        self._keep(self._stream.pause())
        text = "".join(self._unsent)[-self._kept :]
        self._unsent, self._unsent_chars = deque(), 0
        return text

    def snapshot(self) -> StoredResult:
        if self._note:
            return StoredResult(output=self._note, head=0, is_note=True)
        if not self._was_fed:
            return StoredResult(head=0)
        self._catch_up()
        drawing, half = self._drawing, self._shown // 2
        total = self.total + len(drawing)
        if total <= self._shown:
            return StoredResult(output=self._head + drawing, head=self.total)
        output = (self._head + drawing)[:half] + (self._tail + drawing)[half - self._shown :]
        log = self.file.record(self.total, self._lines) if self.file else None
        return StoredResult(output=output, omitted=total - len(output), head=min(half, self.total), log=log)

    @property
    def _is_logging(self) -> bool:
        return bool(self._open_file) and not (self.file and self.file.cut)

    def _add(self, text: str) -> None:
        if text:
            # What a flood sends after its log has stopped is masked only if it is ever read.
            if self._is_logging and self._stream.waiting + len(text) > min(self._kept, _MASKED_AT_ONCE):
                self._catch_up()
            self._stream.add(text)
            self._unmasked_lines += text.count("\n")
            if len(self._head) < self._shown:
                self._catch_up()

    def _catch_up(self) -> None:
        dropped, text = self._stream.take()
        if dropped:
            self.total += dropped
            self._lines += self._unmasked_lines - text.count("\n")
            self._tail, self._unsent, self._unsent_chars = "", deque(), 0
        self._unmasked_lines = 0
        self._keep(text)

    def _keep(self, text: str) -> None:
        if not text:
            return
        self._head += text[: self._shown - len(self._head)]
        self._tail = (self._tail + text[-self._shown :])[-self._shown :]
        self.total += len(text)
        self._unsent.append(text)
        self._unsent_chars += len(text)
        while self._unsent_chars - len(self._unsent[0]) >= self._kept:
            self._unsent_chars -= len(self._unsent.popleft())
        self._lines += text.count("\n")
        self._log(text)

    def _log(self, text: str) -> None:
        if self.file:
            self.file.add(text)
        elif self._open_file:
            self._unlogged.append(text)
            if self.total > min(self._kept, _LOGGED_FROM):
                self.file = self._open_file()
                self.file.add("".join(self._unlogged))
                self._unlogged.clear()
