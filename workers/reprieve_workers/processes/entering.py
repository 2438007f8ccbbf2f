"""How a process enters a sandbox's namespaces, and gives up the power that entering brings.

Run as a program, it enters one and hands back a socket made there. So it imports only the standard library.
"""

import ctypes
import fcntl
import os
import socket
import struct
import sys
from collections.abc import Mapping
from contextlib import suppress
from itertools import count

_NEW_MOUNTS, _NEW_IPC, _NEW_USERS, _NEW_PIDS, _NEW_NETWORK = 1 << 17, 1 << 27, 1 << 28, 1 << 29, 1 << 30
_NS_GET_USERNS = 0xB701
_NO_PROGRAMS_OR_DEVICES, _REMOUNT, _BIND = 14, 32, 4096
_OPEN_TREE, _MOVE_MOUNT, _MOUNT_SETATTR, _AT_FDCWD = 428, 429, 442, -100
_CLONE, _FROM_EMPTY_PATH, _NO_FOLLOW, _EMPTY_PATH, _RECURSIVE = 1, 4, 0x100, 0x1000, 0x8000
_PR_SET_DUMPABLE, _PR_CAPBSET_READ, _PR_CAPBSET_DROP, _PR_SET_NO_NEW_PRIVS = 4, 23, 24, 38
_PR_CAP_AMBIENT, _RAISE, _CAP_SETPCAP = 47, 2, 8
_NETLINK_SOCK_DIAG = 4

# Linux lets nobody trace a process, or see it in our /proc, that has a capability which they lack.
# These two do nothing in a user namespace, so they serve as ranks. Commands have neither.
SERVERS_RANK, _KEEPERS_RANK = 35, 36  # CAP_WAKE_ALARM and CAP_BLOCK_SUSPEND

_libc = ctypes.CDLL(None, use_errno=True)


def join(first: int, pidfd: int) -> None:
    """`first` is the host's id of the sandbox's process 1. Fork next, and have the child call `settle`."""
    with open(f"/proc/{first}/ns/mnt", "rb") as mounts:  # noqa: PTH123
        owner = fcntl.ioctl(mounts, _NS_GET_USERNS)
    shares_network = os.path.samefile(f"/proc/{first}/ns/net", "/proc/self/ns/net")  # noqa: PTH121
    _checked(_libc.setns(owner, _NEW_USERS))
    os.close(owner)
    # In a cgroup namespace of its own, a command could mount the worker's cgroup, and kill or freeze it.
    with suppress(OSError), open("/proc/sys/user/max_cgroup_namespaces", "wb", buffering=0) as most:  # noqa: PTH123
        most.write(b"0")
    _checked(_libc.setns(pidfd, _NEW_MOUNTS | _NEW_IPC | _NEW_PIDS | (0 if shares_network else _NEW_NETWORK)))


def settle(pidfd: int, covers: Mapping[str, str], for_server: bool = False) -> None:
    """Lays each of `covers` over its path, and then drops every right but our rank. Our programs get none.

    A server does get a rank, so that commands can neither read its secrets nor match it with `pkill`.
    """
    _checked(_libc.mount(None, b"/proc", None, _REMOUNT | _NO_PROGRAMS_OR_DEVICES, b"hidepid=ptraceable"))
    for path, cover in covers.items():
        with suppress(FileNotFoundError, PermissionError):  # Then no command can reach it either.
            if path == cover:
                _freeze(os.fsencode(path))
            elif not os.path.samefile(path, cover):  # noqa: PTH121
                _checked(_libc.mount(os.fsencode(cover), os.fsencode(path), None, _BIND, None))
    # For an ordinary user, bubblewrap nests a second user namespace in the one that owns the rest.
    if not os.path.samefile("/proc/1/ns/user", "/proc/self/ns/user"):  # noqa: PTH121
        _checked(_libc.setns(pidfd, _NEW_USERS))
    ranks, handed_on = 1 << SERVERS_RANK | 1 << _KEEPERS_RANK, for_server << SERVERS_RANK
    _set_capabilities(ranks | 1 << _CAP_SETPCAP, ranks | 1 << _CAP_SETPCAP, handed_on)
    for capability in count():
        if _libc.prctl(_PR_CAPBSET_READ, capability, 0, 0, 0) < 0:  # The kernel knows no more.
            break
        _checked(_libc.prctl(_PR_CAPBSET_DROP, capability, 0, 0, 0))
    _set_capabilities(effective=ranks, permitted=ranks, inheritable=handed_on)
    if for_server:
        _checked(_libc.prctl(_PR_CAP_AMBIENT, _RAISE, SERVERS_RANK, 0, 0))
    _checked(_libc.prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
    _checked(_libc.prctl(_PR_SET_DUMPABLE, 0, 0, 0, 0))  # A core file would hold other calls' requests.


def lay_down_rank() -> None:
    """We stay out of commands' sight, and can read no more of /proc than they can."""
    _set_capabilities(effective=0, permitted=1 << _KEEPERS_RANK, inheritable=0)


def _freeze(path: bytes) -> None:
    """Mounts it on itself, read-only, even if it is a link. Mounts that lie in it stay as they are."""
    copy = _libc.syscall(_OPEN_TREE, _AT_FDCWD, path, _CLONE | _RECURSIVE | _NO_FOLLOW | os.O_CLOEXEC)
    _checked(copy)
    try:
        if not os.fstatvfs(copy).f_flag & os.ST_RDONLY:
            read_only = struct.pack("QQQQ", 1, 0, 0, 0)
            _checked(_libc.syscall(_MOUNT_SETATTR, copy, b"", _EMPTY_PATH, read_only, ctypes.c_size_t(32)))
            _checked(_libc.syscall(_MOVE_MOUNT, copy, b"", _AT_FDCWD, path, _FROM_EMPTY_PATH))
    finally:
        os.close(copy)


def _set_capabilities(effective: int, permitted: int, inheritable: int) -> None:
    halves = [each >> shift & 0xFFFFFFFF for shift in (0, 32) for each in (effective, permitted, inheritable)]
    header = ctypes.create_string_buffer(struct.pack("Ii", 0x20080522, 0))
    _checked(_libc.capset(header, struct.pack("6I", *halves)))


def _checked(result: int) -> None:
    if result < 0:
        code = ctypes.get_errno()
        raise OSError(code, f"the sandbox cannot be entered: {os.strerror(code)}")


def _hand_back_a_socket(first: int, pidfd: int, channel: int) -> None:
    join(first, pidfd)
    if child := os.fork():
        sys.exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    settle(pidfd, {})
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _NETLINK_SOCK_DIAG) as kernel:
        socket.send_fds(socket.socket(fileno=channel), [b"."], [kernel.fileno()])


if __name__ == "__main__":
    try:
        _hand_back_a_socket(*map(int, sys.argv[1:]))
    except OSError as error:
        sys.exit(error.strerror)
