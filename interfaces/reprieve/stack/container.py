"""Acts as a container's init, when the container would otherwise end with the `reprieve` command.

The kernel drops a signal for process 1 that has no handler yet, and kills every other process when it exits.
That would include a dead worker's guardian, which has yet to tell the ledger that the calls are lost.
"""

import ctypes
import os
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

# These exit as soon as their one child does.
_INITS = ("tini", "tini-static", "docker-init", "dumb-init", "catatonit", "podman-init")
_PASSED_ON = {signal.SIGTERM, signal.SIGINT, signal.SIGQUIT, signal.SIGHUP}
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_ORPHANS_END_WITHIN = 10


def supervise_if_first() -> None:
    """In a container's main process this returns only in a child, which goes on to run the command."""
    if not _is_first():
        return
    libc, awaited = ctypes.CDLL(None), {signal.SIGCHLD, *_PASSED_ON}
    usual = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTTOU, *awaited})
    libc.prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    if child := os.fork():
        code = _wait_for(child, awaited)
        _wait_for_orphans()
        sys.exit(code if code >= 0 else 128 - code)
    libc.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
    _leave_process_group()
    signal.pthread_sigmask(signal.SIG_SETMASK, usual)


def _is_first() -> bool:
    with suppress(OSError):  # Only Linux has this file.
        init = Path("/proc/1/comm").read_text().strip()
        return os.getpid() == 1 or (os.getppid() == 1 and init in _INITS)
    return False


def _leave_process_group() -> None:
    """Or a signal for the group, such as Ctrl-C, would come twice, and a second one ends a drain."""
    group = os.getpgrp()
    os.setpgid(0, 0)
    with suppress(OSError):
        if os.tcgetpgrp(0) == group:
            os.tcsetpgrp(0, os.getpid())


def _wait_for(child: int, signals: set[signal.Signals]) -> int:
    while True:
        if (number := signal.sigwait(signals)) != signal.SIGCHLD:
            os.kill(child, number)
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == child:
                return os.waitstatus_to_exitcode(ended[1])


def _wait_for_orphans() -> None:
    give_up = time.monotonic() + _ORPHANS_END_WITHIN
    with suppress(ChildProcessError):
        while time.monotonic() < give_up:
            if not os.waitpid(-1, os.WNOHANG)[0]:
                time.sleep(0.02)
