"""Bytes on their way to or from a call: in the ledger if few and free of secrets, else in the store."""

import base64
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Annotated, BinaryIO

from pydantic import Field

from reprieve_scheduler import ids
from reprieve_scheduler.masking import Masker
from reprieve_scheduler.storage.store import Store, detached, tidy

TRANSFERS = "transfers"
LARGEST_INLINE = 2 * 2**20
CHUNK = 2**20
Contents = bytes | AsyncIterator[bytes]


@dataclass(frozen=True)
class Parcel:
    size: int
    base64: str = ""
    stored: Annotated[str, Field(pattern=r"^[0-9a-f]{24}$")] | None = None

    @classmethod
    def holding(cls, data: bytes) -> "Parcel":
        return cls(len(data), base64.b64encode(data).decode())

    def inline(self) -> bytes:
        return base64.b64decode(self.base64)


class Parcels:
    """One run's. `room` is how many bytes of the ledger a parcel may take."""

    def __init__(self, store: Store, run: str, masker: Masker, room: int) -> None:
        self._store, self._folder, self._masker = store, f"{TRANSFERS}/{run}", masker
        self._most = min(LARGEST_INLINE, room * 3 // 4)

    async def pack(self, contents: Contents) -> Parcel:
        """Raises StoreError or TooLarge, and then leaves nothing."""
        contents = await whole_if_small(contents)
        if isinstance(contents, bytes):
            self._store.require_fit(len(contents))
            if len(contents) <= self._most and not self._shows_secret(
                contents, parcel := Parcel.holding(contents)
            ):
                return parcel
        name = ids.new_id() + ids.new_id()
        size = await self._store.write_from(f"{self._folder}/{name}", in_chunks(contents), durable=False)
        return Parcel(size, stored=name)

    def unpack(self, parcel: Parcel) -> AsyncIterator[bytes]:
        return self.fetch(parcel.stored) if parcel.stored else in_chunks(parcel.inline())

    def fetch(self, name: str) -> AsyncIterator[bytes]:
        return self._store.stream(f"{self._folder}/{name}")

    async def discard(self, name: str) -> None:
        await tidy(self._store.delete, f"{self._folder}/{name}")

    def _shows_secret(self, data: bytes, parcel: Parcel) -> bool:
        """A secret may be a file's own base64, which would be masked on its way."""
        texts = (data.decode(errors="surrogateescape"), parcel.base64)
        return any(self._masker.text(text) != text for text in texts)


async def whole_if_small(contents: Contents) -> Contents:
    if isinstance(contents, bytes):
        return contents if len(contents) <= LARGEST_INLINE else in_chunks(contents)
    head = bytearray()
    async for chunk in contents:
        head += chunk
        if len(head) > LARGEST_INLINE:
            return in_chunks(bytes(head), contents)
    return bytes(head)


async def in_chunks(*pieces: Contents) -> AsyncIterator[bytes]:
    for piece in pieces:
        if isinstance(piece, bytes):
            for start in range(0, len(piece), CHUNK):
                yield piece[start : start + CHUNK]
        else:
            async for chunk in piece:
                yield chunk


async def read_from(file: BinaryIO) -> AsyncIterator[bytes]:
    while chunk := await detached(file.read, CHUNK):
        yield chunk
