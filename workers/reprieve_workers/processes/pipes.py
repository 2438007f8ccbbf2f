"""The pipe that a process's output arrives through."""

import asyncio
import os
import time
from collections.abc import Callable

_READ_SIZE = 65536
_BYTES_PER_SECOND = 32 * 2**20


class OutputPipe:
    """Reading is paced, so that a flood such as `yes` slows its own process and not the worker."""

    _capacity = 2**20

    def __init__(self, ends: tuple[int, int] | None = None) -> None:
        self._loop = asyncio.get_running_loop()
        self._fd, self.inlet = ends or os.pipe()
        os.set_blocking(self._fd, False)
        self.sink: Callable[[bytes], None] | None = None
        """Where output goes. Without one it is dropped."""
        self._resume: asyncio.TimerHandle | None = None

    def start(self) -> None:
        """Call once the process has been given `inlet`."""
        os.close(self.inlet)
        self.resume()

    def resume(self) -> None:
        self._loop.add_reader(self._fd, self._on_readable)

    def pause(self) -> None:
        self._loop.remove_reader(self._fd)
        if self._resume:
            self._resume.cancel()

    def drain(self) -> None:
        """Read what is in the pipe now. The amount is bounded, since a writer may still be adding to it."""
        left = self._capacity
        while left > 0 and self._fd >= 0 and (size := self._read()):
            left -= size

    def close(self) -> None:
        if self._fd >= 0:
            self.pause()
            os.close(self._fd)
            self._fd = -1

    def _on_readable(self) -> None:
        began = time.monotonic()
        if (size := self._read()) > 1024:
            self.pause()
            rest = max(size / _BYTES_PER_SECOND, 2 * (time.monotonic() - began))
            self._resume = self._loop.call_later(rest, self.resume)

    def _read(self) -> int:
        try:
            data = os.read(self._fd, _READ_SIZE)
        except BlockingIOError:
            return 0
        if not data:
            self.pause()
        elif self.sink:
            self.sink(data)
        return len(data)
