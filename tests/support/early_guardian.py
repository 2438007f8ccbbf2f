"""Gives a preloaded worker a guardian that is a fork too, since its imports are half of a worker's start.

It is forked before the worker runs, so it has one thread and none of the user's code, and is the worker's
child. It is larger than a real one, and /proc does not name it. The shared worker has a real one, as do the
sandbox's workers and any guardian's replacement.
"""

import gc
import os
import runpy
import socket
import subprocess
import sys
from importlib import import_module
from types import SimpleNamespace

_REFUSED = "TESTS_WANT_A_REAL_GUARDIAN"
REAL_GUARDIAN = {_REFUSED: "1"}
"""A worker's `env`, for a test of runners' memory or of what /proc shows."""

_MAIN = "reprieve_workers.processes.guardian_main"


def load():
    import_module("reprieve_workers.executors.python.runner")
    for tool in import_module("reprieve_workers.executors.python.loading").load_tools([]).values():
        assert tool.parameters.model  # It is built when first asked for.
    import_module(_MAIN)
    del sys.modules[_MAIN]  # It will run as __main__.


def fork():
    if os.environ.pop(_REFUSED, None):
        return
    ours, theirs = socket.socketpair()
    if not (pid := os.fork()):
        ours.close()
        _become_the_guardian(theirs)
    theirs.close()
    starter = import_module("reprieve_workers.processes.guardian")

    class Forked(subprocess.Popen):
        def __init__(self, argv, *, pass_fds, env, **_):
            assert argv[-3] == _MAIN, argv
            starter.subprocess = subprocess
            with ours:
                socket.send_fds(ours, [" ".join(["keep", *env]).encode()], pass_fds)
            super().__init__(argv)

        def _execute_child(self, *_):
            self.pid, self._child_created = pid, True

    starter.subprocess = SimpleNamespace(**vars(subprocess) | {"Popen": Forked})


def _become_the_guardian(channel):
    os.setsid()
    with channel:
        kept, descriptors, *_ = socket.recv_fds(channel, 4096, 2)
    if not descriptors:  # The worker ended before it needed one.
        os._exit(0)
    for name in os.environ.keys() - kept.decode().split():
        del os.environ[name]
    nothing = os.open(os.devnull, os.O_RDWR)
    for stream in (0, 1):
        os.dup2(nothing, stream)
    os.close(nothing)
    sys.argv[1:] = map(str, descriptors)
    gc.enable()
    runpy.run_module(_MAIN, run_name="__main__", alter_sys=True)
    os._exit(0)
