"""Gives a file that was replaced by a rename its first inode back.

A watcher such as `node --watch` follows the inode, and would see no change after the first. Writing in
place could leave half a file. So the old inode is filled while the path leads to the finished draft, and
is then renamed back: the path holds a whole file at every moment.
"""

import fcntl
import os
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

_READERS_LEAVE_WITHIN = 0.1
_LOOK_EVERY = 0.005


def restore_inode(file: Path, original: Path, content: bytes) -> None:
    """`file` holds `content` already, and still does if this fails. `original` names the old inode."""
    with suppress(OSError):
        written = _stamp(file)
        with os.fdopen(os.open(original, os.O_RDWR | os.O_NOFOLLOW | os.O_NONBLOCK), "r+b") as stream:
            # Another hard link keeps the old text. So does a bash that is part of the way through the script.
            if os.fstat(stream.fileno()).st_nlink > 1 or _stays_open_elsewhere(stream.fileno()):
                return
            stream.write(content)
            stream.truncate()
            os.fsync(stream.fileno())
        if _stamp(file) == written:
            original.replace(file)


def _stamp(file: Path) -> tuple[int, int, int]:
    status = file.lstat()
    return status.st_ino, status.st_size, status.st_mtime_ns


def _stays_open_elsewhere(descriptor: int) -> bool:
    """Linux grants a write lease only on a file that nobody else has open. False where it cannot tell."""
    if sys.platform != "linux":
        return False
    give_up = time.monotonic() + _READERS_LEAVE_WITHIN
    while True:
        try:
            # Whoever opens a leased file signals its holder, by default with a signal that kills.
            fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)
            fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_WRLCK)
            fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_UNLCK)
        except BlockingIOError:
            if time.monotonic() > give_up:
                return True
            time.sleep(_LOOK_EVERY)
        except OSError:
            return False
        else:
            return False
