"""A long-lived program that is spoken to on its standard input and output."""

import asyncio
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

from reprieve_workers.processes.confinement import Confinement
from reprieve_workers.processes.guardian import Guardian, Tree
from reprieve_workers.processes.namespaces import Namespaces
from reprieve_workers.processes.pipes import OutputPipe, for_a_transport

_KEPT_COMPLAINT = 600
_LONGEST_MESSAGE = 64 * 2**20


class ServerProcess:
    """Client libraries can start a server themselves, but only the guardian keeps it from being orphaned."""

    writer: asyncio.WriteTransport

    def __init__(
        self,
        guardian: Guardian,
        argv: Sequence[str],
        env: Mapping[str, str],
        cwd: Path,
        confinement: Confinement | Namespaces | None,
    ) -> None:
        self._program, self._complaint = argv[0], b""
        self._errors = OutputPipe()
        self._errors.sink = self._keep_complaint
        (their_input, our_output), (our_input, their_output) = os.pipe(), os.pipe()
        self._output, self._input = os.fdopen(our_output, "wb"), os.fdopen(our_input, "rb")
        self.reader = asyncio.StreamReader(_LONGEST_MESSAGE)
        fds = {0: their_input, 1: their_output, 2: self._errors.inlet}
        self._tree: Tree = guardian.spawn(
            argv, env=env, cwd=cwd, fds=fds, confinement=confinement, is_server=True
        )
        os.close(their_input)
        os.close(their_output)
        self._errors.start()
        # Stop its children when it exits. They could keep the pipe open, and the reader would wait for ever.
        self._watcher = asyncio.ensure_future(self._tree.exited.wait())
        self._watcher.add_done_callback(lambda _: self._tree.begin_stop(1))

    async def __aenter__(self) -> Self:
        loop = asyncio.get_running_loop()
        try:
            self.writer, _ = await loop.connect_write_pipe(asyncio.Protocol, for_a_transport(self._output))
            protocol = asyncio.StreamReaderProtocol(self.reader)
            self._reading, _ = await loop.connect_read_pipe(lambda: protocol, for_a_transport(self._input))
        except BaseException:
            self._watcher.cancel()
            self._errors.close()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        self.writer.abort()
        self._reading.close()
        try:
            await self._tree.stop(1)
            self._errors.drain()
        finally:
            self._errors.close()

    @property
    def alive(self) -> bool:
        return not self._tree.exited.is_set()

    async def cause_of_death(self) -> str | None:
        """None if it is alive. Waits briefly, since an exit is reported just after the pipe closes."""
        await asyncio.wait([self._watcher], timeout=0.5)
        if self.alive:
            return None
        self._errors.drain()
        last_words = " ".join(self._complaint.decode(errors="replace").split())
        return f"{self._program} {self._tree.describe_end()}" + (f": {last_words}" if last_words else "")

    def _keep_complaint(self, data: bytes) -> None:
        self._complaint = (self._complaint + data)[-_KEPT_COMPLAINT:]
