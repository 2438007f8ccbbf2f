"""Hears at once when a file that a sandbox guards is made, replaced or removed."""

import asyncio
import ctypes
import os
import struct
from collections.abc import Callable, Iterable
from pathlib import Path

from reprieve_workers.processes.namespaces import Namespaces

_MOVED_MADE_OR_REMOVED = 0x40 | 0x80 | 0x100 | 0x200
_EVENT = struct.Struct("iIII")
_libc = ctypes.CDLL(None)


class Replacements:
    """It hears nothing if the user has used up inotify's limits, so look from time to time as well."""

    def __init__(self, tell: Callable[[Namespaces], None]) -> None:
        self._tell, self._events = tell, -1
        self._wanted: dict[Namespaces, set[tuple[int, bytes]]] = {}

    def watch(self, namespaces: Namespaces, files: Iterable[Path]) -> None:
        if self._events < 0:
            self._events = _libc.inotify_init1(os.O_CLOEXEC | os.O_NONBLOCK)
            if self._events < 0:
                return
            asyncio.get_running_loop().add_reader(self._events, self._read)
        self._wanted[namespaces] = {
            (
                _libc.inotify_add_watch(self._events, bytes(file.parent), _MOVED_MADE_OR_REMOVED),
                os.fsencode(file.name),
            )
            for file in files
        }

    def forget(self, namespaces: Namespaces) -> None:
        ours = {folder for folder, _ in self._wanted.pop(namespaces, ())}
        for folder in ours.difference(folder for each in self._wanted.values() for folder, _ in each):
            _libc.inotify_rm_watch(self._events, folder)

    def close(self) -> None:
        if self._events >= 0:
            asyncio.get_running_loop().remove_reader(self._events)
            os.close(self._events)
            self._events = -1

    def _read(self) -> None:
        events, at, changed = os.read(self._events, 1 << 16), 0, set()
        while at < len(events):
            folder, _, _, size = _EVENT.unpack_from(events, at)
            at += _EVENT.size + size
            changed.add((folder, events[at - size : at].rstrip(b"\0")))
        for namespaces, files in self._wanted.items():
            if not files.isdisjoint(changed):
                self._tell(namespaces)
