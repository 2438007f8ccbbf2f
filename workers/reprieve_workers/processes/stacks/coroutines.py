"""Finds the coroutines that are suspended in another process. They are on no thread, so py-spy omits them.

Every coroutine points to its type, so they are found by searching memory for that pointer. Only code objects
are read, and never a variable. The process runs on meanwhile, so whatever does not add up is passed over.
"""

import os
import re
import struct
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from reprieve_policies.activity.stacks import Frame

_SEARCH_FOR, _MOST_FOUND, _CHUNK, _LONGEST_TEXT = 1.0, 20_000, 2**20, 2**20
_INTERPRETER = re.compile(r"/(lib)?python[^/]*$")
# Offsets that are the same in every 64-bit CPython.
_TYPE, _SIZE, _TYPE_NAME, _TYPE_BASIC_SIZE, _TYPE_MEMBERS, _BYTES_DATA, _INSTRUCTION = (
    8,
    16,
    24,
    32,
    240,
    32,
    56,
)


class _Layout(NamedTuple):
    """From CPython's internal headers."""

    suspended: tuple[int, ...]
    """The states of one that waits."""
    state: int = 67
    frame: int = 72
    code: int = 72
    """These three are offsets in a coroutine."""
    top_is_pointer: bool = True
    """The top of a frame's stack of values is otherwise a count."""
    awaited: int = 8
    """How far below that top is what it awaits."""
    text: tuple[int, int] = (40, 56)
    """Where a string's characters begin, if they are ASCII and if not."""


_LAYOUTS = {
    "3.11": _Layout((-1,), state=75, frame=80, code=112, top_is_pointer=False, text=(48, 72)),
    "3.12": _Layout((-1,), top_is_pointer=False),
    "3.13": _Layout((-2, -1), top_is_pointer=False),
    "3.14": _Layout((-2, -1)),
    "3.15": _Layout((1, 2, 3), awaited=16),
}


class _Coroutine(NamedTuple):
    frame: Frame
    awaits: int
    references: int


def await_chains(pid: int, memory: int, version: str) -> list[tuple[Frame, ...]]:
    """Each task's frames, innermost first. Empty for a version of Python whose layout is not known."""
    if version not in _LAYOUTS:
        return []
    found = _Heap(pid, memory, _LAYOUTS[version]).coroutines()
    outermost = found.keys() - {each.awaits for each in found.values()}
    chains = []
    # The coroutine that was given to `asyncio.run` comes first, since its callers still refer to it.
    for address in sorted(outermost, key=lambda each: (-found[each].references, found[each].frame)):
        chain: list[Frame] = []
        while coroutine := found.pop(address, None):
            chain.append(coroutine.frame)
            address = coroutine.awaits
        chains.append(tuple(reversed(chain)))
    return chains


def _pointer_to(address: int) -> bytes:
    """Without its high zeros, which would make a search of memory that is mostly zeros many times slower."""
    return struct.pack("<Q", address).rstrip(b"\0")


class _Heap:
    def __init__(self, pid: int, memory: int, layout: _Layout) -> None:
        self._memory, self._layout = memory, layout
        self._give_up = time.process_time() + _SEARCH_FOR
        self._frames: dict[tuple[int, int], Frame] = {}
        self._image, self._statics, self._heap = list[range](), list[range](), list[range]()
        for line in Path(f"/proc/{pid}/maps").read_text(errors="replace").splitlines():
            span, access, _, _, _, *name = line.removesuffix(" (deleted)").split(maxsplit=5)
            region, path = range(*(int(end, 16) for end in span.split("-"))), "".join(name)
            if _INTERPRETER.search(path):
                (self._statics if "w" in access else self._image).append(region)
            elif access == "rw-p" and not path.startswith("/"):
                self._heap.append(region)

    def coroutines(self) -> dict[int, _Coroutine]:
        kinds, found = [self._type_named(name) for name in (b"coroutine", b"async_generator")], {}
        # Small regions first, in case the time runs out: a huge one is an array, and holds no object.
        for pointer in self._search(sorted(self._heap, key=len), list(map(_pointer_to, kinds))):
            with suppress(OSError, OverflowError, ValueError, LookupError, struct.error):
                found[pointer - _TYPE] = self._coroutine(pointer - _TYPE)
            if len(found) >= _MOST_FOUND:
                break
        return found

    def _type_named(self, name: bytes) -> int:
        for text in self._search(self._image, [name + b"\0"]):
            for pointer in self._search(self._statics, [_pointer_to(text)]):
                with suppress(OSError, OverflowError):
                    if self._name_of_type(pointer - _TYPE_NAME) == "type":
                        return pointer - _TYPE_NAME
        raise LookupError(name)

    def _search(self, regions: list[range], needles: list[bytes]) -> Iterator[int]:
        for region in regions:
            for start in region[::_CHUNK]:
                if time.process_time() > self._give_up:
                    return
                with suppress(OSError, OverflowError):
                    data = os.pread(self._memory, min(_CHUNK + 32, region.stop - start), start)
                    for needle in needles:
                        at = -1
                        while (at := data.find(needle, at + 1)) >= 0:
                            yield start + at

    def _coroutine(self, address: int) -> _Coroutine:
        layout, references = self._layout, self._number(address, "i")
        if not 0 < references < 2**16 or self._number(address + layout.state, "b") not in layout.suspended:
            raise ValueError
        # Since Python 3.14, the lowest bit of a reference in a frame is a flag.
        frame, code = address + layout.frame, self._number(address + layout.code) & ~1
        if layout.top_is_pointer:
            top = self._number(frame + 64)
        else:
            top = frame + 72 + 8 * self._number(frame + 64, "i")
        place = code, self._number(frame + _INSTRUCTION)
        if place not in self._frames:
            self._frames[place] = self._frame(*place)
        return _Coroutine(self._frames[place], self._awaited(top - layout.awaited), references)

    def _awaited(self, slot: int) -> int:
        with suppress(OSError, OverflowError):
            awaited = self._number(slot) & ~1
            is_wrapper = self._name_of_type(awaited) in ("async_generator_asend", "async_generator_athrow")
            return self._number(awaited + 16) if is_wrapper else awaited
        return 0

    def _frame(self, code: int, instruction: int) -> Frame:
        if self._name_of_type(code) != "code":
            raise ValueError
        kind = self._number(code + _TYPE)
        offset = instruction - code - self._number(kind + _TYPE_BASIC_SIZE)
        field = {name: code + at for name, at in self._members(kind)}
        table = self._number(field["co_linetable"])
        # The table has had one format since Python 3.11, so our own interpreter can decode it.
        stand_in = (lambda: None).__code__.replace(
            co_firstlineno=self._number(field["co_firstlineno"], "i"),
            co_linetable=self._bytes(table + _BYTES_DATA, self._number(table + _SIZE)),
        )
        [line] = (line for start, end, line in stand_in.co_lines() if line and start <= offset < end)
        file, function = (self._text(self._number(field[name])) for name in ("co_filename", "co_name"))
        return Frame(file, line, function)

    def _members(self, kind: int) -> Iterator[tuple[str, int]]:
        """A type lists its attributes' offsets, which differ from version to version."""
        entry = self._number(kind + _TYPE_MEMBERS)
        while name := self._number(entry):
            yield self._c_string(name), self._number(entry + 16)
            entry += 40

    def _text(self, address: int) -> str:
        if self._name_of_type(address) != "str":
            raise ValueError
        state = self._number(address + 32, "B")
        width, is_ascii = state >> 2 & 7, state & 64
        start = address + self._layout.text[not is_ascii]
        data = self._bytes(start, width * self._number(address + _SIZE))
        return data.decode({1: "latin-1", 2: "utf-16-le", 4: "utf-32-le"}[width], "replace")

    def _name_of_type(self, address: int) -> str:
        return self._c_string(self._number(self._number(address + _TYPE) + _TYPE_NAME))

    def _c_string(self, address: int) -> str:
        return self._bytes(address, 32).partition(b"\0")[0].decode("latin-1")

    def _number(self, address: int, format: str = "Q") -> int:
        return int(struct.unpack_from(format, self._bytes(address, 8))[0])

    def _bytes(self, address: int, size: int) -> bytes:
        return os.pread(self._memory, min(size, _LONGEST_TEXT), address)
