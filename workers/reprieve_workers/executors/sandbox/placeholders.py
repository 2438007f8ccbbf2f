"""Stands in for a project's missing settings files, for as long as a sandbox has the project.

Only a file that exists can be covered, and the next worker would obey one that a command had made.
Every sandbox that needs a placeholder holds a shared lock on it, and the last one removes it.
"""

import errno
import fcntl
import os
import re
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from reprieve_workers.executors.sandbox.links import real_folder
from reprieve_workers.executors.sandbox.repository import data_of, top_of

_TEXT = (
    b"# Reprieve keeps this file while a sandbox is open, so that no command can make it. You may edit it.\n"
)
_TRIES, _LARGEST_EXCLUDE = 100, 2**20


class Placeholders:
    def __init__(self, files: list[Path]) -> None:
        self._files = files
        self._locked: dict[Path, int] = {}
        self._real: set[Path] = set()

    def reserve(self) -> None:
        """Call it again whenever the user may have changed them. Raises OSError."""
        for file in self._files:
            if file in self._locked and not _stands_in(self._locked[file], file):
                os.close(self._locked.pop(file))
            if file in self._locked or (file in self._real and os.path.lexists(file)):
                continue
            try:
                self._take(file)
            except OSError as error:
                # A command can make no file where we cannot, unless it may change the folder's mode.
                is_anothers = error.errno == errno.EACCES and file.parent.stat().st_uid != os.geteuid()
                if not (is_anothers or error.errno == errno.EROFS or os.path.lexists(file)):
                    raise

    def let_go(self, is_unused: bool) -> None:
        """`is_unused` says that no command of our sandbox is left."""
        while self._locked:
            file, locked = self._locked.popitem()
            with suppress(OSError):
                if is_unused:
                    fcntl.flock(locked, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    _hide_from_git(file, False)
                    if _stands_in(locked, file):
                        file.unlink()
            os.close(locked)

    def _take(self, file: Path) -> None:
        for _ in range(_TRIES):
            with suppress(FileExistsError), file.open("xb") as made:
                made.write(_TEXT)
            # Another worker may be removing it.
            with suppress(FileNotFoundError, BlockingIOError), ExitStack() as unless_kept:
                opened = os.open(file, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
                unless_kept.callback(os.close, opened)
                fcntl.flock(opened, fcntl.LOCK_SH | fcntl.LOCK_NB)
                if os.path.samestat(os.fstat(opened), file.lstat()):
                    if is_ours := _stands_in(opened, file):
                        self._locked[file] = opened
                        self._real.discard(file)
                        unless_kept.pop_all()
                    else:
                        self._real.add(file)
                    _hide_from_git(file, is_ours)
                    return
            time.sleep(0.001)
        raise OSError(f"{file} is locked")


def _stands_in(opened: int, file: Path) -> bool:
    with suppress(OSError):
        return os.path.samestat(os.fstat(opened), file.lstat()) and os.pread(opened, 1024, 0) == _TEXT
    return False


def _hide_from_git(file: Path, is_hidden: bool) -> None:
    """Through the repository's info/exclude, which is never committed."""
    if not (top := top_of(file.parent)):
        return
    pattern = re.sub(r"[^\w./-]", "?", str(file.relative_to(top)))
    entry = os.fsencode(f"\n# Reprieve's placeholder {str(file)!r}\n/{pattern}\n")
    with suppress(OSError, ValueError), real_folder(data_of(top)[0] / "info") as info:
        flags = os.O_RDWR | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_CREAT * is_hidden
        with os.fdopen(os.open("exclude", flags, 0o644, dir_fd=info), "r+b") as exclude:
            text = exclude.read(_LARGEST_EXCLUDE)
            if len(text) < _LARGEST_EXCLUDE and (entry in text) != is_hidden:
                exclude.seek(0)
                exclude.write(text + entry if is_hidden else text.replace(entry, b""))
                exclude.truncate()
