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
_EVERY_MOUNT, _SLAVE, _SHARED = 1 << 14, 1 << 19, 1 << 20
_OPEN_TREE, _MOVE_MOUNT, _MOUNT_SETATTR, _AT_FDCWD = 428, 429, 442, -100
_CLONE, _FROM_EMPTY_PATH, _NO_FOLLOW, _EMPTY_PATH, _RECURSIVE = 1, 4, 0x100, 0x1000, 0x8000
_PR_SET_DUMPABLE, _PR_CAPBSET_READ, _PR_CAPBSET_DROP, _PR_SET_NO_NEW_PRIVS = 4, 23, 24, 38
_CAP_SETPCAP, _NETLINK_SOCK_DIAG = 8, 4

OPEN_TO_ROOT = ("sys", "sysrq-trigger", "irq", "bus", "acpi", "scsi", "fs", "asound", "driver")
"""In /proc. Root needs no capability to write there, and could have the kernel run a program outside."""

# Linux lets nobody trace a process, or see it in our /proc, that has a capability which they lack.
# These two do nothing in a user namespace, so they serve as ranks. Commands have neither.
_KEEPERS_RANK, _RUNNERS_RANK = 35, 36  # CAP_WAKE_ALARM and CAP_BLOCK_SUSPEND

_libc = ctypes.CDLL(None, use_errno=True)


def join(first: int, pidfd: int, for_server: bool = False) -> None:
    """`first` is the host's id of the sandbox's process 1. Fork next, and have the child call `settle`.

    A server gets processes of its own, so that commands can neither read its secrets nor `pkill` it.
    """
    mounts, network = (os.open(f"/proc/{first}/ns/{kind}", os.O_RDONLY) for kind in ("mnt", "net"))
    owner, networks_owner = fcntl.ioctl(mounts, _NS_GET_USERNS), -1
    if not os.path.samefile(network, "/proc/self/ns/net"):  # noqa: PTH121
        networks_owner = fcntl.ioctl(network, _NS_GET_USERNS)
        _checked(_libc.setns(networks_owner, _NEW_USERS))
        _checked(_libc.setns(network, _NEW_NETWORK))
    if networks_owner < 0 or not os.path.sameopenfile(owner, networks_owner):
        _checked(_libc.setns(owner, _NEW_USERS))
    for descriptor in {mounts, network, owner, networks_owner} - {-1}:
        os.close(descriptor)
    # In a cgroup namespace of its own, a command could mount the worker's cgroup, and kill or freeze it.
    with suppress(OSError), open("/proc/sys/user/max_cgroup_namespaces", "wb", buffering=0) as most:  # noqa: PTH123
        most.write(b"0")
    _checked(_libc.setns(pidfd, _NEW_MOUNTS | _NEW_IPC | (0 if for_server else _NEW_PIDS)))
    if for_server:  # It needs its own /proc, and so its own mounts, which must still receive new covers.
        _checked(_libc.mount(None, b"/", None, _EVERY_MOUNT | _SHARED, None))
        _checked(_libc.unshare(_NEW_MOUNTS | _NEW_PIDS))
        _checked(_libc.mount(None, b"/", None, _EVERY_MOUNT | _SLAVE, None))


def settle(pidfd: int, covers: Mapping[str, str], for_server: bool = False) -> None:
    """Lays each of `covers` over its path, and then drops every right but our rank. Our programs get none."""
    commands_user = os.stat("/proc/1/ns/user")  # noqa: PTH116
    flags = _NO_PROGRAMS_OR_DEVICES | (0 if for_server else _REMOUNT)
    _checked(_libc.mount(b"proc", b"/proc", b"proc", flags, b"hidepid=ptraceable"))
    with suppress(OSError), open("/proc/self/oom_score_adj", "wb", buffering=0) as score:  # noqa: PTH123
        score.write(b"1000")  # Our programs inherit it. Once settled, we could not set it for them.
    kernels = {f"/proc/{name}": f"/proc/{name}" for name in OPEN_TO_ROOT if for_server}
    for path, cover in {**kernels, **covers}.items():
        if not os.path.lexists(path):  # Then no command can reach it either.
            continue
        with suppress(FileNotFoundError):
            if path == cover:
                _freeze(os.fsencode(path))
            elif not os.path.samefile(path, cover):  # noqa: PTH121
                _checked(_libc.mount(os.fsencode(cover), os.fsencode(path), None, _BIND, None))
    # For an ordinary user, bubblewrap nests a second user namespace in the one that owns the rest.
    if not os.path.samestat(commands_user, os.stat("/proc/self/ns/user")):  # noqa: PTH116
        _checked(_libc.setns(pidfd, _NEW_USERS))
    ranks = 1 << _RUNNERS_RANK | 1 << _KEEPERS_RANK
    _set_capabilities(effective=ranks | 1 << _CAP_SETPCAP, permitted=ranks | 1 << _CAP_SETPCAP)
    for capability in count():
        if _libc.prctl(_PR_CAPBSET_READ, capability, 0, 0, 0) < 0:  # The kernel knows no more.
            break
        _checked(_libc.prctl(_PR_CAPBSET_DROP, capability, 0, 0, 0))
    _set_capabilities(effective=ranks, permitted=ranks)
    _checked(_libc.prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
    _checked(_libc.prctl(_PR_SET_DUMPABLE, 0, 0, 0, 0))  # A core file would hold other calls' requests.


def lay_down_rank() -> None:
    """We stay out of commands' sight, and can read no more of /proc than they can."""
    _set_capabilities(effective=0, permitted=1 << _RUNNERS_RANK)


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


def _set_capabilities(effective: int, permitted: int) -> None:
    halves = [each >> shift & 0xFFFFFFFF for shift in (0, 32) for each in (effective, permitted, 0)]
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
