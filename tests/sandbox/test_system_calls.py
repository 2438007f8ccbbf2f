"""The seccomp filter alone, in a child that tries each call on things of its own."""

import os
import subprocess
import sys

import pytest

TRIES = """
import ctypes, os, resource, socket, sys
from reprieve_workers.processes import confinement, seccomp
libc = ctypes.CDLL(None, use_errno=True)
abi, network, in_namespaces = map(int, sys.argv[1:])
confinement.landlock_abi = lambda: abi
libc.prctl(38, 1, 0, 0, 0)
if abi:
    confinement.filter_system_calls(network, in_namespaces)
if os.fork():  # As a keeper does, which the filter shields.
    sys.exit(os.wait()[1])

def checked(result):
    if result < 0:
        raise OSError
    return result

keyctl = {"x86_64": 250, "aarch64": 219}[os.uname().machine]
tries = {
    "keyring": lambda: checked(libc.syscall(keyctl, 0, -1, 1)),
    "shared-memory": lambda: libc.shmctl(checked(libc.shmget(0, 1, 0o600)), 0, None),
    "read-limit": lambda: resource.prlimit(os.getpid(), resource.RLIMIT_CORE),
    "set-limit": lambda: resource.setrlimit(resource.RLIMIT_CORE, (0, 0)),
    "set-limit-by-id": lambda: resource.prlimit(os.getpid(), resource.RLIMIT_CORE, (0, 0)),
    "tcp": socket.socket,
    "unix": lambda: socket.socket(socket.AF_UNIX),
    "stream-pair": socket.socketpair,
    "datagram-pair": lambda: socket.socketpair(type=socket.SOCK_DGRAM),
    "io-uring": lambda: checked(libc.syscall(425, 1, ctypes.create_string_buffer(120))),
}
for name, attempt in tries.items():
    try:
        attempt()
    except OSError:
        print(name)
"""
LANDLOCK = {"keyring", "shared-memory", "set-limit-by-id"}


def refused(*arguments):
    command = [sys.executable, "-c", TRIES, *(str(int(each)) for each in arguments)]
    return set(subprocess.check_output(command, text=True).split())


@pytest.mark.skipif(os.uname().sysname != "Linux", reason="needs seccomp")
@pytest.mark.parametrize(
    ("abi", "network", "in_namespaces", "expected"),
    [
        (9, True, False, LANDLOCK),
        (8, True, False, LANDLOCK),
        (9, False, False, LANDLOCK | {"tcp", "io-uring"}),
        (8, False, False, LANDLOCK | {"tcp", "io-uring", "unix", "datagram-pair"}),
        (8, True, True, {"keyring"}),
        (8, False, True, {"keyring", "io-uring"}),
    ],
)
def test_what_is_refused(abi, network, in_namespaces, expected):
    assert refused(abi, network, in_namespaces) == expected | refused(0, 0, 0)
