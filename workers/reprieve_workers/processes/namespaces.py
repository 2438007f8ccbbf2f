"""One worker's hold on a running sandbox.

The sandbox's process 1 reads a FIFO, and each worker that uses the sandbox holds that open. When the last
lets go or dies, process 1 exits, and the kernel kills all that is left inside.
"""

import ctypes
import fcntl
import itertools
import os
import select
import socket
import struct
import subprocess
import sys
import threading
from collections.abc import Iterable, Mapping
from pathlib import Path

from reprieve_workers.processes import entering

_OPENAT2, _RESOLVE_NO_MAGICLINKS, _RESOLVE_IN_ROOT = 437, 2, 16
_TIOCSPTLCK, _TIOCGPTPEER = 0x40045431, 0x5441
_ENTER_WITHIN = 30
_ids = itertools.count(1)
_libc = ctypes.CDLL(None, use_errno=True)


class Namespaces:
    """`first` is the host's id of process 1, and `hold` our end of its FIFO, which `close` closes.

    With `network` it has the worker's own. Raises OSError if that process has ended.
    """

    def __init__(self, first: int, hold: int, covers: Mapping[str, str], network: bool) -> None:
        self.first, self.covers, self.network = first, covers, network
        self.id = next(_ids)
        self._hidden = covers
        self.hold = hold
        self._covered = list(map(_version_of, covers))
        self._diagnostics: socket.socket | None = None
        self._lock = threading.Lock()
        self.pidfd = self._root = -1
        try:
            self.pidfd = os.pidfd_open(first)
            self._root = os.open(f"/proc/{first}/root", os.O_PATH)
        except OSError:
            self.close()
            raise

    def has_ended(self, within: float = 0) -> bool:
        if self.pidfd < 0:
            return True
        ending = select.poll()
        ending.register(self.pidfd, select.POLLIN)
        return bool(ending.poll(within * 1000))

    def stat(self, path: Path | str) -> os.stat_result | None:
        """What commands find at that path, if anything."""
        try:
            found = self._open(path, os.O_PATH)
        except OSError:
            return None
        try:
            return os.fstat(found)
        finally:
            os.close(found)

    def shows(self, path: Path | str, file: os.stat_result | None) -> bool:
        found = self.stat(path)
        return bool(found and file and os.path.samestat(found, file))

    def renew_if_uncovered(self, frozen: Iterable[Path]) -> bool:
        """Linux takes the cover off a file that the host replaces, as editors do. A new keeper puts it back.

        So we then take another `id`, and keepers and runners that entered before are not used again.
        What is `frozen` is covered with itself, read-only.
        """
        before, self._covered = self._covered, list(map(_version_of, self._hidden))
        thawed = {str(path): str(path) for path in frozen if self._is_writable(path)}
        self.covers = {**self._hidden, **thawed}
        if is_uncovered := bool(thawed) or before != self._covered:
            self.id = next(_ids)
        return is_uncovered

    def open_terminal(self) -> tuple[int, int]:
        """As `os.openpty`, but one that has a name inside."""
        ours = self._open("/dev/pts/ptmx", os.O_RDWR | os.O_NOCTTY)
        fcntl.ioctl(ours, _TIOCSPTLCK, bytes(4))
        return ours, fcntl.ioctl(ours, _TIOCGPTPEER, os.O_RDWR | os.O_NOCTTY | os.O_CLOEXEC)

    def serves(self, port: int) -> bool:
        """Whether something inside listens at that TCP port."""
        tables = [Path(f"/proc/{self.first}/net", name) for name in ("tcp", "tcp6")]
        rows = (row.split() for table in tables if table.exists() for row in table.read_text().splitlines())
        return any(row[1].endswith(f":{port:04X}") and row[3] == "0A" for row in rows)

    def diagnostics(self) -> socket.socket:
        """A netlink socket that lists the sockets inside. The first call blocks, and may raise OSError."""
        with self._lock:
            if self.pidfd < 0:
                raise OSError("the sandbox has ended")
            self._diagnostics = self._diagnostics or self._fetch_socket()
            return self._diagnostics

    def let_go(self) -> None:
        if self.hold >= 0:
            os.close(self.hold)
            self.hold = -1

    def close(self) -> None:
        self.let_go()
        with self._lock:
            descriptors, self.pidfd, self._root = (self.pidfd, self._root), -1, -1
            for descriptor in descriptors:
                if descriptor >= 0:
                    os.close(descriptor)
            if self._diagnostics:
                self._diagnostics.close()

    def _is_writable(self, path: Path) -> bool:
        try:
            found = self._open(path, os.O_PATH | os.O_NOFOLLOW)
        except OSError:
            return False
        try:
            return not os.fstatvfs(found).f_flag & os.ST_RDONLY
        finally:
            os.close(found)

    def _open(self, path: Path | str, flags: int) -> int:
        how = struct.pack("QQQ", flags | os.O_CLOEXEC, 0, _RESOLVE_IN_ROOT | _RESOLVE_NO_MAGICLINKS)
        while True:
            found: int = _libc.syscall(
                _OPENAT2, self._root, os.fsencode(path), how, ctypes.c_size_t(len(how))
            )
            if found >= 0:
                return found
            error = OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
            if not isinstance(error, BlockingIOError):  # Which only means that some folder moved meanwhile.
                raise error

    def _fetch_socket(self) -> socket.socket:
        ours, theirs = socket.socketpair()
        with ours, theirs:
            given = (self.pidfd, theirs.fileno())
            command = [sys.executable, "-I", "-S", entering.__file__, *map(str, (self.first, *given))]
            try:
                done = subprocess.run(command, pass_fds=given, capture_output=True, timeout=_ENTER_WITHIN)
            except subprocess.TimeoutExpired:
                raise OSError(f"the sandbox was not entered within {_ENTER_WITHIN} s") from None
            if done.returncode:
                raise OSError(done.stderr.decode(errors="replace").strip() or "the sandbox cannot be entered")
            return socket.socket(fileno=socket.recv_fds(ours, 1, 1, socket.MSG_CMSG_CLOEXEC)[1][0])


def _version_of(path: str) -> tuple[int, int] | None:
    try:
        found = os.stat(path)  # noqa: PTH116 (a Path would take longer than the call)
    except OSError:
        return None
    return found.st_ino, found.st_ctime_ns
