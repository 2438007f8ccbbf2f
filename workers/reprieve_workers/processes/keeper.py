"""The root of one process tree: a fork of the guardian that starts a program and outlives all it spawns.

On Linux it adopts every orphan, so nothing escapes through `setsid` or a double fork.
"""

import ctypes
import os
import resource
import signal
import sys
import time
from contextlib import suppress
from typing import Any

_PR_SET_CHILD_SUBREAPER = 36
_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT, signal.SIGPIPE, signal.SIGXFSZ)
_libc = ctypes.CDLL(None)


def adopt_orphans() -> None:
    if sys.platform == "linux":
        _libc.prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def report(events: int, *words: object) -> None:
    """One short write, which a pipe keeps whole however many processes share it."""
    with suppress(BrokenPipeError):
        os.write(events, (" ".join(map(str, words)) + "\n").encode())


def keep(request: dict[str, Any], descriptors: list[int], events: int) -> None:
    for number in _SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    adopt_orphans()
    try:
        program = _start(request, descriptors)
    except (OSError, ValueError) as error:
        report(events, "failed", request["id"], getattr(error, "errno", None) or 22)
        return
    for descriptor in descriptors:
        os.close(descriptor)
    report(events, "started", request["id"], program, os.getpid())
    while (ended := os.wait())[0] != program:
        pass
    # Said in one breath, so that a busy machine's delay in reaping us is not taken for a leftover process.
    report(events, "exited", request["id"], os.waitstatus_to_exitcode(ended[1]), int(_has_family(program)))
    with suppress(ChildProcessError):
        while True:
            os.wait()
    while _has_family(program):
        time.sleep(0.1)


def _has_family(program: int) -> bool:
    try:
        if sys.platform == "linux":
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
        else:
            os.killpg(program, 0)  # Where orphans cannot be adopted, the group is all there is to follow.
    except OSError:
        return False
    return True


def _start(request: dict[str, Any], descriptors: list[int]) -> int:
    os.chdir(request["cwd"])
    if request["memory"]:
        resource.setrlimit(resource.RLIMIT_DATA, (request["memory"], request["memory"]))
    for descriptor in descriptors:
        os.set_inheritable(descriptor, False)
    actions = [(os.POSIX_SPAWN_DUP2, *pair) for pair in zip(descriptors, request["targets"], strict=True)]
    argv = request["argv"]
    pid = os.posix_spawn(argv[0], argv, request["env"], file_actions=actions, setsid=True, setsigdef=_SIGNALS)
    if request["expendable"]:
        # When memory runs out, the kernel should pick a tool rather than the worker.
        with suppress(OSError), open(f"/proc/{pid}/oom_score_adj", "wb", buffering=0) as score:  # noqa: PTH123
            score.write(b"500")
    return pid
