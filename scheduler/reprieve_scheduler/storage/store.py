"""Keeps streams of bytes under keys.

A key is a folder of numbered parts, and an `end` file that is written last and makes it whole. So no more
than a part is ever in memory or in one request, and all that a crash leaves can be listed and deleted,
which is not so of S3's own multipart uploads.
"""

import asyncio
import json
import os
import re
import threading
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, Self, TypeVar

from reprieve_policies.limits.rules import Rules
from reprieve_policies.quantities import format_size
from reprieve_scheduler.errors import NotInStore, StoreError, TooLarge
from reprieve_scheduler.settings.model import Settings
from reprieve_scheduler.storage.shelves import Bucket, Folder, Shelf

T = TypeVar("T")

_PART = 4 * 2**20
_PATIENCE = 5.0
_END = "end"
_KEY = re.compile(r"\w[\w.-]*(/[\w-][\w.-]*)*", re.ASCII)


@dataclass(frozen=True)
class Entry:
    key: str
    touched: float
    """When it was last written or touched, in seconds since the epoch."""
    is_whole: bool
    """If not, it is being written, or its writer has died."""


class Store:
    """A worker's is in its settings. A client gives the workers' `rules` too, which its own settings outrank.

    A key is written once, and none lies inside another. Methods block unless they are async. They raise
    StoreError if the store fails, and NotInStore for a key that is not whole.
    """

    def __init__(self, settings: Settings, rules: Rules | None = None) -> None:
        own = settings.workspaces
        rule = rules.store if rules else own.rule()
        in_sight = rule.default_folder if os.path.isdir(rule.default_folder or "") else None  # noqa: PTH112
        chosen = own if own.store else own.model_copy(update={"store": rule.location or in_sight})
        self.max_size, self.keep = rule.max_size, rule.keep
        self.location = str((folder := chosen.store_folder()) or chosen.store)
        endpoint = rule.endpoint if rule.location == chosen.store else None
        self._shelf: Shelf = Folder(folder) if folder else Bucket(self.location, endpoint)

    def require_fit(self, size: int, what: str = "the data") -> None:
        require_fit(size, self.max_size, what)

    def writer(self, key: str, *, durable: bool = True) -> "Writer":
        """Unless `durable`, it need not outlast a power cut."""
        return Writer(self, _checked(key), durable)

    def facts(self, key: str) -> dict[str, Any]:
        """Its `size`, and whatever its writer put in `facts`."""
        return dict(json.loads(self._get(key, _END)))

    def read(self, key: str) -> Iterator[bytes]:
        left, number = self.facts(key)["size"], 0
        while left > 0:
            part = self._get(key, str(number))
            if len(part) != min(left, _PART):
                raise StoreError(f"{key} is damaged in the store {self.location} (workspaces.store)")
            left, number = left - len(part), number + 1
            yield part

    def touch(self, key: str) -> None:
        self.put_part(key, _END, self._get(key, _END), durable=True)

    def delete(self, key: str) -> None:
        """Also takes a folder of keys. What is not there is no error."""
        with self._explaining("delete from"):
            self._shelf.remove(_checked(key))

    def entries(self, folder: str) -> list[Entry]:
        found: dict[str, Entry] = {}
        with self._explaining("list"):
            for name, written in self._shelf.list(_checked(folder)):
                key, _, part = name.rpartition("/")
                known = found.get(key) or Entry(key, written, False)
                found[key] = Entry(key, max(written, known.touched), known.is_whole or part == _END)
        return list(found.values())

    async def write_from(self, key: str, chunks: AsyncIterable[bytes], *, durable: bool = True) -> int:
        """Returns the size. Nothing is left if this fails or is cancelled."""
        writer = self.writer(key, durable=durable)
        try:
            async for chunk in chunks:
                await in_thread(writer.write, chunk)
            await in_thread(writer.commit)
        except BaseException:
            await tidy(writer.abort)
            raise
        return writer.size

    async def stream(self, key: str) -> AsyncIterator[bytes]:
        parts = self.read(key)
        while part := await detached(next, parts, b""):
            yield part

    def put_part(self, key: str, part: str, data: bytes | bytearray, durable: bool) -> None:
        with self._explaining("write to"):
            self._shelf.put(f"{key}/{part}", data, durable)

    def _get(self, key: str, part: str) -> bytes:
        with self._explaining("read from"), suppress(FileNotFoundError):
            return self._shelf.get(f"{_checked(key)}/{part}")
        raise NotInStore(
            f"the data is not in the store {self.location}: either it has been deleted, or workspaces.store "
            "is not one folder or bucket that the workers share with their clients and `reprieve serve`"
        )

    @contextmanager
    def _explaining(self, action: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StoreError(
                f"cannot {action} the store {self.location} (workspaces.store): {error.strerror or error}"
            ) from None


class Writer:
    """In a `with`, it commits at the end, or after an error leaves nothing. `write` may raise TooLarge."""

    def __init__(self, store: Store, key: str, durable: bool) -> None:
        self._store, self._key, self._durable = store, key, durable
        self._unsent, self._parts = bytearray(), 0
        self.size = 0
        self.facts: dict[str, Any] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        if error:
            return self.abort()
        try:
            self.commit()
        except BaseException:
            self.abort()
            raise

    def write(self, data: bytes) -> int:
        self._store.require_fit(self.size + len(data))
        rest = memoryview(data)
        while rest:
            room = _PART - len(self._unsent)
            self._unsent += rest[:room]
            rest = rest[room:]
            if len(self._unsent) == _PART:
                self._send()
        self.size += len(data)
        return len(data)

    def commit(self) -> None:
        if self._unsent:
            self._send()
        end = json.dumps(self.facts | {"size": self.size}).encode()
        self._store.put_part(self._key, _END, end, self._durable)

    def abort(self) -> None:
        with suppress(StoreError):  # A worker's sweep then deletes it.
            self._store.delete(self._key)

    def _send(self) -> None:
        self._store.put_part(self._key, str(self._parts), self._unsent, self._durable)
        self._unsent, self._parts = bytearray(), self._parts + 1


def require_fit(size: int, max_size: int, what: str = "the data") -> None:
    if size > max_size:
        raise TooLarge(
            f"{what} is over {format_size(max_size)} (workspaces.max_size): "
            "split it, or raise that setting on the workers"
        )


def detached(work: Callable[..., T], *arguments: Any) -> "asyncio.Future[T]":
    """In a thread of its own, so that a store that hangs holds up neither other work nor our exit."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(work(*arguments))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return asyncio.wrap_future(future)


async def in_thread(work: Callable[..., T], *arguments: Any) -> T:
    """A cancellation waits a while for the thread, so that cleaning up does not race with it."""
    working = detached(work, *arguments)
    try:
        return await asyncio.shield(working)
    except asyncio.CancelledError:
        await _briefly(working)
        raise


async def tidy(deletion: Callable[..., None], *arguments: Any) -> None:
    """If it fails or is slow, a worker's sweep does the rest."""
    await _briefly(detached(deletion, *arguments))


async def _briefly(working: "asyncio.Future[Any]") -> None:
    working.add_done_callback(lambda _: working.cancelled() or working.exception())
    await asyncio.wait([working], timeout=_PATIENCE)


def _checked(key: str) -> str:
    if not _KEY.fullmatch(key):
        raise NotInStore(f"{key[:100]!r} is not a name in the store")
    return key
