"""Sits at a command's terminal as a person would: reads when the drawing stops, and types at the prompt."""

import asyncio
import re
import time

from reprieve_workers.executors.shell.tty.keys import END_OF_INPUT, ENTER, keys_for
from reprieve_workers.executors.shell.tty.screen import Screen
from reprieve_workers.executors.shell.tty.transcript import Transcript
from reprieve_workers.processes.terminal import COLUMNS, ROWS, Terminal
from reprieve_workers.runtime.execution import Execution

# The screen is read once it has been still for the first of these, or has kept changing for the second.
_STILL, _LONGEST_UNREAD = 0.04, 0.5
# Redrawing in place is read at intervals that double from the first of these to the second.
_FIRST_REDRAW_GAP, _LONGEST_REDRAW_GAP = 0.125, 5.0
# A line is typed once the program has answered and gone quiet, or has been given this long to do so.
_PROMPT_QUIET, _LONGEST_PROMPT_WAIT = 0.1, 1.0
_MOST_LINES_TYPED = 10
_LINE = re.compile(f"[^{ENTER}]*+{ENTER}|[^{ENTER}]+")
_END_AGAIN_AFTER = 0.5
# The kernel drops the end of a longer line: past 4,095 bytes on Linux, and 1,023 on macOS.
_LONGEST_LINE = 1000


class Console:
    def __init__(self, terminal: Terminal, execution: Execution) -> None:
        self._terminal, self._execution = terminal, execution
        self._loop = asyncio.get_running_loop()
        self._screen = Screen(ROWS, COLUMNS, terminal.write_some)
        self._transcript = Transcript(self._screen)
        self._reading: asyncio.TimerHandle | None = None
        self._drawn_at = self._unread_since = self._read_at = self._redraw_gap = 0.0
        self._typed_at = time.monotonic()
        self._unended = 0  # The bytes that the kernel holds of a line with no Enter yet.
        self._messages: asyncio.Queue[tuple[str, bool]] = asyncio.Queue()
        self._typing = asyncio.create_task(self._keep_typing())

    def feed(self, data: bytes) -> None:
        self._screen.feed(data)
        self._execution.note_activity()
        self._drawn_at = time.monotonic()
        if not self._reading:
            self._unread_since = self._drawn_at
            self._reading = self._loop.call_later(_STILL, self._read_if_due)

    def send(self, text: str, eof: bool) -> None:
        self._messages.put_nowait((text, eof))

    def has_room(self) -> bool:
        return self._messages.empty()

    def close(self) -> None:
        self._typing.cancel()
        self._read()

    def _read(self) -> None:
        if self._reading:
            self._reading.cancel()
        self._reading, self._read_at = None, time.monotonic()
        if text := self._transcript.take():
            self._execution.output.write(text)

    async def _keep_typing(self) -> None:
        eof = False
        while not eof:
            text, eof = await self._messages.get()
            keys = keys_for(text, self._screen.wants_application_arrows)
            # A few lines are answers to as many prompts. More are a paste.
            is_paste = keys.removesuffix(ENTER).count(ENTER) >= _MOST_LINES_TYPED
            for number, line in enumerate(_LINE.finditer(keys)):
                if not is_paste or number == 0:
                    await self._until_prompted()
                await self._type(line[0].encode())
        await self._until_prompted()
        # Ctrl-D ends only one read, and is lost if the program changes the terminal's mode first.
        while True:
            await self._terminal.write(END_OF_INPUT.encode() * (2 if self._unended else 1))
            self._unended = 0
            await asyncio.sleep(_END_AGAIN_AFTER)

    def _read_if_due(self) -> None:
        now = time.monotonic()
        wait = min(self._drawn_at + _STILL, self._unread_since + _LONGEST_UNREAD) - now
        if wait <= 0 and self._transcript.has_new_lines():
            self._redraw_gap = 0
        elif wait <= 0:
            wait = min(self._read_at + self._redraw_gap - now, _LONGEST_UNREAD / 4)
        if wait > 0:
            self._reading = self._loop.call_later(max(wait, 0.005), self._read_if_due)
        else:
            self._redraw_gap = min(2 * self._redraw_gap or _FIRST_REDRAW_GAP, _LONGEST_REDRAW_GAP)
            self._read()

    async def _until_prompted(self) -> None:
        """Keys that come too early are echoed twice, or echoed and thrown away if they are a password."""
        while (now := time.monotonic()) < self._typed_at + _LONGEST_PROMPT_WAIT:
            if self._typed_at < self._drawn_at < now - _PROMPT_QUIET:
                return
            self._execution.note_activity()  # It is not waiting for input: we are holding that back.
            await asyncio.sleep(0.02)

    async def _type(self, line: bytes) -> None:
        self._typed_at, self._redraw_gap = time.monotonic(), 0
        self._execution.note_activity()
        for at in range(0, len(line), _LONGEST_LINE):
            piece = line[at : at + _LONGEST_LINE]
            if self._unended and self._unended + len(piece) > _LONGEST_LINE and self._terminal.edits_lines:
                # In the middle of a line, Ctrl-D hands over what has been typed and does not end the input.
                piece, self._unended = END_OF_INPUT.encode() + piece, -1
            await self._terminal.write(piece)
            await asyncio.sleep(0)  # A program that reads as fast as we type would keep the loop to itself.
            is_held = piece[-1:] >= b" " and self._terminal.edits_lines
            self._unended = self._unended + len(piece) if is_held else 0
