"""Forks a keeper into a sandbox, where processes have other ids, and tells it those that the host uses."""

import os
from pathlib import Path

from reprieve_workers.processes.entering import join


class HostView:
    """A keeper's. `proc` is the host's /proc, for one that is inside a sandbox."""

    def __init__(self, proc: int | None = None, usher: int = 0) -> None:
        self._proc, self._usher = proc, usher

    def own_id(self) -> int:
        return os.getpid() if self._proc is None else int(self._read("self/stat").split()[0])

    def id_of(self, only_child: int) -> int:
        return only_child if self._proc is None else int(self._read("thread-self/children").split()[0])

    def has_parent(self, guardian: int) -> bool:
        if self._proc is None:
            return os.getppid() == guardian
        return int(self._read("self/stat").rpartition(b")")[2].split()[1]) in (guardian, self._usher)

    def close(self) -> None:
        if self._proc is not None:
            os.close(self._proc)

    def _read(self, path: str) -> bytes:
        descriptor = os.open(path, os.O_RDONLY, dir_fd=self._proc)
        try:
            return os.read(descriptor, 4096)
        finally:
            os.close(descriptor)


def fork_inside(first: int, pidfd: int, for_server: bool) -> tuple[int, HostView]:
    """As `os.fork`, for a caller that adopts orphans. Raises OSError.

    Only a child is born into a namespace of processes. So an usher joins, forks, and leaves its child to us.
    """
    told, tell = os.pipe()
    with os.fdopen(told, "rb") as answer, os.fdopen(tell, "wb", buffering=0) as outlet:
        if usher := os.fork():
            outlet.close()
            os.waitpid(usher, 0)
            os.set_blocking(told, False)
            said = (answer.read1() or b"the sandbox cannot be entered").decode()
            if not said.isdigit():
                raise OSError(None, said)
            return int(said), HostView()
        try:
            view = HostView(os.open(Path("/proc"), os.O_PATH), os.getpid())
            join(first, pidfd, for_server)
            if not (keeper := os.fork()):
                return 0, view
            outlet.write(b"%d" % keeper)
        except BaseException as error:
            outlet.write(str(getattr(error, "strerror", error)).encode())
    os._exit(0)
