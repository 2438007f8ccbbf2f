"""Gives a low call's processes less of a busy CPU.

Outside a cgroup, Linux shares the CPU between sessions first, and `nice` counts only within each. Every
program has a session of its own, so its session's "autogroup" must be lowered too.
"""

import os
import signal
from collections.abc import Iterable
from pathlib import Path

from reprieve_workers.processes.family import Census

NICENESS = 10
_TRY_EVERY = 0.02


def lower_sessions(pids: Iterable[int]) -> bool:
    """False if some are left. Linux lets ordinary users lower only ten a second, between them all."""
    for pid in pids:
        group = Path(f"/proc/{pid}/autogroup")
        try:
            if os.getsid(pid) == os.getsid(0):  # It has yet to leave the guardian's.
                return False
            if group.read_bytes().endswith(b" nice 0\n"):
                group.write_bytes(b"%d" % NICENESS)
        except BlockingIOError:
            return False
        except OSError:
            continue
    return True


def lower_sessions_soon() -> None:
    """In a keeper. A quick command is over by the first try, and so leaves the ten to others."""

    def attempt(*_: object) -> None:
        if lower_sessions(Census().below(os.getpid())):
            signal.setitimer(signal.ITIMER_REAL, 0)

    signal.signal(signal.SIGALRM, attempt)
    signal.setitimer(signal.ITIMER_REAL, _TRY_EVERY, _TRY_EVERY)
