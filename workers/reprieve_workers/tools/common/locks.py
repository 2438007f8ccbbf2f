"""Makes writers in different processes take turns."""

import fcntl
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from reprieve_workers.tools.authoring.context import Context, ToolError

RETRY_SECONDS = 0.002


def stop_if_cancelled(context: Context) -> None:
    if context.cancelled.is_set():
        raise ToolError("stopped before anything was changed")


@contextmanager
def locked(context: Context, directories: Iterable[Path]) -> Iterator[None]:
    """Hold an exclusive lock on each directory.

    A file's own lock would be lost when the file is replaced, and a lock file would be litter. The
    kernel releases these when their holder dies.
    """
    # By inode: one order for all processes rules out deadlock, even if a directory has two names.
    by_inode = {_inode(directory): directory for directory in directories}
    with ExitStack() as held:
        for _, directory in sorted(by_inode.items()):
            descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
            held.callback(os.close, descriptor)
            while not _try_lock(descriptor):
                stop_if_cancelled(context)
                time.sleep(RETRY_SECONDS)
        yield


def _inode(directory: Path) -> tuple[int, int]:
    status = directory.stat()
    return status.st_ino, status.st_dev


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
