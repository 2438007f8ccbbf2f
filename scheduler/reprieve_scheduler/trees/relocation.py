"""Makes a copy of a folder refer to itself, and not to the original, whose code it would otherwise run.

An owned workspace's path is unique, and as long as any other's. So it is replaced byte for byte in all text
and compiled code. Any other path, such as /app, may also mean something else, and a replacement of another
length would break a binary file. It is replaced only in the text files by which environments and git find
their way. Links and the shell state are relocated in both cases.
"""

import json
import mmap
import os
import re
import stat
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import quote

from reprieve_scheduler.trees import folders
from reprieve_scheduler.trees.archives import Manifest

_GIT_POINTER = (
    r"\.git(/(modules/.+/)?(config|hooks/[^/]+|objects/info/alternates"
    r"|(worktrees/[^/]+/)?(gitdir|commondir|config\.worktree)))?"
)
_PYTHON_POINTER = r"[^/]+\.(pth|egg-link)|_+editable[^/]*\.py|[^/]+\.dist-info/direct_url\.json"
_POINTER = re.compile(
    rf"(^|/)({_GIT_POINTER}|pyvenv\.cfg|site-packages/({_PYTHON_POINTER})|node_modules/\.bin/[^/]+)\Z"
)
_ENVIRONMENT = re.compile(r"(.*/|)(pyvenv\.cfg|conda-meta/history)", re.DOTALL)
_SCRIPT = re.compile(r"(.*/|)bin/[^/]+", re.DOTALL)
_CHECKSUMMED = re.compile(r"(^|/)\.git/|(^|/)[0-9a-f]{38,}\Z")
_PYTEST_CACHE = re.compile(r"(^|/)__pycache__/[^/]+-pytest-[^/]+\.pyc\Z")
_COMPILED = (b"\x7fELF", b"!<arch>\n")  # Not Mach-O, which is signed.
_LARGEST_POINTER = 2**22


def spellings(folder: str | Path) -> list[str]:
    return [os.path.abspath(folder), os.path.realpath(folder)]  # noqa: PTH100


def _in_url(path: bytes) -> bytes:
    """As pip records where an editable install is."""
    return quote(path).encode()


class Relocation:
    """It is told of each entry as that is unpacked, and then changes those that need it."""

    def __init__(self, manifest: Manifest, folder: str | Path) -> None:
        pairs = zip(map(os.fsencode, manifest.paths), map(os.fsencode, spellings(folder)), strict=False)
        self._new = {old: new for old, new in pairs if old not in (new, b"/")}
        self._new = {_in_url(old): _in_url(new) for old, new in self._new.items()} | self._new
        self._is_whole = manifest.owned and all(len(old) == len(new) for old, new in self._new.items())
        olds = b"|".join(map(re.escape, sorted(self._new, key=len, reverse=True))) or b"(?!)"
        self._old = re.compile(
            olds if self._is_whole else rb"(?<![\w.~-])(?:%s)(?![\w.+@~\x80-\xff-])" % olds
        )
        self._files: list[str] = []
        self._links: list[str] = []
        self._environments: set[str] = set()
        self._other_names: dict[str, list[str]] = defaultdict(list)

    def is_stale(self, path: str) -> bool:
        """Whether to leave a file out. With this cache, pytest's tracebacks would name the original."""
        return bool(self._new and not self._is_whole and _PYTEST_CACHE.search(path))

    def note_file(self, path: str, data: bytes | None) -> None:
        """`data` is all of it, or None if that is not at hand."""
        if self._new:
            if environment := _ENVIRONMENT.fullmatch(path):
                self._environments.add(environment[1])
            if data is None or any(old in data for old in self._new):
                self._files.append(path)

    def note_hard_link(self, path: str, first: str) -> None:
        self._other_names[first].append(path)

    def note_link(self, path: str, target: str) -> None:
        if self._moved_target(target) != target:
            self._links.append(path)

    def shell(self, state: Mapping[str, str]) -> dict[str, str]:
        def moved(value: object) -> object:
            if isinstance(value, list):  # Pieces of text, with references to secrets between them.
                return [moved(each) if isinstance(each, str) else each for each in value]
            if isinstance(value, str):
                return self._replaced(value.encode(errors="surrogatepass")).decode(errors="surrogatepass")
            return value

        return {field: json.dumps(moved(json.loads(value))) for field, value in state.items()}

    def apply(self, top: int) -> list[str]:
        """Returns the paths that it changed."""
        changed = list(self._links)
        for path in self._links:
            with folders.open_parent(top, path) as (parent, name):
                mtime = os.lstat(name, dir_fd=parent).st_mtime_ns
                target = self._moved_target(os.readlink(name, dir_fd=parent))
                os.unlink(name, dir_fd=parent)
                os.symlink(target, name, dir_fd=parent)
                os.utime(name, ns=(mtime, mtime), dir_fd=parent, follow_symlinks=False)
        for path in self._files:
            names = [path, *self._other_names.get(path, ())]
            if self._may_change(names) and self._rewrite(top, path):
                changed += names
        return changed

    def _replaced(self, data: bytes) -> bytes:
        return self._old.sub(lambda match: self._new[match[0]], data)

    def _moved_target(self, target: str) -> str:
        return os.fsdecode(self._replaced(os.fsencode(target))) if target.startswith("/") else target

    def _may_change(self, names: list[str]) -> bool:
        if self._is_whole and not any(map(_CHECKSUMMED.search, names)):
            return True
        scripts = filter(None, map(_SCRIPT.fullmatch, names))
        return any(map(_POINTER.search, names)) or any(each[1] in self._environments for each in scripts)

    def _rewrite(self, top: int, path: str) -> bool:
        with folders.open_parent(top, path) as (parent, name):
            status = os.lstat(name, dir_fd=parent)
            if not (file := folders.open_file(parent, path, stat.S_IMODE(status.st_mode), to_write=True)):
                return False
            with file as descriptor:
                mtime = status.st_mtime_ns
                if self._is_whole:
                    is_changed = self._overwrite(descriptor, path)
                elif is_changed := self._replace_text(descriptor):
                    mtime += 10**9 * path.endswith(".py")  # Or its bytecode could pass for current.
                os.utime(descriptor, ns=(mtime, mtime))
                return is_changed

    def _overwrite(self, file: int, path: str) -> bool:
        """Other binary files, such as archives and databases, may have a checksum."""
        is_changed = False
        with mmap.mmap(file, 0, access=mmap.ACCESS_READ) as data:
            if path.endswith(".pyc") or data[:8].startswith(_COMPILED) or data.find(b"\0") < 0:
                for match in self._old.finditer(data):
                    os.pwrite(file, self._new[match[0]], match.start())
                    is_changed = True
        return is_changed

    def _replace_text(self, file: int) -> bool:
        data = os.pread(file, _LARGEST_POINTER, 0)
        if len(data) == _LARGEST_POINTER or b"\0" in data or (new := self._replaced(data)) == data:
            return False
        folders.write_all(file, new)
        os.ftruncate(file, len(new))
        return True
