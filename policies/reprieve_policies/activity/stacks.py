"""Which line of the workspace's own code a call is at, judging by its processes' stacks."""

import re
from collections.abc import Sequence
from itertools import takewhile
from typing import Literal, NamedTuple


class Frame(NamedTuple):
    file: str
    line: int
    function: str


class Stack(NamedTuple):
    kind: Literal["main", "thread", "task"]
    """A task is a chain of suspended coroutines."""
    frames: tuple[Frame, ...]
    """The innermost comes first."""
    name: str = ""
    running: bool = False
    copies: int = 1
    """How many have these frames."""


class ProcessStacks(NamedTuple):
    pid: int
    """As the call's own `ps` gives it."""
    name: str
    depth: int
    state: str
    is_python: bool = False
    stacks: tuple[Stack, ...] = ()


class Location(NamedTuple):
    frame: str
    test: str | None
    """The test that led there, if that is another frame."""


_LIBRARIES = re.compile(r"/(?:site-packages|dist-packages|node_modules|lib(?:64)?/python\d\.\d+t?)/")
_INSTALLATION = re.compile(r"(.*)/lib(?:64)?/python\d\.\d+t?/")
_EVENT_LOOP = re.compile(r"/(?:asyncio/(?:base_events|runners)|uvloop/__init__|trio/_core/_run)\.py$")
# The means of waiting, which say nothing of what is awaited.
_WAITING = re.compile(r"/(?:selectors|threading|trio/_core/_io_\w+)\.py$")
_AWAITS_CHILD = re.compile(r"/python[^/]*/(?:subprocess|multiprocessing/(?:popen_fork|pool))\.py$")
_TEST_FILE = re.compile(r"test[^/]*(?:/|\.py$)")


def runs_event_loop(stack: Stack) -> bool:
    return any(_EVENT_LOOP.search(frame.file) for frame in stack.frames)


def locate(processes: Sequence[ProcessStacks], roots: Sequence[str]) -> Location | None:
    """`processes` lists parents first, and `roots` are the workspace's paths."""
    best: tuple[tuple[bool, ...], Frame, Frame | None] | None = None
    any_test: Frame | None = None
    for process in processes:
        for stack, by_depth in zip(process.stacks, own_frames(process, roots), strict=True):
            own = list(by_depth.values())
            if not own:
                continue
            test = next(filter(_is_test, reversed(own)), None)
            any_test = any_test or test
            rank = (stack.running and not _waits_for_others(stack), not _waits_for_others(stack), bool(test))
            if not best or rank > best[0]:
                best = rank, own[0], test
    if not best:
        return None
    _, frame, test = best
    test = test or any_test
    return Location(words_for(frame), words_for(test) if test and test != frame else None)


def own_frames(process: ProcessStacks, roots: Sequence[str]) -> list[dict[int, Frame]]:
    """For each stack, the frames in the workspace's own code, by their index, with relative paths."""
    programs = _program_folders(process)
    return [
        {
            at: frame._replace(file=name)
            for at, frame in enumerate(_since_fork(stack.frames))
            if not frame.file.startswith(programs) and (name := _own_name(frame.file, roots))
        }
        for stack in process.stacks
    ]


def _program_folders(process: ProcessStacks) -> tuple[str, ...]:
    """A virtual environment may lie in the workspace, and its `bin/pytest` is not the workspace's code."""
    files = {frame.file for stack in process.stacks for frame in stack.frames}
    return tuple({f"{found[1]}/bin/" for file in files if (found := _INSTALLATION.match(file))})


def _since_fork(frames: Sequence[Frame]) -> list[Frame]:
    """A process that multiprocessing forked still has its parent's frames, to which it never returns."""
    return list(takewhile(lambda frame: not frame.file.endswith("/multiprocessing/process.py"), frames))


def _own_name(file: str, roots: Sequence[str]) -> str | None:
    root = _root_of(file, roots)
    return file.removeprefix(root) if root and not _LIBRARIES.search(file, len(root) - 1) else None


def _root_of(file: str, roots: Sequence[str]) -> str:
    folders = (root.rstrip("/") + "/" for root in roots)
    return next((folder for folder in folders if file.startswith(folder)), "")


def _is_test(frame: Frame) -> bool:
    return frame.function.startswith("test") and bool(_TEST_FILE.search(frame.file))


def _waits_for_others(stack: Stack) -> bool:
    """It runs an idle event loop or waits for a child process, so a task or that child says more."""
    files = (frame.file for frame in stack.frames if not _WAITING.search(frame.file))
    innermost = next(files, "")
    return bool(_EVENT_LOOP.search(innermost) or _AWAITS_CHILD.search(innermost))


def words_for(frame: Frame) -> str:
    return f"{frame.file}:{frame.line} in {frame.function}"
