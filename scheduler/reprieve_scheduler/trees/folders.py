"""Reads and changes a folder that an agent's processes may be changing too.

Every step goes from an open folder to one name in it, and never through a link. So nothing that is
renamed or replaced meanwhile can lead outside.
"""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from reprieve_scheduler import ids
from reprieve_scheduler.errors import TooLarge, TreeError

CHUNK = 2**20
DEEPEST = 200
"""Each level keeps a descriptor open."""
_FOLDER = os.O_RDONLY | os.O_DIRECTORY
_VANISHED = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENXIO)


def shown(path: str) -> str:
    return repr(path if len(path) <= 200 else f"{path[:100]}…{path[-100:]}")


@contextmanager
def explained(action: str) -> Iterator[None]:
    """Gives every failure the form "could not `action`: cause"."""
    try:
        yield
    except (TreeError, TooLarge) as error:
        raise type(error)(f"could not {action}: {error}") from None
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise TreeError(f"could not {action}: the disk is full") from error
        name = f": {shown(error.filename)}" if isinstance(error.filename, str) else ""
        raise TreeError(f"could not {action}: {error.strerror or error}{name}") from error


def _chmod(parent: int | None, name: str, mode: int) -> None:
    # The last two are how Python says that the name has become a link.
    with suppress(OSError, ValueError, NotImplementedError):
        os.chmod(name, stat.S_IMODE(mode), dir_fd=parent, follow_symlinks=False)


class Opened:
    """The last name of `path`, opened in `parent`, or a whole path if that is None.

    An owner who has taken away their own permission has the `needed` bits back until this is closed.
    """

    def __init__(self, parent: int | None, path: str, flags: int, mode: int, needed: int) -> None:
        self._parent, self._path = parent, path
        self._name = path if parent is None else path.rpartition("/")[2]
        self._mode_to_restore = None if mode & needed == needed else mode
        if self._mode_to_restore is not None:
            _chmod(parent, self._name, mode | needed)
        try:
            self.descriptor = os.open(self._name, flags | os.O_NOFOLLOW, dir_fd=parent)
        except OSError as error:
            self._restore_mode()
            error.filename = path
            raise
        self.status = os.fstat(self.descriptor)

    def __enter__(self) -> int:
        return self.descriptor

    def __exit__(self, *_: object) -> None:
        os.close(self.descriptor)
        self._restore_mode()

    def _restore_mode(self) -> None:
        if self._mode_to_restore is not None:
            _chmod(self._parent, self._name, self._mode_to_restore)

    def contents(self) -> tuple[int, Iterator[bytes]]:
        """A size, and that many bytes. A small file is read at once, so it may be rewritten at any time."""
        if (size := self.status.st_size) > CHUNK:
            return size, chunks(self.descriptor, size, self._path)
        data = os.pread(self.descriptor, size, 0)
        return len(data), iter((data,))


def _unless_vanished(parent: int, path: str, flags: int, mode: int, needed: int) -> Opened | None:
    try:
        return Opened(parent, path, flags, mode, needed)
    except OSError as error:
        if error.errno in _VANISHED:
            return None
        raise


def open_file(parent: int, path: str, mode: int, *, to_write: bool = False) -> Opened | None:
    """A regular file that was listed with `mode`. None if it has been deleted or replaced by another kind."""
    access, needed = (os.O_RDWR, 0o600) if to_write else (os.O_RDONLY, 0o400)
    file = _unless_vanished(parent, path, access | os.O_NONBLOCK | os.O_NOCTTY, mode, needed)
    if file and not stat.S_ISREG(file.status.st_mode):
        with file:
            return None
    return file


def open_listed_folder(parent: int, path: str, mode: int) -> Opened | None:
    return _unless_vanished(parent, path, _FOLDER, mode, 0o500)


def read_link(parent: int, path: str) -> str | None:
    try:
        return os.readlink(path.rpartition("/")[2], dir_fd=parent)
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.EINVAL):
            return None
        raise


def open_folder(parent: int | None, name: str, needed: int = 0o500) -> Opened:
    mode = os.lstat(name, dir_fd=parent).st_mode
    return Opened(parent, name, _FOLDER, mode if stat.S_ISDIR(mode) else needed, needed)


@contextmanager
def open_parent(top: int, path: str) -> Iterator[tuple[int, str]]:
    """The folder that holds `path`, which has no `..`, and its name there."""
    *folders, name = path.split("/")
    with ExitStack() as opened:
        for folder in folders:
            top = opened.enter_context(open_folder(top, folder))
        yield top, name


def listed(folder: int, prefix: str) -> dict[str, os.stat_result]:
    """By name, in order. `prefix` is the folder's path with a slash, or empty at the top."""
    if prefix.count("/") > DEEPEST:
        raise TreeError(f"folders are nested more than {DEEPEST} deep at {shown(prefix)}")
    found = {}
    for name in sorted(os.listdir(folder)):
        try:
            found[name] = os.lstat(name, dir_fd=folder)
        except FileNotFoundError:
            continue
    return found


def chunks(file: int, size: int, path: str) -> Iterator[bytes]:
    """Exactly the first `size` bytes."""
    offset = 0
    while offset < size:
        if not (chunk := os.pread(file, min(CHUNK, size - offset), offset)):
            raise TreeError(f"{shown(path)} shrank while it was read: stop what writes to it, and try again")
        offset += len(chunk)
        yield chunk


def write_all(file: int, data: bytes) -> None:
    written = os.write(file, data)
    while written < len(data):
        written += os.write(file, data[written:])


def move(source: int, name: str, target: int, new_name: str | None = None) -> None:
    """Moving a folder rewrites its `..`, for which it must be writable."""
    mode = os.lstat(name, dir_fd=source).st_mode
    if is_lent := stat.S_ISDIR(mode) and not mode & 0o200:
        _chmod(source, name, mode | 0o200)
    try:
        os.rename(name, new_name or name, src_dir_fd=source, dst_dir_fd=target)
        source, name = target, new_name or name
    finally:
        if is_lent:
            _chmod(source, name, mode)


def remove(path: str | Path) -> None:
    """Deletes a folder, if it is there, whatever its modes and depth."""
    with suppress(FileNotFoundError):
        with open_folder(None, os.fspath(path), 0o700) as top:
            while _empty(top, top, 0):
                pass
        Path(path).rmdir()


def _empty(folder: int, top: int, depth: int) -> bool:
    """What lies too deep is moved to the top, for another pass. Returns whether one is needed."""
    is_left = False
    for name, status in listed(folder, "").items():
        with suppress(FileNotFoundError):
            if not stat.S_ISDIR(status.st_mode):
                os.unlink(name, dir_fd=folder)
            elif depth == 50:
                move(folder, name, top, ids.new_id())
                is_left = True
            else:
                with open_folder(folder, name, 0o700) as inner:
                    is_left |= _empty(inner, top, depth + 1)
                os.rmdir(name, dir_fd=folder)
    return is_left
