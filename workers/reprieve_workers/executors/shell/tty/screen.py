"""The picture on a terminal: pyte, with the parts of xterm that it lacks."""

import codecs
import re
import time
import unicodedata
from collections.abc import Callable
from copy import copy
from typing import Any

import pyte
from pyte import charsets, modes
from pyte.screens import Char, Cursor

_SEQUENCE = re.compile(
    r"\x1b(?:\[[0-?]*[ -/]*[@-~]|[\]P_^][^\x07\x1b\n]*(?:\x07|\x1b\\)|[ -/]*[0-~])?"
    r"|[\x00-\x07\x0e-\x1a\x1c-\x1f\x7f-\x9f]"
)
_UNFINISHED = re.compile(r"\x1b(?:\[[0-?]*[ -/]*|[\]P_^][^\x07\x1b\n]*\x1b?|[ -/]*)\Z")
_LONGEST_UNFINISHED = 4096
# Only what moves the cursor or changes text gets to pyte, which prints or raises on some other sequences.
_UNDERSTOOD = re.compile(
    r"\x1b(?:\[(?:\d{0,4}[@A-GLMPSTXbd]|[0-2]?[JK]|\d{0,4}(?:;\d{0,4})?[Hfr]|\??(?:\d{1,4};)*\d{1,4}[hl]|6n|0?c)"
    r"|[78DM]|\([0B])",
    re.ASCII,
)
# A few sequences or short runs of text, between which the time is checked.
_STROKE = re.compile(r"(?:\x1b(?:\[[^@-~]*.|\(?.)|[^\x1b]{1,16}){1,8}")
_LONGEST_DRAWING = 0.15
"""CPU seconds for what arrives at once. The rest is kept as plain text."""
_TOO_FAST = "\n[This was drawn too fast to follow, so some of it is shown without its cursor movements.]\n"
_FULLEST_CELL = 31  # A character and the 30 combining marks that Unicode's stream-safe text allows.
_INSERT, _APPLICATION_ARROWS, _AUTOWRAP, _ALTERNATE_SCREEN = 4, 1, 7, {47, 1047, 1049}
_ASCII = {chr(code): Char(chr(code)) for code in range(128)}
_CONTINUED = Char("")
"""Stands past the last column of a row whose line wrapped onto the next."""


class _Stream(pyte.Stream):
    csi = pyte.Stream.csi | {"S": "scroll_up", "T": "scroll_down", "b": "repeat"}


class Screen(pyte.Screen):
    def __init__(
        self,
        rows: int,
        columns: int,
        reply: Callable[[bytes], object],
        clock: Callable[[], float] = time.thread_time,
    ) -> None:
        """`reply` types the answers to a program's questions, such as where the cursor is."""
        super().__init__(columns, rows)
        self._reply, self._clock = reply, clock
        self._decode = codecs.getincrementaldecoder("utf-8")(errors="replace").decode
        self._stream = _Stream(self)
        self._stream.use_utf8 = False  # Otherwise the line-drawing characters of curses show as letters.
        self._unfinished, self._last_drawn = "", " "
        self._scrolled: list[str] = []
        self._main: tuple[dict[int, Any], Cursor, str] | None = None  # Put aside by a full-screen program.

    def feed(self, data: bytes) -> None:
        text, self._unfinished = self._unfinished + self._decode(data), ""
        if unfinished := _UNFINISHED.search(text, max(0, len(text) - _LONGEST_UNFINISHED)):
            text, self._unfinished = text[: unfinished.start()], unfinished[0]
        text = _SEQUENCE.sub(lambda found: found[0] if _UNDERSTOOD.fullmatch(found[0]) else "", text)
        lines = text.split("\r\n")
        passing = lines[self.lines : -self.lines]
        if passing and not (self._main or self.margins) and "".join(lines).strip("\r\n").isprintable():
            # These would scroll in and out again, and drawing them would hold up the worker.
            self._draw_in_time("\r\n".join(lines[: self.lines]) + "\r\n")
            self._pass_by("".join(f"{line}\n" for line in passing))
            text = "\r\n".join(lines[-self.lines :])
        self._draw_in_time(text)

    def _draw_in_time(self, text: str) -> None:
        """A few bytes can redraw the whole screen, so no limit on their number would bound the work."""
        deadline = self._clock() + _LONGEST_DRAWING
        for stroke in _STROKE.finditer(text):
            if self._clock() > deadline:
                rest = text[stroke.start() :]
                self.reset_mode(*_ALTERNATE_SCREEN, private=True)
                self._pass_by(_SEQUENCE.sub("", rest).replace("\r\n", "\n").replace("\r", "\n"))
                self._scrolled += [_TOO_FAST] * ("\x1b" in rest)
                return
            self._stream.feed(stroke[0])

    def _pass_by(self, text: str) -> None:
        """Scrolls the screen away, and then this text, which is never drawn."""
        self._scrolled += [self.main_text(), text]
        self.buffer.clear()
        self.cursor.x = self.cursor.y = 0

    @property
    def wants_application_arrows(self) -> bool:
        return _APPLICATION_ARROWS << 5 in self.mode  # pyte shifts the numbers of private modes.

    @property
    def scrolled(self) -> str:
        """The text that has left the main screen since `forget_scrolled`."""
        return "".join(self._scrolled)

    def forget_scrolled(self) -> None:
        self._scrolled.clear()

    def main_text(self) -> str:
        """The main screen up to the cursor or its last text, with wrapped lines joined."""
        if self._main:
            return self._main[2]
        rows = [self._line(y) for y in range(self.lines)]
        while len(rows) > self.cursor.y + 1 and rows[-1] == "\n":
            rows.pop()
        if len(rows) == self.cursor.y + 1:
            # The space that ends a prompt is kept, since what is typed next follows it.
            last = rows[-1].removesuffix("\n")
            rows[-1] = max(last, self._cells(self.cursor.y, self.cursor.x), key=len)
        return "".join(rows)

    def full_screen_text(self) -> str:
        """What a full-screen program shows. Empty if there is none."""
        rows = (self._cells(y, self.columns).rstrip() for y in range(self.lines if self._main else 0))
        return "\n".join(rows).rstrip()

    def _cells(self, y: int, count: int) -> str:
        row = self.buffer[y]
        return "".join([row[x].data for x in range(count)])

    def _last_cell_is_full(self) -> bool:
        x, y = self.cursor.x, self.cursor.y
        cell = self.buffer[y][x - 1] if x else self.buffer[max(y - 1, 0)][self.columns - 1]
        return len(cell.data) >= _FULLEST_CELL

    def _line(self, y: int) -> str:
        row = self.buffer[y]
        if row[self.columns] is _CONTINUED:
            return self._cells(y, self.columns)
        return self._cells(y, min(max(row, default=-1) + 1, self.columns)).rstrip(" ") + "\n"

    # The methods below are called by pyte.

    def draw(self, data: str) -> None:
        self._last_drawn, cursor, at = data[-1], self.cursor, 0
        plain = data.isascii() and modes.IRM not in self.mode and self.g0_charset is charsets.LAT1_MAP
        while at < len(data):
            if cursor.x == self.columns and modes.DECAWM in self.mode:
                self.buffer[cursor.y][self.columns] = _CONTINUED
                self.carriage_return()
                self.index()
            piece = data[at : at + self.columns - cursor.x] if plain else ""
            if piece:  # Many times faster than pyte's own loop, which would slow a build down.
                self.buffer[cursor.y].update(enumerate(map(_ASCII.__getitem__, piece), cursor.x))
                cursor.x += len(piece)
            elif not (unicodedata.combining(data[at]) and self._last_cell_is_full()):
                # One at a time, because pyte drops all that follows a joiner, as in many emoji.
                super().draw(data[at])
            at += len(piece) or 1

    def repeat(self, count: int) -> None:
        self.draw(self._last_drawn * min(count or 1, self.columns))

    def index(self) -> None:
        top, bottom = self.margins or (0, self.lines - 1)
        if not self._main and top == 0 and self.cursor.y == bottom:
            self._scrolled.append(self._line(0))
        super().index()

    def scroll_up(self, count: int) -> None:
        self._scroll(count, self.margins.bottom if self.margins else self.lines - 1, self.index)

    def scroll_down(self, count: int) -> None:
        self._scroll(count, self.margins.top if self.margins else 0, self.reverse_index)

    def _scroll(self, count: int, edge: int, step: Callable[[], None]) -> None:
        y, self.cursor.y = self.cursor.y, edge
        for _ in range(min(count or 1, self.lines)):
            step()
        self.cursor.y = y

    def delete_lines(self, count: int | None = None) -> None:
        for y in range(self.lines):
            self.buffer[y]  # Creates the row. pyte does not move up one that was never drawn on.
        super().delete_lines(count)

    def erase_in_line(self, how: int = 0, private: bool = False) -> None:
        if how == 2 or (how == 0 and self.cursor.x < self.columns):
            self.buffer[self.cursor.y].pop(self.columns, None)
        super().erase_in_line(how)

    def erase_in_display(self, how: int = 0, *args: Any, **kwargs: Any) -> None:
        # A cleared screen scrolls away, as in most terminals, so that nothing is lost unread.
        if how == 2 and not self._main and (text := self.main_text().rstrip()):
            self._scrolled.append(text + "\n")
        super().erase_in_display(how)

    def save_cursor(self) -> None:
        self.savepoints.clear()  # pyte keeps them all, and xterm only the last.
        super().save_cursor()

    def set_mode(self, *numbers: int, **kwargs: Any) -> None:
        if kwargs.get("private") and _ALTERNATE_SCREEN.intersection(numbers) and not self._main:
            text = self.main_text()
            self._main = dict(self.buffer), copy(self.cursor), text
            self.buffer.clear()
        super().set_mode(*_supported(numbers, **kwargs), **kwargs)

    def reset_mode(self, *numbers: int, **kwargs: Any) -> None:
        if kwargs.get("private") and _ALTERNATE_SCREEN.intersection(numbers) and self._main:
            (rows, self.cursor, _), self._main = self._main, None
            self.buffer.clear()
            self.buffer.update(rows)
        super().reset_mode(*_supported(numbers, **kwargs), **kwargs)

    def write_process_input(self, data: str) -> None:
        self._reply(data.encode())


def _supported(numbers: tuple[int, ...], private: bool = False) -> set[int]:
    return ({_APPLICATION_ARROWS, _AUTOWRAP} if private else {_INSERT}).intersection(numbers)
