"""Turns a folder of the caller's into a snapshot, and back. The archive waits in a temporary file."""

import asyncio
import os
import tempfile
from pathlib import Path

from reprieve.client.backend import Backend
from reprieve_scheduler.errors import UsageError
from reprieve_scheduler.storage.parcels import read_from
from reprieve_scheduler.trees.folders import explained
from reprieve_scheduler.trees.packing import pack
from reprieve_scheduler.trees.unpacking import unpack


async def upload(backend: Backend, path: str | os.PathLike[str], tenant: str | None) -> str:
    if not (folder := Path(path).expanduser()).is_dir():
        raise UsageError(f"{folder} is not a folder: give one on this machine")
    snapshots, rules = await backend.snapshots(tenant), await backend.rules(fresh=True)
    # A cancellation closes the file, and that stops the thread.
    with tempfile.TemporaryFile() as archive:
        await asyncio.to_thread(pack, folder, archive, rules.store.max_size)
        archive.seek(0)
        return await snapshots.put(read_from(archive))


async def download(backend: Backend, id: str, path: str | os.PathLike[str]) -> None:
    folder = Path(path).expanduser()
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UsageError(f"{folder} is not an empty folder: give one, or a new name")
    snapshots, rules = await backend.snapshots(), await backend.rules(fresh=True)
    with tempfile.TemporaryFile() as archive:
        async for chunk in snapshots.get(id):
            with explained(f"keep the archive in {tempfile.gettempdir()}"):
                await asyncio.to_thread(archive.write, chunk)
        archive.seek(0)
        await asyncio.to_thread(unpack, archive, folder, rules.store.max_size, may_replace=False)
