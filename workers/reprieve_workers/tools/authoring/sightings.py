"""Which version of each file a model knows, so that it does not overwrite a change that it never saw.

A run keeps a list of notes in the ledger, oldest first. `FILE VERSION` says that the model was shown that
version, or wrote it. `FILE BEFORE AFTER` says that it edited the file, or read a part of it, which
tells it nothing of the rest.
"""

import hashlib
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

_LARGEST_HASHED = 4 * 2**20


class Sightings:
    def __init__(self, earlier: list[str] | None) -> None:
        """`earlier` is None for a program's call, of which nothing is noted."""
        self._earlier = earlier
        self.new: list[str] = []

    @contextmanager
    def reading(self, file: Path, whole: bool = True) -> Iterator[None]:
        # Taken first, so that a change during the reading counts as unseen.
        version = self._version(file)
        yield
        self._note(file, *[version] * (1 if whole else 2))

    @contextmanager
    def editing(self, files: Iterable[Path]) -> Iterator[None]:
        before = {file: self._version(file) for file in files}
        yield
        for file, version in before.items():
            self._note(file, version, self._version(file))

    def saw(self, files: Iterable[Path]) -> None:
        for file in files:
            self._note(file, self._version(file))

    def has_missed_a_change(self, file: Path) -> bool:
        known = self._known(file)
        return known is not None and file.is_file() and known != self._version(file)

    def _known(self, file: Path) -> str | None:
        name, known = _name(file), None
        edits: dict[str, str] = {}
        for note in self._earlier or ():
            if not note.startswith(name):
                continue
            match note.split()[1:]:
                case [version]:
                    known, edits = version, {}
                case [before, after]:
                    known = known or before
                    if before != after:
                        edits[before] = after
            # Edits that were made at once may be noted in any order, so each waits for its turn.
            while known in edits:
                known = edits.pop(known)
        return known

    def _note(self, file: Path, *versions: str) -> None:
        if self._earlier is not None:
            self.new.append(" ".join([_name(file), *versions]))

    def _version(self, file: Path) -> str:
        if self._earlier is None:
            return ""
        try:
            status = file.stat()
            if status.st_size > _LARGEST_HASHED:
                return _digest(b"%d %d" % (status.st_size, status.st_mtime_ns))
            return _digest(file.read_bytes())
        except OSError:
            return "unreadable"


def _name(file: Path) -> str:
    return _digest(os.fsencode(file))


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]
