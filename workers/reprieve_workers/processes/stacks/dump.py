"""A short-lived process that prints one Python process's stacks as JSON. If it fails, nothing else does."""

import json
import os
import re
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Any

from reprieve_policies.activity.stacks import Frame, Stack, runs_event_loop
from reprieve_workers.processes.stacks.coroutines import await_chains
from reprieve_workers.processes.stacks.lent_memory import Lender

# A busy program's stack changes while it is read, and py-spy then gives up.
_TRIES = 5
_MOST_STACKS, _MOST_FRAMES, _MOST_NAMED = 256, 200, 16
_VERSION = re.compile(r"/python(3\.\d+)/")


def main(py_spy: str, pid: str, descriptor: str) -> None:
    """`descriptor` is that process's /proc/PID/mem."""
    with suppress(OSError):  # It has ended, or py-spy is missing.
        print(json.dumps(_stacks(py_spy, pid, int(descriptor))), flush=True)
    os._exit(0)  # Python's own tidying takes as long as the reading.


def _stacks(py_spy: str, pid: str, memory: int) -> list[Stack]:
    threads, cwd = _threads(py_spy, pid, memory), Path(f"/proc/{pid}/cwd").readlink()
    stacks = [_stack(thread, is_main=thread is threads[-1]) for thread in reversed(threads)]
    loops = [stack for stack in stacks if runs_event_loop(stack)]
    if version := _VERSION.search(" ".join(frame.file for stack in loops for frame in stack.frames)):
        with suppress(OSError, LookupError):
            stacks += [Stack("task", chain) for chain in await_chains(int(pid), memory, version[1])]
    alike = defaultdict[object, list[Stack]](list)
    for stack in stacks:
        alike[stack.kind, stack.running, stack.frames].append(stack)
    groups = list(alike.values())
    kept = [_tidied(_as_one(group), cwd) for group in groups[:_MOST_STACKS]]
    if rest := groups[_MOST_STACKS:]:
        kept.append(Stack(rest[0][0].kind, (Frame("", 0, f"and {len(rest)} more stacks, left out"),)))
    return kept


def _as_one(alike: list[Stack]) -> Stack:
    names = ", ".join(stack.name for stack in alike[:_MOST_NAMED] if stack.name)
    return alike[0]._replace(name=names, copies=len(alike))


def _threads(py_spy: str, pid: str, memory: int) -> list[dict[str, Any]]:
    """The newest comes first."""
    lender = Lender(memory)
    for _ in range(_TRIES):
        with suppress(ValueError):
            return list(
                json.loads(lender.output_of([py_spy, "dump", "--nonblocking", "--json", "--pid", pid]))
            )
    return []


def _stack(thread: dict[str, Any], is_main: bool) -> Stack:
    # A function is named as in a traceback, without its class.
    frames = tuple(
        Frame(frame["filename"], frame["line"], frame["name"].rpartition(".")[2])
        for frame in thread["frames"]
    )
    # py-spy calls a thread active if it cannot tell which of the kernel's it is.
    running = bool(thread["owns_gil"] or (thread["active"] and thread["os_thread_id"]))
    return Stack("main" if is_main else "thread", frames, thread["thread_name"] or "", running)


def _tidied(stack: Stack, cwd: Path) -> Stack:
    """Paths such as `../run.py` are made plain, and a runaway recursion loses its middle."""
    frames = tuple(
        frame if frame.file.startswith("<") else frame._replace(file=os.path.normpath(cwd / frame.file))
        for frame in stack.frames
    )
    half = _MOST_FRAMES // 2
    if len(frames) > _MOST_FRAMES:
        frames = (*frames[:half], Frame("", 0, f"{len(frames) - _MOST_FRAMES} more frames"), *frames[-half:])
    return stack._replace(frames=frames)
