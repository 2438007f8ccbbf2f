"""Gathers evidence of what a tree's threads are blocked on. It draws no conclusions."""

import math
import os
import stat
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from reprieve_policies.activity.evidence import Channel, Process, Thread
from reprieve_policies.limits.latency_keys import command_name
from reprieve_workers.processes.family import read_proc, status_of, threads_of
from reprieve_workers.processes.namespaces import Namespaces
from reprieve_workers.processes.sockets import read_sockets
from reprieve_workers.processes.system_calls import ARE_HIDDEN, Blocked, blocked_in

_MOST_THREADS, _MOST_FILES = 256, 1024
_ENDED, _STOPPED = (b"Z", b"X"), (b"T", b"t")


def name_of_descriptor(descriptor: int) -> str | None:
    """What the kernel calls one of our open files, such as `pipe:[123]` or `/dev/pts/4`."""
    with suppress(OSError):
        return str(Path(f"/proc/self/fd/{descriptor}").readlink())
    return None


class Inspector:
    """Serves one round of looks, which share the machine's tables of sockets and locks.

    It reads other processes' memory and files, which can block, so keep it off the event loop.
    """

    def __init__(self) -> None:
        self._open_files: dict[int, set[str]] = {}
        self._sockets: dict[Namespaces | None, dict[int, Channel]] = {}
        self._inside: Namespaces | None = None

    def look_in(self, namespaces: Namespaces | None) -> None:
        """The processes that it is next asked about are there. A sandbox may have sockets of its own."""
        self._inside = namespaces if namespaces and not namespaces.network else None

    def open_files(self, pid: int) -> set[str]:
        """As the kernel names them."""
        if pid not in self._open_files:
            found = self._open_files[pid] = set()
            with suppress(OSError):
                for descriptor in os.listdir(f"/proc/{pid}/fd")[:_MOST_FILES]:  # noqa: PTH208
                    with suppress(OSError):
                        found.add(os.readlink(f"/proc/{pid}/fd/{descriptor}"))  # noqa: PTH115
        return self._open_files[pid]

    def traffic(self, pids: Iterable[int]) -> int:
        """The bytes that their open TCP connections have carried, which I/O counts mostly leave out."""
        return sum(channel.traffic for channel in self._sockets_of(pids))

    def holds_a_port(self, pids: Iterable[int]) -> bool:
        """Whether one of them listens on TCP. A Unix socket is often only for a program's own helpers."""
        return any(each.kind == "listener" and each.is_tcp for each in self._sockets_of(pids))

    def _sockets_of(self, pids: Iterable[int]) -> Iterator[Channel]:
        names = {name for pid in pids for name in self.open_files(pid) if name.startswith("socket:[")}
        return filter(None, map(self._socket, names))

    def processes(self, depths: Mapping[int, int], input: str | None) -> list[Process]:
        """Those that can be read, apart from zombies. `input` names the call's terminal or open input."""
        found = []
        for pid, depth in depths.items():
            with suppress(OSError):
                if threads := tuple(self._threads(pid, input)):
                    found.append(Process(_name(pid), depth, threads))
        return found

    def _threads(self, pid: int, input: str | None) -> Iterator[Thread]:
        threads = threads_of(pid)[:_MOST_THREADS]
        for thread in threads:
            with suppress(OSError, IndexError):
                status = read_proc(f"{pid}/task/{thread}/status")
                if thread == pid and threads[1:] and status.startswith(b"Name:\tjava\n"):
                    continue  # It only waits for the next thread, which runs the program's `main`.
                state, naps = _field(status, b"State")[0], _field(status, b"voluntary_ctxt_switches")
                if state == b"R":
                    yield Thread("running")
                elif state in _STOPPED:
                    yield Thread("stopped")
                elif state not in _ENDED:
                    yield replace(
                        self._blocked(pid, thread, input), id=thread, naps=int(naps[0] if naps else 0)
                    )

    def _blocked(self, pid: int, thread: int, input: str | None) -> Thread:
        if ARE_HIDDEN and _name(pid) == "sleep":
            return Thread("sleep", seconds=math.inf)
        try:
            call = blocked_in(pid, thread)
        except (OSError, OverflowError):  # A 32-bit program numbers its calls differently.
            return Thread("unknown")
        channels = [_fifo(_as_seen_by(pid, call.path))] if call.path else []
        for descriptor in call.descriptors:
            with suppress(OSError, IndexError):
                channels.append(self._channel(pid, descriptor, call, input))
        return Thread(call.state, tuple(filter(None, channels)), call.seconds)

    def _channel(self, pid: int, descriptor: int, call: Blocked, input: str | None) -> Channel | None:
        link = Path(f"/proc/{pid}/fd/{descriptor}")
        target = str(link.readlink())
        if call.state == "lock":
            return Channel("lock", _printable(target), self._holder(pid, link.stat().st_ino), far_end=target)
        if target == input or (target == "/dev/tty" and input and _is_controlled_by(pid, input)):
            return Channel("input")
        if target.startswith("socket:["):
            return self._socket(target)
        if target.startswith("pipe:["):
            return Channel("pipe")
        return _fifo(str(link)) if target.startswith("/") else None

    def _socket(self, name: str) -> Channel | None:
        if self._inside not in self._sockets:
            self._sockets[self._inside] = read_sockets(self._inside)
        return self._sockets[self._inside].get(int(name[8:-1]))

    def _holder(self, waiter: int, inode: int) -> str:
        """The kernel lists the process that took the lock, which may have passed it on and ended."""
        for fields in self._locks:
            if fields[1] != "->" and fields[5].endswith(f":{inode}") and (pid := int(fields[4])) != waiter:
                with suppress(OSError):
                    # In a sandbox, a command knows it by the last of its ids.
                    ids = _field(read_proc(f"{pid}/status"), b"NSpid")
                    return f"{_name(pid)} (pid {int(ids[-1]) if ids else pid})"
        return ""

    @cached_property
    def _locks(self) -> list[list[str]]:
        with suppress(OSError):
            return [line.split() for line in Path("/proc/locks").read_text().splitlines()]
        return []


def _is_controlled_by(pid: int, terminal: str) -> bool:
    device = terminal.startswith("/dev/") and Path(_as_seen_by(pid, terminal)).stat().st_rdev
    return bool(device) and int(status_of(pid)[4]) == device


def _as_seen_by(pid: int, path: str) -> str:
    """A process in a sandbox has a /tmp and a /dev of its own."""
    return path if path.startswith(f"/proc/{pid}/") else f"/proc/{pid}/root{path}"


def _field(status: bytes, name: bytes) -> list[bytes]:
    return status.partition(b"\n%s:" % name)[2].partition(b"\n")[0].split()


def _fifo(path: str) -> Channel | None:
    with suppress(OSError):
        if stat.S_ISFIFO(Path(path).stat().st_mode):
            # Resolving the path ourselves would do so among our mounts, not the process's.
            descriptor = os.open(path, os.O_PATH)
            name = name_of_descriptor(descriptor) or ""
            os.close(descriptor)
            return Channel("fifo", _printable(name), far_end=name)
    return None


def _name(pid: int) -> str:
    argv = read_proc(f"{pid}/cmdline").rstrip(b"\0") or read_proc(f"{pid}/comm").strip()
    return command_name(argv.decode(errors="replace").split("\0"))


def _printable(path: str) -> str:
    return os.fsencode(path).decode(errors="replace")
