"""Runs a program whose reads of another process's memory are answered from a file that we have open.

Under Yama, as on Ubuntu, only a process's ancestors may read it, and py-spy is not one. But the kernel checks
that when /proc/PID/mem is opened. So the worker opens it, and seccomp hands py-spy's reads to us.
"""

import ctypes
import errno
import fcntl
import os
import platform
import select
import struct
import subprocess
from collections.abc import Sequence
from contextlib import suppress

# The numbers of seccomp and process_vm_readv.
_SYSTEM_CALLS = {"x86_64": (317, 310), "aarch64": (277, 270)}
_PR_SET_NO_NEW_PRIVS, _SET_MODE_FILTER, _NEW_LISTENER = 38, 1, 8
_LOAD, _JUMP_IF_EQUAL, _RETURN = 0x20, 0x15, 0x06
_NOTIFY, _ALLOW = 0x7FC00000, 0x7FFF0000
_RECEIVE, _SEND = 0xC0502100, 0xC0182101
_REQUEST, _RESPONSE, _SPAN = struct.Struct("Q24xQQQQQQ"), struct.Struct("QqiI"), struct.Struct("QQ")


class Lender:
    """It filters this process's system calls for good, so make it only in one that will soon exit."""

    def __init__(self, memory: int) -> None:
        self._memory, self._listener = memory, _listen()

    def output_of(self, argv: Sequence[str]) -> bytes:
        pipe = subprocess.PIPE
        with subprocess.Popen(argv, stdout=pipe, stderr=subprocess.DEVNULL) as program:
            assert program.stdout
            output = program.stdout.fileno()
            # It prints nothing until it has read all that it needs.
            if self._listener >= 0:
                with open(f"/proc/{program.pid}/mem", "r+b", buffering=0) as theirs:  # noqa: PTH123
                    while output not in select.select([self._listener, output], [], [])[0]:
                        with suppress(FileNotFoundError):  # The program has died meanwhile.
                            self._answer(theirs.fileno())
            return program.stdout.read()

    def _answer(self, theirs: int) -> None:
        id, _, local, _, remote, _, _ = _REQUEST.unpack(fcntl.ioctl(self._listener, _RECEIVE, bytes(80)))
        try:
            (buffer, room), (address, size) = (
                _SPAN.unpack(os.pread(theirs, 16, at)) for at in (local, remote)
            )
            copied, error = os.pwrite(theirs, os.pread(self._memory, min(size, room), address), buffer), 0
        except (OSError, OverflowError, MemoryError):
            copied, error = 0, -errno.EFAULT
        fcntl.ioctl(self._listener, _SEND, _RESPONSE.pack(id, copied, error, 0))


def _listen() -> int:
    """Negative where the kernel gives no listener. The program then reads by itself, if it may."""
    if not (numbers := _SYSTEM_CALLS.get(platform.machine())):
        return -1
    steps = [
        (_LOAD, 0, 0, 0),
        (_JUMP_IF_EQUAL, 0, 1, numbers[1]),
        (_RETURN, 0, 0, _NOTIFY),
        (_RETURN, 0, 0, _ALLOW),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    libc = ctypes.CDLL(None)
    libc.prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    program = struct.pack("HP", len(steps), ctypes.addressof(code))
    return int(libc.syscall(numbers[0], _SET_MODE_FILTER, _NEW_LISTENER, program))
