"""The filter of system calls, which closes what namespaces or Landlock leave open."""

import errno
import struct
from collections.abc import Iterable
from typing import NamedTuple


class Machine(NamedTuple):
    """Its AUDIT_ARCH, and the numbers of its system calls."""

    architecture: int
    socket: int
    socketpair: int
    prlimit: int
    keyring: Iterable[int]
    ipc: Iterable[int]
    """System V's memory, semaphores and queues, with mq_open and mq_unlink."""


MACHINES = {
    "x86_64": Machine(0xC000003E, 41, 53, 302, range(248, 251), (29, 30, 31, *range(64, 72), 220, 240, 241)),
    "aarch64": Machine(0xC00000B7, 198, 199, 261, range(217, 220), (180, 181, *range(186, 198))),
}
_SIGNALLING = {"x86_64": (62, 129, 200, 234, 297), "aarch64": (129, 130, 131, 138, 240)}
"""kill, tkill, tgkill, and the two that queue a signal."""
_IO_URING_SETUP, _PIDFD_OPEN = 425, 434
_UNIX, _INET, _INET6, _NETLINK = 1, 2, 10, 16
_STREAM, _SEQPACKET, _KIND_BITS = 1, 5, 0xF

Step = tuple[int, int, int, int]
"""An operation, how many steps to skip if true and if false, and a value."""
_LOAD, _AND, _IF_EQUAL, _IF_AT_LEAST, _ANSWER = 0x20, 0x54, 0x15, 0x35, 0x06
_NUMBER, _ARCHITECTURE = (_LOAD, 0, 0, 0), (_LOAD, 0, 0, 4)
_ALLOW = (_ANSWER, 0, 0, 0x7FFF0000)


def program(machine: str, network: bool, in_namespaces: bool, has_socket_rules: bool) -> bytes:
    """`has_socket_rules` says that something else keeps the process from others' Unix sockets."""
    calls = MACHINES[machine]
    # 32-bit and x32 calls have other numbers, and would pass the checks that follow.
    steps = [_ARCHITECTURE, (_IF_EQUAL, 1, 0, calls.architecture), _fail(errno.ENOSYS)]
    steps += [_NUMBER, (_IF_AT_LEAST, 0, 1, 0x40000000), _fail(errno.ENOSYS)]
    steps += _deny(calls.keyring, errno.EPERM)  # The worker's session keyring is inherited by all.
    if not in_namespaces:
        steps += _deny(calls.ipc, errno.EPERM)
        # A limit on the worker's CPU time would kill it. So only process 0, the caller, takes a new limit.
        only_reads = [_argument(2), (_IF_EQUAL, 0, 3, 0), _argument(2, high=True), *_allow([0])]
        steps += _when(calls.prlimit, [_argument(0), *_allow([0]), *only_reads, _fail(errno.EPERM)])
    if not network:
        steps += _deny([_IO_URING_SETUP], errno.ENOSYS)  # It can make sockets too.
        # A network namespace does not hold every family: vsock, for one, leads to the hypervisor.
        families = [_UNIX] * has_socket_rules + [_INET, _INET6, _NETLINK] * in_namespaces
        steps += _when(calls.socket, [_argument(0), *_allow(families), _fail(errno.EACCES)])
        if not has_socket_rules:  # One of a pair of datagram sockets can still send to any path.
            kind = [_argument(1), (_AND, 0, 0, _KIND_BITS)]
            steps += _when(calls.socketpair, [*kind, *_allow([_STREAM, _SEQPACKET]), _fail(errno.EACCES)])
    return b"".join(struct.pack("HBBI", *step) for step in [*steps, _ALLOW])


def shield(machine: str, pid: int) -> bytes:
    """To lay over `program`, in namespaces, where no other rule keeps a process from its parent."""
    refusal = [_argument(0), *_when(pid, [_fail(errno.EPERM)]), _ALLOW]
    calls = (*_SIGNALLING[machine], _PIDFD_OPEN, MACHINES[machine].prlimit)
    steps = [_NUMBER, *(step for call in calls for step in _when(call, refusal))]
    return b"".join(struct.pack("HBBI", *step) for step in [*steps, _ALLOW])


def _argument(index: int, high: bool = False) -> Step:
    return _LOAD, 0, 0, 16 + 8 * index + 4 * high


def _fail(error: int) -> Step:
    return _ANSWER, 0, 0, 0x50000 | error


def _when(value: int, steps: list[Step]) -> list[Step]:
    return [(_IF_EQUAL, 0, len(steps), value), *steps]


def _allow(values: Iterable[int]) -> list[Step]:
    return [step for value in values for step in _when(value, [_ALLOW])]


def _deny(calls: Iterable[int], error: int) -> list[Step]:
    return [step for call in calls for step in _when(call, [_fail(error)])]
