"""Decodes the system call that a thread is blocked in."""

import os
import platform
import re
import struct
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from reprieve_policies.activity.evidence import ThreadState
from reprieve_workers.processes.family import read_proc

# Each call's number on x86_64, and in the table that aarch64 shares with the newer architectures.
_NUMBERS: dict[str, tuple[int, int | None]] = {
    "read": (0, 63),
    "readv": (19, 65),
    "recvfrom": (45, 207),
    "recvmsg": (47, 212),
    "accept": (43, 202),
    "accept4": (288, 242),
    "splice": (275, 76),
    "write": (1, 64),
    "writev": (20, 66),
    "sendto": (44, 206),
    "sendmsg": (46, 211),
    "sendfile": (40, 71),
    "connect": (42, 203),
    "poll": (7, None),
    "ppoll": (271, 73),
    "select": (23, None),
    "pselect6": (270, 72),
    "epoll_wait": (232, None),
    "epoll_pwait": (281, 22),
    "epoll_pwait2": (441, 441),
    "nanosleep": (35, 101),
    "clock_nanosleep": (230, 115),
    "wait4": (61, 260),
    "waitid": (247, 95),
    "flock": (73, 32),
    "fcntl": (72, 25),
    "open": (2, None),
    "creat": (85, None),
    "openat": (257, 56),
    "openat2": (437, 437),
}
_COLUMN = {"x86_64": 0, "aarch64": 1}.get(platform.machine())
_NAMES = {} if _COLUMN is None else {numbers[_COLUMN]: name for name, numbers in _NUMBERS.items()}

ARE_HIDDEN = sys.platform == "linux" and not Path("/proc/self/syscall").exists()
"""The kernel does not say what any thread is blocked in, as under gVisor."""

_WAITING_LOCK_COMMANDS = (7, 38)  # F_SETLKW and F_OFD_SETLKW.
_TIMER_ABSTIME, _AT_FDCWD = 1, -100
_READABLE_OR_WRITABLE = 0x5  # POLLIN and POLLOUT, which epoll numbers alike.
_MOST_DESCRIPTORS = 1024
_EPOLL_TARGET = re.compile(rb"^tfd: *(\d+) events: *(\w+)", re.MULTILINE)


@dataclass(frozen=True, slots=True)
class Blocked:
    state: ThreadState
    descriptors: tuple[int, ...] = ()
    path: str = ""
    """A file that it is opening, as a path that leads there from any directory."""
    seconds: float = 0


def blocked_in(pid: int, thread: int) -> Blocked:
    """Raises OSError if the thread has ended, or we may not trace it."""
    number, *words = read_proc(f"{pid}/task/{thread}/syscall").split() or [b"-1"]
    if number == b"running":
        return Blocked("running")
    args = [int(word, 16) for word in words]
    match _NAMES.get(int(number)):
        case "read" | "readv" | "recvfrom" | "recvmsg" | "accept" | "accept4" | "splice":
            return Blocked("read", (args[0],))
        case "write" | "writev" | "sendto" | "sendmsg" | "sendfile" | "connect":
            return Blocked("write", (args[0],))
        case "poll":
            milliseconds = _signed(args[2])
            if not args[1] and milliseconds > 0:
                return Blocked("sleep", seconds=milliseconds / 1000)
            return Blocked("poll", _polled(pid, args[0], args[1]))
        case "ppoll" if not args[1] and args[2]:
            return Blocked("sleep", seconds=_duration(pid, args[2]))
        case "ppoll":
            return Blocked("poll", _polled(pid, args[0], args[1]))
        case "select" | "pselect6" as name if not args[0] and args[4]:
            return Blocked("sleep", seconds=_duration(pid, args[4], 1e6 if name == "select" else 1e9))
        case "select" | "pselect6":
            return Blocked("poll", _selected(pid, args[0], args[1:3]))
        case "epoll_wait" | "epoll_pwait" | "epoll_pwait2":
            targets = _EPOLL_TARGET.findall(read_proc(f"{pid}/fdinfo/{args[0]}"))
            return Blocked(
                "poll", tuple(int(fd) for fd, events in targets if int(events, 16) & _READABLE_OR_WRITABLE)
            )
        case "nanosleep":
            return Blocked("sleep", seconds=_duration(pid, args[0]))
        case "clock_nanosleep":
            start = time.clock_gettime(_signed(args[0])) if args[1] & _TIMER_ABSTIME else 0
            return Blocked("sleep", seconds=_duration(pid, args[2]) - start)
        case "wait4" | "waitid":
            return Blocked("child")
        case "flock":
            return Blocked("lock", (args[0],))
        case "fcntl" if args[1] in _WAITING_LOCK_COMMANDS:
            return Blocked("lock", (args[0],))
        case "open" | "creat":
            return Blocked("read", path=_path(pid, _AT_FDCWD, args[0]))
        case "openat" | "openat2":
            return Blocked("read", path=_path(pid, _signed(args[0]), args[1]))
    return Blocked("unknown")


def _signed(register: int) -> int:
    """A C int, from the register that passed it."""
    return (register + 2**31) % 2**32 - 2**31


def _memory(pid: int, address: int, size: int) -> bytes:
    descriptor = os.open(f"/proc/{pid}/mem", os.O_RDONLY)
    try:
        return os.pread(descriptor, size, address).ljust(size, b"\0")
    finally:
        os.close(descriptor)


def _duration(pid: int, address: int, parts_per_second: float = 1e9) -> float:
    seconds, parts = struct.unpack("=qq", _memory(pid, address, 16))
    return float(seconds + parts / parts_per_second)


def _polled(pid: int, address: int, count: int) -> tuple[int, ...]:
    entries = struct.iter_unpack("=ihxx", _memory(pid, address, 8 * min(count, _MOST_DESCRIPTORS)))
    return tuple(fd for fd, events in entries if fd >= 0 and events & _READABLE_OR_WRITABLE)


def _selected(pid: int, count: int, sets: list[int]) -> tuple[int, ...]:
    count, bits = min(count, _MOST_DESCRIPTORS), 0
    for address in filter(None, sets):
        bits |= int.from_bytes(_memory(pid, address, (count + 7) // 8), "little")
    return tuple(fd for fd in range(count) if bits >> fd & 1)


def _path(pid: int, directory: int, address: int) -> str:
    name = os.fsdecode(_memory(pid, address, 4096).partition(b"\0")[0])
    start = "cwd" if directory == _AT_FDCWD else f"fd/{directory}"
    return name if name.startswith("/") else f"/proc/{pid}/{start}/{name}"
