"""Keeps archives in the store, each for one tenant, until nobody has used it for `workspaces.keep`."""

import io
import os
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, cast

from reprieve_scheduler import ids
from reprieve_scheduler.errors import NotFound, NotInStore
from reprieve_scheduler.storage.store import Store, Writer
from reprieve_scheduler.trees import archives, folders, patches
from reprieve_scheduler.trees.packing import pack
from reprieve_scheduler.trees.unpacking import unpack

_FOLDER = "snapshots"
_BASELINES_KEPT = 3
_UNFINISHED_FOR = 86400
"""After this long without a new part, its writer has died."""


class Snapshots:
    """Those of one tenant, or of none. With `reaches_all`, it also finds any other's.

    Methods raise NotFound for an id, TreeError or TooLarge for a folder, and StoreError.
    """

    def __init__(self, store: Store, tenant: str | None, *, reaches_all: bool = False) -> None:
        self.store, self._tenant, self._reaches_all = store, tenant or None, reaches_all

    def writer(self) -> tuple[str, Writer]:
        """A new id, and where to write its archive."""
        id = ids.new_snapshot_id()
        writer = self.store.writer(f"{_FOLDER}/{id}")
        writer.facts = {"tenant": self._tenant, "keep": self.store.keep}
        return id, writer

    def check_start(self, id: str) -> None:
        """Raises TreeError if it is no archive at all. Its members are checked as they are unpacked."""
        with archives.reading(self.open(id), self.store.max_size):
            pass

    def use(self, id: str) -> str:
        """Starts its `keep` again, and returns its key."""
        self.store.touch(key := self._key(id))
        return key

    def delete(self, id: str) -> None:
        self.store.delete(self._key(id))

    def save(
        self,
        folder: str | Path,
        *,
        shell: Mapping[str, str] | None = None,
        owned: bool = False,
        baseline: Path | None = None,
    ) -> str:
        id, writer = self.writer()
        with writer:
            out = cast(IO[bytes], writer)
            pack(folder, out, self.store.max_size, shell=shell, owned=owned, baseline=baseline)
        return id

    def restore(
        self, id: str, folder: str | Path, *, baseline: Path | None = None, carried: bool = False
    ) -> dict[str, str]:
        """As `unpack` does."""
        return unpack(self.open(id), folder, self.store.max_size, baseline=baseline, carried=carried)

    def diff(self, id: str, folder: str | Path, side: Path, out: IO[bytes]) -> None:
        """Writes the patch from a snapshot to `folder`. The latest baselines are kept in `side`."""
        archive = self.open(id)  # Even if it is not read, it must be there, and is used.
        if not (baseline := side / ids.checked_snapshot(id)).exists():
            with folders.explained(f"compare {folder}"):
                side.mkdir(parents=True, exist_ok=True)
                for earlier in sorted(side.glob("snap-*"), key=os.path.getmtime)[:-_BASELINES_KEPT]:
                    earlier.unlink(missing_ok=True)
                copy = tempfile.mkdtemp(prefix=".snapshot-", dir=side)
                try:
                    unpack(archive, copy, self.store.max_size, baseline=baseline, destined_for=folder)
                finally:
                    folders.remove(copy)
        patches.diff(folder, baseline, out, self.store.max_size)

    def open(self, id: str) -> IO[bytes]:
        return cast(IO[bytes], _Parts(self.store.read(self.use(id))))

    def _key(self, id: str) -> str:
        id = ids.checked_snapshot(id)
        try:
            if self.store.facts(key := f"{_FOLDER}/{id}")["tenant"] == self._tenant or self._reaches_all:
                return key
        except NotInStore:
            pass
        raise NotFound(
            f"there is no snapshot {id}: it was deleted, went unused for workspaces.keep, is another "
            "tenant's, or was saved by a host that does not share this workspaces.store"
        )


def remove_expired(store: Store) -> None:
    """Of every tenant. It also removes what a writer that died has left."""
    now = time.time()
    for entry in store.entries(_FOLDER):
        age, keep = now - entry.touched, store.keep if entry.is_whole else _UNFINISHED_FOR
        if entry.is_whole and age > keep:
            with suppress(NotInStore):  # It may be another installation's, which keeps them for longer.
                keep = store.facts(entry.key)["keep"]
        if age > keep and store.entries(entry.key) == [entry]:  # A long list goes out of date.
            store.delete(entry.key)


class _Parts(io.RawIOBase):
    def __init__(self, parts: Iterator[bytes]) -> None:
        self._parts, self._rest = parts, memoryview(b"")

    def readinto(self, buffer: Any) -> int:
        rest = self._rest or memoryview(next(self._parts, b""))
        size = min(len(buffer), len(rest))
        buffer[:size], self._rest = rest[:size], rest[size:]
        return size
