"""A command's standard input and output: pipes, or a terminal."""

import asyncio
import os
from contextlib import ExitStack

from reprieve_workers.processes.pipes import OutputPipe
from reprieve_workers.processes.terminal import Terminal
from reprieve_workers.runtime.execution import Execution

Streams = tuple[OutputPipe, dict[int, int]]
"""Where the command's output will arrive, and the descriptors to give it."""


def open_terminal(execution: Execution, cleanup: ExitStack) -> Streams:
    from reprieve_workers.executors.shell.tty.console import Console  # Its emulator is slow to load.

    terminal = Terminal()
    console = Console(terminal, execution)
    terminal.sink, execution.on_input = console.feed, console.send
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
    ours = os.fdopen(write_end, "wb")
    transport, _ = await asyncio.get_running_loop().connect_write_pipe(asyncio.Protocol, ours)
    cleanup.callback(transport.close)

    def deliver(text: str, eof: bool) -> None:
        if not transport.is_closing():
            transport.write(text.encode())
        if eof:
            transport.close()

    execution.on_input = deliver
    return read_end
