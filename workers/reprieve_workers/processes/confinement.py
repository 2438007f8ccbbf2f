"""Has Linux confine a process: Landlock for files and signals, seccomp for the rest, and no capabilities.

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

from reprieve_workers.processes import seccomp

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

_OPENAT2, _CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 437, 444, 445, 446
_PR_SET_SECCOMP, _PR_SET_NO_NEW_PRIVS = 22, 38
_AT_FDCWD, _RESOLVE_NO_SYMLINKS = -100, 4

_libc = ctypes.CDLL(None, use_errno=True)

Grant = tuple[str, int]
"""A path with no symlink in it, and the rights on everything beneath it."""


class Confinement(NamedTuple):
    grants: list[Grant]
    network: bool


def landlock_abi() -> int:
    """0 where there is no Landlock, or we do not know the machine's system calls."""
    if sys.platform != "linux" or os.uname().machine not in seccomp.MACHINES:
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
    filter_system_calls(network, in_namespaces=False)


def start_confined(
    ruleset: int, network: bool, command: Sequence[str], **options: Any
) -> subprocess.Popen[bytes]:
    """Closes the ruleset. The caller stays outside the sandbox, beyond the program's reach."""
    try:
        return subprocess.Popen(command, preexec_fn=lambda: confine(ruleset, network), **options)
    finally:
        os.close(ruleset)


def filter_system_calls(network: bool, in_namespaces: bool) -> None:
    """For good. It needs no_new_privs. `network` says that the process may reach all that the worker can."""
    has_socket_rules = in_namespaces or landlock_abi() >= ABI_WITH_UNIX_SOCKETS
    _install(seccomp.program(os.uname().machine, network, in_namespaces, has_socket_rules))
    if in_namespaces:
        shield_from_children()


def shield_from_children() -> None:
    """Nothing that we start can then signal us by our id, or change our limits."""
    _install(seccomp.shield(os.uname().machine, os.getpid()))


def _install(code: bytes) -> None:
    _checked(_libc.prctl(_PR_SET_SECCOMP, 2, ctypes.byref(_Program(len(code) // 8, code)), 0, 0))


class _Program(ctypes.Structure):
    _fields_ = (("length", ctypes.c_ushort), ("code", ctypes.c_char_p))


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), f"the sandbox failed: {os.strerror(ctypes.get_errno())}")
    return result
