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
_LISTS_CHILDREN = Path(f"/proc/self/task/{os.getpid()}/children").exists()


def read_proc(path: str) -> bytes:
    """A small file under /proc. This is several times quicker than `open`."""
    descriptor = os.open(f"/proc/{path}", os.O_RDONLY)
    try:
        return os.read(descriptor, 65536)
    finally:
        os.close(descriptor)


def _children_by_parent() -> dict[int, list[int]]:
    children = defaultdict(list)
    for pid in psutil.pids():
        with suppress(psutil.Error, OSError, IndexError):
            children[_parent_of(pid)].append(pid)
    return children


def _parent_of(pid: int) -> int:
    if sys.platform != "linux":
        return psutil.Process(pid).ppid()
    # psutil would take several times as long.
    return int(read_proc(f"{pid}/stat").rpartition(b")")[2].split(None, 2)[1])


def descendants(roots: Iterable[int]) -> dict[int, list[int]]:
    """The processes below each root, parents first, from one pass over the process table."""
    children, found = _children_by_parent(), {}
    for root in roots:
        found[root] = family = list(children[root])
        for pid in family:
            family.extend(children[pid])
    return found


def threads_of(pid: int) -> list[int]:
    """The main thread comes first."""
    return list(map(int, os.listdir(f"/proc/{pid}/task")))  # noqa: PTH208


class Census:
    """Who is whose child, for one round of readings."""

    def children(self, pid: int) -> list[int]:
        if not _LISTS_CHILDREN:
            return self._whole_table[pid]
        found: list[int] = []
        with suppress(OSError):
            for thread in threads_of(pid):
                with suppress(OSError):
                    found += map(int, read_proc(f"{pid}/task/{thread}/children").split())
        return found

    def below(self, root: int) -> list[int]:
        """As `descendants`, but its cost is that of one tree, and it may miss some of a very large one."""
        family = list(self.children(root))
        for pid in family:
            family += self.children(pid)
        return family

    @cached_property
    def _whole_table(self) -> dict[int, list[int]]:
        return _children_by_parent()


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
