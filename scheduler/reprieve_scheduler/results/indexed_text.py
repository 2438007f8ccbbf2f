"""A long text as UTF-8, with an index, to find a cursor or a line's number without reading it all."""

import io
import struct
from bisect import bisect_right
from typing import IO, NamedTuple

BREAK = b"\0\n"
"""It splits a huge line, which a search would have to hold in memory. Output never has a NUL of its own."""

_LONGEST_LINE = 2**20
_BLOCK_CHARS = 2**16
_PLACE = struct.Struct("<3Q")


class Place(NamedTuple):
    """How much comes before it."""

    chars: int = 0
    bytes: int = 0
    lines: int = 0


class Indexer:
    """Turns text into what is to be appended to the data, and then to the index."""

    def __init__(self, start: Place) -> None:
        self._end, self._index, self._unbroken = start, _PLACE.pack(*start), 0

    def encode(self, text: str) -> tuple[bytes, bytes]:
        blocks, places, self._index = [], [self._index], b""
        for at in range(0, len(text), _BLOCK_CHARS):
            block = text[at : at + _BLOCK_CHARS]
            data = block.encode(errors="replace")
            lines = data.count(b"\n")
            self._unbroken = 0 if lines else self._unbroken + len(data)
            if self._unbroken > _LONGEST_LINE:
                data, self._unbroken = data + BREAK, 0
            end = self._end
            self._end = Place(end.chars + len(block), end.bytes + len(data), end.lines + lines)
            blocks.append(data)
            places.append(_PLACE.pack(*self._end))
        return b"".join(blocks), b"".join(places)


class IndexedText:
    """It ends where its index did when it was opened. The data may go on, as a log does."""

    def __init__(self, data: IO[bytes], index: IO[bytes]) -> None:
        self.data, self._index = data, index
        self._places = range(index.seek(0, io.SEEK_END) // _PLACE.size)
        self.end = self._place(self._places[-1]) if self._places else Place()

    @classmethod
    def of(cls, text: str, chars_before: int = 0, lines_before: int = 0) -> "IndexedText":
        return cls(*map(io.BytesIO, Indexer(Place(chars_before, 0, lines_before)).encode(text)))

    def read(self, cursor: int, most: int) -> str:
        first, last = self._block("chars", cursor)[0], self._block("chars", cursor + most)[1]
        return _decoded(self.bytes_between(first.bytes, last.bytes))[cursor - first.chars :][:most]

    def offset_of(self, cursor: int) -> int:
        first, last = self._block("chars", cursor)
        before = _decoded(self.bytes_between(first.bytes, last.bytes))[: max(0, cursor - first.chars)]
        return first.bytes + len(before.encode())

    def place_at(self, offset: int) -> Place:
        first = self._block("bytes", offset)[0]
        before = _decoded(self.bytes_between(first.bytes, offset))
        return Place(first.chars + len(before), offset, first.lines + before.count("\n"))

    def bytes_between(self, start: int, stop: int) -> bytes:
        self.data.seek(start)
        return self.data.read(max(0, min(stop, self.end.bytes) - start))

    def line_at(self, offset: int) -> bytes:
        self.data.seek(offset)
        return self.data.readline(max(0, self.end.bytes - offset))

    def _place(self, number: int) -> Place:
        self._index.seek(number * _PLACE.size)
        return Place(*_PLACE.unpack(self._index.read(_PLACE.size)))

    def _block(self, unit: str, amount: int) -> tuple[Place, Place]:
        after = max(1, bisect_right(self._places, amount, key=lambda each: getattr(self._place(each), unit)))
        return (self._place(after - 1), self._place(after)) if after in self._places else (self.end, self.end)


def _decoded(data: bytes) -> str:
    return data.replace(BREAK, b"").decode(errors="replace")
