"""Moves a call's bytes through pipes and parcels, a little at a time."""

import asyncio
import fcntl
import os
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from io import FileIO
from typing import Any

from reprieve_scheduler.settings.model import Settings
from reprieve_scheduler.storage.parcels import CHUNK, Parcels
from reprieve_scheduler.storage.store import Store
from reprieve_workers.runtime.execution import Execution


def parcels_of(execution: Execution, settings: Settings, store: Store) -> Parcels:
    return Parcels(store, execution.run, execution.output.masker, settings.max_result_size // 2)


def open_pipe() -> tuple[FileIO, FileIO]:
    """Its ends to read and to write. Unlike descriptors, they can be closed twice."""
    outlet, inlet = os.pipe()
    with suppress(OSError, AttributeError):  # Each time that it fills costs a turn of the event loop.
        fcntl.fcntl(inlet, fcntl.F_SETPIPE_SZ, CHUNK)
    return FileIO(outlet), FileIO(inlet, "w")


async def pour(chunks: AsyncIterator[bytes], pipe: FileIO, execution: Execution) -> None:
    """Closes the pipe only once all is written, so that its reader never takes a part for the whole."""
    loop = asyncio.get_running_loop()
    os.set_blocking(pipe.fileno(), False)
    with suppress(BrokenPipeError):
        async for chunk in chunks:
            rest = memoryview(chunk)
            while rest := rest[pipe.write(rest) or 0 :]:
                await _until_ready(loop.add_writer, loop.remove_writer, pipe)
            execution.note_activity()
    pipe.close()


async def drawn_from(pipe: FileIO, execution: Execution) -> AsyncIterator[bytes]:
    loop, held = asyncio.get_running_loop(), bytearray()
    os.set_blocking(pipe.fileno(), False)
    while (data := pipe.read(CHUNK)) != b"":
        held += data or b""
        if len(held) >= CHUNK:
            yield bytes(held)
            held.clear()
            execution.note_activity()
        await _until_ready(loop.add_reader, loop.remove_reader, pipe)
    yield bytes(held)


async def _until_ready(watch: Callable[..., Any], unwatch: Callable[[int], Any], pipe: FileIO) -> None:
    ready = asyncio.Event()
    watch(pipe.fileno(), ready.set)
    try:
        await ready.wait()
    finally:
        unwatch(pipe.fileno())
