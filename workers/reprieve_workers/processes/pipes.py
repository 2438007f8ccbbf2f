"""The pipe that a process's output arrives through."""

import asyncio
import os
import time
from collections.abc import Callable
from typing import IO

import uvloop

_READ_SIZE = 65536
_BYTES_PER_SECOND = 32 * 2**20
_SLOW_READ = 0.005


def for_a_transport(pipe: IO[bytes]) -> IO[bytes]:
    """Takes the place of `pipe`, which it closes.

    uvloop closes a transport's descriptor, and then its file. By then the number may be another thread's.
    """
    with pipe:
        is_uvloop = isinstance(asyncio.get_running_loop(), uvloop.Loop)
        return os.fdopen(os.dup(pipe.fileno()), pipe.mode, closefd=not is_uvloop)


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
        data = bytearray()
        while len(data) < self._capacity and self._fd >= 0 and (more := self._read()):
            data += more
        self._deliver(bytes(data))  # At once, since a sink bounds its work for each piece.

    def close(self) -> None:
        if self._fd >= 0:
            self.pause()
            os.close(self._fd)
            self._fd = -1

    def _on_readable(self) -> None:
        began = time.monotonic()
        self._deliver(data := self._read())
        took = time.monotonic() - began
        if self._fd >= 0 and (len(data) > 1024 or (data and took > _SLOW_READ)):
            self.pause()
            self._resume = self._loop.call_later(max(len(data) / _BYTES_PER_SECOND, 2 * took), self.resume)

    def _read(self) -> bytes:
        try:
            data = os.read(self._fd, _READ_SIZE)
        except BlockingIOError:
            return b""
        if not data:
            self.pause()
        return data

    def _deliver(self, data: bytes) -> None:
        if data and self.sink:
            self.sink(data)
