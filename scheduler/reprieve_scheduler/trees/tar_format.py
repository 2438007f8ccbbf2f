"""Tar headers, in the pax format. Python's `tarfile` takes longer over them than tar takes for the whole
job, rounds times, and gives a header as much memory as it asks for.
"""

import os
import re
import struct
from collections.abc import Iterator
from functools import lru_cache
from typing import IO, NamedTuple

from reprieve_scheduler.errors import TreeError
from reprieve_scheduler.trees.folders import CHUNK, shown

FILE, HARD_LINK, LINK, FOLDER, FIFO, GLOBAL = b"0", b"1", b"2", b"5", b"6", b"g"
END = bytes(1024)
LARGEST_COMMENT = 16 * 2**20
_BLOCK = 512
_EXTENDED = b"x"
_GNU_LONG = {b"L": b"path", b"K": b"linkpath"}
# Name, mode, owner and group, size, time, checksum, kind, link, magic, owners' names and device, prefix.
_LAYOUT = struct.Struct("100s8s16s12s12s8sc100s8s80s155s12x")
_POSIX = b"ustar\x0000"
_LARGEST_OCTAL = 8**11 - 1
_LARGEST_EXTENSION = 2**16
_MOST_EXTENSION_BYTES = 2**30
_MOST_RECORDS = 100
_TIME = re.compile(rb"(-?)(\d{1,18})(?:\.(\d{0,9})\d*)?")


class Member(NamedTuple):
    kind: bytes
    path: str = ""
    mode: int = 0
    mtime_ns: int = 0
    size: int = 0
    link: str = ""
    comment: bytes = b""


def padding(size: int) -> bytes:
    return bytes(-size % _BLOCK)


def header(member: Member) -> bytes:
    if member.kind == GLOBAL:
        return _extension(GLOBAL, _record(b"comment", member.comment))
    path, link = os.fsencode(member.path), os.fsencode(member.link)
    seconds, rest = divmod(abs(member.mtime_ns), 10**9)
    records = _record(b"mtime", b"%s%d.%09d" % (b"-" * (member.mtime_ns < 0), seconds, rest))
    if len(path) > 100:
        records += _record(b"path", path)
    if len(link) > 100:
        records += _record(b"linkpath", link)
    if member.size > _LARGEST_OCTAL:
        records += _record(b"size", b"%d" % member.size)
    if member.comment:
        records += _record(b"comment", member.comment)
    size = min(member.size, _LARGEST_OCTAL)
    return _extension(_EXTENDED, records) + _block(member.kind, path, member.mode, size, link)


def _record(key: bytes, value: bytes) -> bytes:
    """It starts with its length, which counts its own digits."""
    rest = len(key) + len(value) + 3
    return b"%d %s=%s\n" % (rest + len(str(rest + len(str(rest)))), key, value)


def _extension(kind: bytes, records: bytes) -> bytes:
    return _block(kind, b"pax", 0o644, len(records), b"") + records + padding(len(records))


@lru_cache(maxsize=16)  # Extensions' blocks are nearly all alike.
def _block(kind: bytes, path: bytes, mode: int, size: int, link: bytes) -> bytes:
    numbers = b"%07o" % mode, b"0000000\0" * 2, b"%011o" % size, b"0" * 11
    block = _LAYOUT.pack(path, *numbers, b" " * 8, kind, link, _POSIX, b"", b"")
    return b"%s%06o\0%s" % (block[:148], sum(block.rstrip(b"\0")), block[155:])


@lru_cache(maxsize=16)
def _parsed(block: bytes) -> tuple[bytes, bytes, int, int, int, bytes]:
    name, mode, _, size, mtime, checksum, kind, link, magic, _, prefix = _LAYOUT.unpack(block)
    if _number(checksum) != sum(block.rstrip(b"\0")) - sum(checksum) + 8 * ord(" "):
        raise ValueError
    path = name.partition(b"\0")[0]
    if magic == _POSIX and prefix[0]:
        path = prefix.partition(b"\0")[0] + b"/" + path
    kind = FILE if kind == b"\0" else kind
    return kind, path, _number(mode), _number(size), _number(mtime), link.partition(b"\0")[0]


def _number(field: bytes) -> int:
    if field[0] & 0x80:  # GNU tar's form, for what octal cannot hold.
        return int.from_bytes(field[1:], signed=True)
    return int(field.strip(b" \0") or b"0", 8)


def _records(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    start = 0
    for _ in range(_MOST_RECORDS):
        if start == len(data):
            return
        space = data.index(b" ", start, start + 12)
        start += int(data[start:space])
        if not space < start <= len(data):
            break
        key, _, value = data[space + 1 : start - 1].partition(b"=")
        yield key, value
    raise ValueError


def _nanoseconds(text: bytes) -> int:
    if not (match := _TIME.fullmatch(text)):
        raise ValueError
    return int(match[1] + match[2] + (match[3] or b"").ljust(9, b"0"))


class Reader:
    """Gives each member in turn. What is not taken of its `data` is passed over."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream
        self._unread = self._padding = self._extension_bytes = 0

    def __iter__(self) -> Iterator[Member]:
        try:
            while member := self._next():
                self._unread, self._padding = member.size, -member.size % _BLOCK
                yield member
                for _ in self.data():
                    pass
                self._take(self._padding)
        except ValueError:
            raise TreeError("the archive is damaged, or is not a tar file") from None
        # This also brings the decompressor to its checksum.
        if self._stream.read(CHUNK).strip(b"\0") or self._stream.read(1):
            raise TreeError("the archive has data after its end")

    def data(self) -> Iterator[bytes]:
        while self._unread:
            chunk = self._take(min(self._unread, CHUNK))
            self._unread -= len(chunk)
            yield chunk

    def _take(self, size: int) -> bytes:
        if len(data := self._stream.read(size)) < size:
            raise TreeError("the archive is cut short")
        return data

    def _next(self) -> Member | None:
        extra: dict[bytes, bytes] = {}
        for _ in range(4):
            if (block := self._take(_BLOCK)) == END[:_BLOCK]:
                return None
            kind, path, mode, size, seconds, link = _parsed(block)
            if kind == GLOBAL:
                records = dict(_records(self._extension(size, LARGEST_COMMENT + 100)))
                return Member(GLOBAL, comment=records.get(b"comment", b""))
            if kind == _EXTENDED:
                extra.update(_records(self._extension(size, _LARGEST_EXTENSION)))
            elif kind in _GNU_LONG:
                extra[_GNU_LONG[kind]] = self._extension(size, _LARGEST_EXTENSION).rstrip(b"\0")
            else:
                break
        else:
            raise ValueError
        name, size = os.fsdecode(extra.get(b"path", path)), int(extra.get(b"size", size))
        mtime = _nanoseconds(extra[b"mtime"]) if b"mtime" in extra else seconds * 10**9
        if size < 0 or (size and kind != FILE) or abs(mtime) >= 10**27:
            raise ValueError
        if kind not in (FILE, HARD_LINK, LINK, FOLDER, FIFO) or b"GNU.sparse.major" in extra:
            raise TreeError(f"the archive's {shown(name)} is not a plain file, a folder, a link or a FIFO")
        target = os.fsdecode(extra.get(b"linkpath", link))
        return Member(kind, name, mode & 0o7777, mtime, size, target, extra.get(b"comment", b""))

    def _extension(self, size: int, largest: int) -> bytes:
        self._extension_bytes += _BLOCK + size
        if not 0 <= size <= largest or self._extension_bytes > _MOST_EXTENSION_BYTES:
            raise ValueError
        return self._take(size + -size % _BLOCK)[:size]
