"""Other hosts on this machine: each has a loopback of its own, and may have its own disk at a shared path."""

import ctypes
import os
import subprocess
import sys
from functools import cache
from pathlib import Path

_AS_ROOT = [] if os.geteuid() == 0 else ["--map-root-user"]
_SET_UP = """
import fcntl, socket, struct, subprocess, sys
if sys.argv[1:]:
    subprocess.run(["mount", "--bind", *sys.argv[1:]], check=True)
SET_FLAGS, UP = 0x8914, 1
fcntl.ioctl(socket.socket(), SET_FLAGS, struct.pack("16sH22x", b"lo", UP))
print("up", flush=True)
sys.stdin.read()"""


@cache
def can_make_hosts():
    probe = f"unshare {' '.join(_AS_ROOT)} --mount --net true"
    return subprocess.run(probe, shell=True, capture_output=True).returncode == 0


def enter(pid):
    """As `Host.entering` does, but for this process, which must be root's and have one thread."""
    for kind in ("net", "mnt"):
        with Path(f"/proc/{pid}/ns/{kind}").open() as namespace:
            assert ctypes.CDLL(None).setns(namespace.fileno(), 0) == 0


class Host:
    """Its processes see the folder `disk` at the path `at`. They reach Redis by a Unix socket."""

    def __init__(self, disk=None, at=None):
        self.disk = disk
        argv = ["unshare", *_AS_ROOT, "--mount", "--net", sys.executable, "-c", _SET_UP]
        mounts = [disk, at] if disk else []
        self._holder = subprocess.Popen([*argv, *mounts], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert self._holder.stdout.readline() == b"up\n"
        as_root = ["--user", "--preserve-credentials"] if _AS_ROOT else []
        self.pid = self._holder.pid
        self.entering = ["nsenter", f"--target={self.pid}", *as_root, "--mount", "--net", "--wd=."]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._holder.communicate()
