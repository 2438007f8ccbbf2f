"""Finds and signals the processes below keepers."""

import os
import sys
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import psutil

# Hook managers set unstaged edits aside while hooks run. They put them back after Ctrl-C, but not after TERM.
_STOPPED_BY_CTRL_C = {"git", "pre-commit", "pre_commit", "lint-staged"}
_NEARLY_A_PAGE = 4000
_LISTS_CHILDREN = Path(f"/proc/self/task/{os.getpid()}/children").exists()


def read_proc(path: str) -> bytes:
    """A small file under /proc. This is several times quicker than `open`."""
    descriptor = os.open(f"/proc/{path}", os.O_RDONLY)
    try:
        text = more = os.read(descriptor, 65536)
        while len(more) > _NEARLY_A_PAGE:  # A long list, as of children, comes a page at a time.
            text += (more := os.read(descriptor, 65536))
        return text
    finally:
        os.close(descriptor)


def status_of(task: int | str) -> list[bytes]:
    """The fields of `stat` from the state on. The name before them may hold any character."""
    return read_proc(f"{task}/stat").rpartition(b")")[2].split()


def threads_of(pid: int) -> list[int]:
    """The main thread comes first."""
    return list(map(int, os.listdir(f"/proc/{pid}/task")))  # noqa: PTH208


def name_of_pid_space() -> int:
    """Processes of one machine that get the same number mean the same by a process id."""
    space = Path("/proc/self/ns/pid")
    return space.stat().st_ino if space.exists() else 0


class Census:
    """Who is whose child, for one round of readings.

    Unless `thorough`, it costs only as much as the trees asked about, but may miss some while others end.
    """

    def __init__(self, thorough: bool = False) -> None:
        self._reads_all = thorough or not _LISTS_CHILDREN

    def children(self, pid: int) -> list[int]:
        if self._reads_all:
            return self._whole_table[pid]
        found: list[int] = []
        with suppress(OSError):
            for thread in threads_of(pid):
                with suppress(OSError):
                    found += map(int, read_proc(f"{pid}/task/{thread}/children").split())
        return found

    def below(self, root: int) -> list[int]:
        """Parents come first."""
        family = list(self.children(root))
        for pid in family:
            family += self.children(pid)
        return family

    @cached_property
    def _whole_table(self) -> dict[int, list[int]]:
        children = defaultdict(list)
        for pid in psutil.pids():
            with suppress(psutil.Error, OSError, IndexError):
                # psutil takes several times as long.
                parent = int(status_of(pid)[1]) if sys.platform == "linux" else psutil.Process(pid).ppid()
                children[parent].append(pid)
        return children


def needing_ctrl_c(family: Iterable[int]) -> set[int]:
    """Git, hook managers and all that they started. `family` lists parents before their children."""
    found: set[int] = set()
    for pid in family:
        with suppress(psutil.Error):
            process = psutil.Process(pid)
            # A script's name comes after its interpreter's, as in `python -m pre_commit`.
            names = {word.rpartition("/")[2] for word in process.cmdline()[:3]}
            if process.ppid() in found or names & _STOPPED_BY_CTRL_C:
                found.add(pid)
    return found


def signal_all(pids: Iterable[int], number: int) -> None:
    for pid in pids:
        with suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)
