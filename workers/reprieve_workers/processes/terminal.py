"""A pseudo-terminal that a process reads from and draws on."""

import asyncio
import os
import termios

from reprieve_workers.processes.pipes import OutputPipe

ROWS, COLUMNS = 40, 120


class Terminal(OutputPipe):
    """`inlet` is the process's side, for its input too.

    It becomes the controlling terminal of a session leader that opens it by name, as bash does on starting.
    """

    _capacity = 2**17

    def __init__(self, ends: tuple[int, int] | None = None) -> None:
        super().__init__(ends or os.openpty())
        termios.tcsetwinsize(self.inlet, (ROWS, COLUMNS))

    def start(self) -> None:
        # We keep `inlet` open, since output that is unread when its last holder leaves can be lost.
        self.resume()

    def close(self) -> None:
        if self._fd >= 0:
            self._loop.remove_writer(self._fd)
            os.close(self.inlet)
        super().close()

    @property
    def edits_lines(self) -> bool:
        """Whether the kernel gathers input into lines. If not, the program gets each key."""
        return bool(termios.tcgetattr(self.inlet)[3] & termios.ICANON)

    def write_some(self, keys: bytes) -> int:
        try:
            return os.write(self._fd, keys)
        except BlockingIOError:
            return 0

    async def write(self, keys: bytes) -> None:
        while keys := keys[self.write_some(keys) :]:
            room = asyncio.Event()
            self._loop.add_writer(self._fd, self._note_room, room)
            await room.wait()

    def _note_room(self, room: asyncio.Event) -> None:
        self._loop.remove_writer(self._fd)
        room.set()
