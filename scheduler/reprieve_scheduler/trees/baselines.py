"""A baseline is one file, with all that a patch needs to know of a folder as it once was.

It holds each file that is not ignored as a zstd frame, then a JSON listing, then that listing's offset.
"""

import hashlib
import json
import os
import stat
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import IO, NamedTuple

import zstandard

from reprieve_scheduler.errors import TreeError
from reprieve_scheduler.trees import folders
from reprieve_scheduler.trees.scratch_git import scratch_git
from reprieve_scheduler.trees.unignored import Found, unignored

Contents = tuple[int, Iterator[bytes]]
"""A size, and that many bytes."""


class Entry(NamedTuple):
    mode: int
    size: int
    offset: int
    digests: list[str]
    """Its own, and the one that it had once relocated. That is no change of the agent's."""


def git_mode(status: os.stat_result) -> int:
    return 0o120000 if stat.S_ISLNK(status.st_mode) else 0o100755 if status.st_mode & 0o100 else 0o100644


@contextmanager
def contents_of(found: Found) -> Iterator[Contents | None]:
    """None if it has vanished. A link's contents are its target."""
    if stat.S_ISLNK(found.status.st_mode):
        target = os.fsencode(folders.read_link(found.parent, found.path) or "")
        yield (len(target), iter((target,))) if target else None
    elif file := folders.open_file(found.parent, found.path, found.status.st_mode):
        with file:
            yield file.contents()
    else:
        yield None


def _digest_of(found: Found) -> str:
    digest = hashlib.sha256()
    with contents_of(found) as contents:
        for chunk in contents[1] if contents else ():
            digest.update(chunk)
    return digest.hexdigest() if contents else ""


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    path.parent.mkdir(parents=True, exist_ok=True)
    descriptor, name = tempfile.mkstemp(prefix=".writing-", dir=path.parent)
    try:
        with os.fdopen(descriptor, "wb") as file:
            yield file
        Path(name).replace(path)
    finally:
        Path(name).unlink(missing_ok=True)


class Digests:
    """Remembers files' digests, beside the baselines, so that only a file whose status changed is read."""

    def __init__(self, baseline: Path) -> None:
        self._path = baseline.with_name("digests")
        self._before: dict[str, str] = {}
        self._after: dict[str, str] = {}
        with suppress(FileNotFoundError, ValueError):
            self._before = json.loads(self._path.read_bytes())
        # By the disk's own clock. A file as new as this could change again and keep its times.
        with tempfile.TemporaryFile(dir=baseline.parent) as file:
            self._now = os.fstat(file.fileno()).st_ctime_ns

    def of(self, found: Found, known: str | None = None) -> str:
        status = found.status
        key = f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
        digest = known or self._before.get(key) or _digest_of(found)
        if digest and status.st_ctime_ns < self._now:
            self._after[key] = digest
        return digest

    def save(self) -> None:
        if self._after != self._before:
            with replacing(self._path) as file:
                file.write(json.dumps(self._after).encode())


def record(folder: str | Path, baseline: Path, then: Callable[[], Iterable[str]] = tuple) -> None:
    """Writes the `baseline` of `folder`. `then` relocates it, and names what it changed. Raises TreeError."""
    entries: dict[str, Entry] = {}
    compressor = zstandard.ZstdCompressor(level=1)
    with (
        folders.explained(f"note the contents of {folder}"),
        folders.open_folder(None, os.path.realpath(folder)) as top,
        scratch_git(baseline) as git,
        replacing(baseline) as file,
        closing(unignored(top, git)) as files,
    ):
        digests = Digests(baseline)
        for found in files:
            with contents_of(found) as contents:
                if contents:
                    (size, data), offset, digest = contents, file.tell(), hashlib.sha256()
                    frame = compressor.compressobj(size)
                    for chunk in data:
                        digest.update(chunk)
                        file.write(frame.compress(chunk))
                    file.write(frame.flush())
                    own = digests.of(found, digest.hexdigest())
                    entries[found.path] = Entry(git_mode(found.status), size, offset, [own])
        for path in entries.keys() & then():
            with folders.open_parent(top, path) as (parent, name):
                entries[path].digests.append(_digest_of(Found(path, parent, os.lstat(name, dir_fd=parent))))
        offset = file.tell()
        file.write(json.dumps(entries).encode() + offset.to_bytes(8))
        digests.save()


class Baseline:
    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._decompressor = file, zstandard.ZstdDecompressor()
        try:
            file.seek(-8, os.SEEK_END)
            file.seek(int.from_bytes(file.read()))
            self.entries = {path: Entry(*each) for path, each in json.loads(file.read()[:-8]).items()}
        except ValueError:
            raise TreeError("the record of its source is damaged") from None

    def data(self, entry: Entry) -> Iterator[bytes]:
        self._file.seek(entry.offset)
        if entry.size:
            yield from self._decompressor.read_to_iter(self._file, read_size=2**14)
