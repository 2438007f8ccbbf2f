"""A long-lived program that is spoken to on its standard input and output."""

import asyncio
import socket
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

from reprieve_workers.guardian.handle import Guardian, Tree
from reprieve_workers.pipes import OutputPipe

_KEPT_COMPLAINT = 600
_LONGEST_MESSAGE = 64 * 2**20


class ServerProcess:
    """Started through the guardian, unlike those that client libraries start, so it cannot be orphaned."""

    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter

    def __init__(self, guardian: Guardian, argv: Sequence[str], env: Mapping[str, str], cwd: Path) -> None:
        self._program, self._complaint = argv[0], b""
        self._errors = OutputPipe()
        self._errors.sink = self._keep_complaint
        self._socket, theirs = socket.socketpair()
        with theirs:
            fds = {0: theirs.fileno(), 1: theirs.fileno(), 2: self._errors.inlet}
            self._tree: Tree = guardian.spawn(argv, env=env, cwd=cwd, fds=fds)
        self._errors.start()
        # Its children could hold the socket open, and hide its end from the reader.
        self._watcher = asyncio.ensure_future(self._tree.exited.wait())
        self._watcher.add_done_callback(lambda _: self._tree.begin_stop(1))

    async def __aenter__(self) -> Self:
        try:
            self.reader, self.writer = await asyncio.open_unix_connection(
                sock=self._socket, limit=_LONGEST_MESSAGE
            )
        except BaseException:
            self._watcher.cancel()
            self._errors.close()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        self.writer.transport.abort()
        try:
            await self._tree.stop(1)
            self._errors.drain()
        finally:
            self._errors.close()

    @property
    def alive(self) -> bool:
        return not self._tree.exited.is_set()

    async def cause_of_death(self) -> str | None:
        """None if it lives. The guardian's word comes a moment after the socket closes."""
        await asyncio.wait([self._watcher], timeout=0.5)
        if self.alive:
            return None
        self._errors.drain()
        last_words = " ".join(self._complaint.decode(errors="replace").split())
        return f"{self._program} {self._tree.describe_end()}" + (f": {last_words}" if last_words else "")

    def _keep_complaint(self, data: bytes) -> None:
        self._complaint = (self._complaint + data)[-_KEPT_COMPLAINT:]
