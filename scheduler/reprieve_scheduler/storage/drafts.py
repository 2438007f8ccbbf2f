"""Replaces a file all at once. A fork of the guardian imports this, so it imports little."""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Makes its parents, follows its links, and keeps its mode and owner. After an error it is as it was."""
    path = Path(os.path.realpath(path))
    try:
        require_regular(found := path.stat())
        before: os.stat_result | None = found
    except FileNotFoundError:
        before = None
        path.parent.mkdir(parents=True, exist_ok=True)
    else:
        if not os.access(path, os.W_OK):  # A rename would not ask.
            raise os_error(errno.EACCES)
    draft = path.with_name(f".reprieve-{os.urandom(8).hex()}")
    try:
        descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600 if before else 0o666)
        with os.fdopen(descriptor, "wb") as stream:
            yield stream
            stream.flush()
            if before:
                with suppress(OSError):  # Only root can give a file away.
                    os.fchown(descriptor, -1, before.st_gid)
                    os.fchown(descriptor, before.st_uid, -1)
                os.fchmod(descriptor, before.st_mode & 0o777)
            os.fsync(descriptor)
        draft.replace(path)
    except BaseException:
        with suppress(OSError):
            draft.unlink()
        raise


def require_regular(status: os.stat_result) -> None:
    if stat.S_ISDIR(status.st_mode):
        raise os_error(errno.EISDIR)
    if not stat.S_ISREG(status.st_mode):
        raise OSError(errno.EINVAL, "Not a regular file")


def os_error(number: int) -> OSError:
    return OSError(number, os.strerror(number))
