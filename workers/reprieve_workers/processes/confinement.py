"""Has Linux confine a process: Landlock for files and signals, seccomp for sockets, and no capabilities.

Whoever decides what is allowed makes a ruleset, which is a descriptor. Whoever starts the program needs
only that and `confine`. Keepers import this, so it imports little.
"""

import ctypes
import errno
import os
import struct
import subprocess
import sys
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

OLDEST_ABI, ABI_WITH_UNIX_SOCKETS = 6, 9

# Landlock's rights, as in <linux/landlock.h>.
_EXECUTE, _WRITE_FILE, READ_FILE, LIST, _REMOVE_FILE = 1, 1 << 1, 1 << 2, 1 << 3, 1 << 5
_MAKE_CHAR, _MAKE_REG, _MAKE_BLOCK = 1 << 6, 1 << 8, 1 << 11
_TRUNCATE, _IOCTL, _CONNECT = 1 << 14, 1 << 15, 1 << 16
_EVERY_RIGHT = (1 << 17) - 1
_SCOPE_ABSTRACT_SOCKETS_AND_SIGNALS = 3

READ = _EXECUTE | READ_FILE | LIST
WRITE = _EVERY_RIGHT & ~(_MAKE_CHAR | _MAKE_BLOCK)
ON_A_FILE = _EXECUTE | READ_FILE | _WRITE_FILE | _TRUNCATE | _IOCTL | _CONNECT
"""The rights that can be granted on something other than a folder."""
UNLISTED_FILES = READ_FILE | _WRITE_FILE | _TRUNCATE | _MAKE_REG | _REMOVE_FILE

_IO_URING_SETUP, _OPENAT2, _CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 425, 437, 444, 445, 446
_PR_SET_SECCOMP, _PR_SET_NO_NEW_PRIVS = 22, 38
_AT_FDCWD, _RESOLVE_NO_SYMLINKS = -100, 4
# For each machine: its AUDIT_ARCH, and the numbers of socket and prlimit64.
_MACHINES = {"x86_64": (0xC000003E, 41, 302), "aarch64": (0xC00000B7, 198, 261)}

_libc = ctypes.CDLL(None, use_errno=True)

Grant = tuple[str, int]
"""A path with no symlink in it, and the rights on everything beneath it."""


class Confinement(NamedTuple):
    grants: list[Grant]
    network: bool


def landlock_abi() -> int:
    """0 where there is no Landlock, or we do not know the machine's system calls."""
    if sys.platform != "linux" or os.uname().machine not in _MACHINES:
        return 0
    return max(0, int(_libc.syscall(_CREATE_RULESET, None, ctypes.c_size_t(0), 1)))


def make_ruleset(grants: Iterable[Grant], scoped: bool = True) -> int:
    """With `scoped`, signals and abstract sockets reach only processes that share the confinement.

    A path that is gone gets no rights. Nor does one with a symlink in it, which a command may have put there.
    """
    known = _EVERY_RIGHT if landlock_abi() >= ABI_WITH_UNIX_SOCKETS else _EVERY_RIGHT & ~_CONNECT
    handled = struct.pack("QQQ", known, 0, _SCOPE_ABSTRACT_SOCKETS_AND_SIGNALS if scoped else 0)
    ruleset = _checked(_libc.syscall(_CREATE_RULESET, handled, ctypes.c_size_t(len(handled)), 0))
    how = struct.pack("QQQ", os.O_PATH | os.O_CLOEXEC, 0, _RESOLVE_NO_SYMLINKS)
    size = ctypes.c_size_t(len(how))
    try:
        for path, rights in grants:
            found = _libc.syscall(_OPENAT2, _AT_FDCWD, os.fsencode(path), how, size)
            if found < 0 and ctypes.get_errno() in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.EACCES):
                continue
            rule = struct.pack("=Qi", rights & known, _checked(found))
            try:
                _checked(_libc.syscall(_ADD_RULE, ruleset, 1, rule, 0))
            finally:
                os.close(found)
    except OSError:
        os.close(ruleset)
        raise
    return ruleset


def confine_thread(ruleset: int) -> None:
    """For good, but only the calling thread and what it starts."""
    _checked(_libc.prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
    # With its capabilities, root could read any process's environment. After the line above,
    # not even starting a program gives them back.
    _checked(_libc.capset(ctypes.create_string_buffer(struct.pack("Ii", 0x20080522, 0)), bytes(24)))
    _checked(_libc.syscall(_RESTRICT_SELF, ruleset, 0))


def confine(ruleset: int, network: bool) -> None:
    """Call it between fork and exec. A parent that shared the confinement could be signalled and traced."""
    confine_thread(ruleset)
    code = _filter(network)
    _checked(_libc.prctl(_PR_SET_SECCOMP, 2, ctypes.byref(_Program(len(code) // 8, code)), 0, 0))


def start_confined(
    ruleset: int, network: bool, command: Sequence[str], **options: Any
) -> subprocess.Popen[bytes]:
    """Closes the ruleset. The caller stays outside the sandbox, beyond the program's reach."""
    try:
        return subprocess.Popen(command, preexec_fn=lambda: confine(ruleset, network), **options)
    finally:
        os.close(ruleset)


class _Program(ctypes.Structure):
    _fields_ = (("length", ctypes.c_ushort), ("code", ctypes.c_char_p))


def _filter(network: bool) -> bytes:
    """Closes what Landlock leaves open: another process's limits, and protocols other than TCP."""
    architecture, socket, prlimit = _MACHINES[os.uname().machine]
    load, if_equal, if_at_least, answer = 0x20, 0x15, 0x35, 0x06
    number_at, architecture_at, first_argument_at = 0, 4, 16
    allow = (answer, 0, 0, 0x7FFF0000)

    def fail(error: int) -> tuple[int, int, int, int]:
        return answer, 0, 0, 0x50000 | error

    def only_with(call: int, first_argument: int, error: int) -> list[tuple[int, int, int, int]]:
        check = [(load, 0, 0, first_argument_at), (if_equal, 0, 1, first_argument), allow, fail(error)]
        return [(if_equal, 0, len(check), call), *check]

    # Each step is an operation, how many steps to skip if true and if false, and a value.
    # 32-bit and x32 calls have other numbers, and would pass the checks that follow.
    steps = [(load, 0, 0, architecture_at), (if_equal, 1, 0, architecture), fail(errno.ENOSYS)]
    steps += [(load, 0, 0, number_at), (if_at_least, 0, 1, 0x40000000), fail(errno.ENOSYS)]
    steps += only_with(prlimit, 0, errno.EPERM)  # A limit on the worker's CPU time would kill it.
    if not network:
        steps += [(if_equal, 0, 1, _IO_URING_SETUP), fail(errno.ENOSYS)]  # It can make sockets too.
        steps += only_with(socket, 1, errno.EACCES)  # AF_UNIX
    return b"".join(struct.pack("HBBI", *step) for step in [*steps, allow])


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), f"the sandbox failed: {os.strerror(ctypes.get_errno())}")
    return result
