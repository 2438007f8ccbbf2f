"""A command's standard input and output, as pipes or a terminal, and the pipe for its state."""

import asyncio
import os
from contextlib import ExitStack

from reprieve_workers.processes.namespaces import Namespaces
from reprieve_workers.processes.pipes import OutputPipe, for_a_transport
from reprieve_workers.processes.terminal import Terminal
from reprieve_workers.runtime.execution import Execution

Streams = tuple[OutputPipe, dict[int, int]]
"""Where the command's output will arrive, and the descriptors to give it."""
_SAVING_UNREAD = 0.01


def open_terminal(execution: Execution, cleanup: ExitStack, inside: Namespaces | None) -> Streams:
    from reprieve_workers.executors.shell.tty.console import Console  # Its emulator is slow to load.

    terminal = Terminal(inside.open_terminal() if inside else None)
    console = Console(terminal, execution)
    terminal.sink, execution.on_input = console.feed, console.send
    execution.has_room_for_input = console.has_room
    cleanup.callback(console.close)
    return terminal, dict.fromkeys((0, 1, 2), terminal.inlet)


async def open_pipes(execution: Execution, cleanup: ExitStack, with_input: bool) -> Streams:
    stdin = {0: await _open_input(execution, cleanup)} if with_input else {}
    pipe = OutputPipe()
    pipe.sink = execution.output.feed
    return pipe, stdin | dict.fromkeys((1, 2), pipe.inlet)


async def _open_input(execution: Execution, cleanup: ExitStack) -> int:
    read_end, write_end = os.pipe()
    cleanup.callback(os.close, read_end)
    ours = for_a_transport(os.fdopen(write_end, "wb"))
    transport, _ = await asyncio.get_running_loop().connect_write_pipe(asyncio.Protocol, ours)
    cleanup.callback(transport.close)

    def deliver(text: str, eof: bool) -> None:
        if not transport.is_closing():
            transport.write(text.encode())
        if eof:
            transport.close()

    execution.on_input = deliver
    execution.has_room_for_input = lambda: not transport.get_write_buffer_size()
    return read_end


class SavingPipe(OutputPipe):
    """Collects the state that bash saves, up to `most` bytes."""

    def __init__(self, most: int) -> None:
        super().__init__()
        self._most, self._data = most, bytearray()
        self.sink = self._collect

    def start(self) -> None:
        # Bash writes a line at a time. Those of a quick command wait in the pipe, and take one read.
        os.close(self.inlet)
        self._resume = self._loop.call_later(_SAVING_UNREAD, self.resume)

    def finish(self) -> bytes:
        self.drain()
        self.close()
        return bytes(self._data)

    def _collect(self, data: bytes) -> None:
        self._data += data[: self._most - len(self._data)]
