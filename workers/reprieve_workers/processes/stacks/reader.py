"""Reads the stacks of a tree's processes, each in a process of its own, so that the worker only waits."""

import asyncio
import os
import re
import shutil
import sys
from contextlib import ExitStack, suppress
from functools import cache
from importlib import metadata
from pathlib import Path

import psutil

from reprieve_policies.activity.stacks import ProcessStacks, Stack
from reprieve_policies.limits.latency_keys import command_name
from reprieve_scheduler.encoding import parse
from reprieve_workers.processes.family import Census, read_proc
from reprieve_workers.processes.guardian import Guardian
from reprieve_workers.processes.pipes import OutputPipe

_DUMP, _MEMORY_FD = "reprieve_workers.processes.stacks.dump", 95
_AT_ONCE, _MOST_PROCESSES, _MOST_MEMORY, _MOST_BYTES = 4, 256, 2**30, 2**22
_PYTHON = re.compile(rb"/(?:lib)?python[\d.]*t?(?:\.so[\d.]*)?(?: \(deleted\))?$", re.MULTILINE)
_INNER_PID = re.compile(rb"^NSpid:.*\s(\d+)$", re.MULTILINE)


class StackReader:
    def __init__(self, guardian: Guardian) -> None:
        self._guardian, self._turns = guardian, asyncio.Semaphore(_AT_ONCE)

    async def read(self, keeper: int, seconds: float) -> list[ProcessStacks]:
        """Parents come first. A process that cannot be read in time, or at all, has no stacks."""
        found: dict[int, ProcessStacks] = {}

        async def read_one(pid: int) -> None:
            async with self._turns:
                with suppress(OSError, ValueError):
                    found[pid] = found[pid]._replace(stacks=await self._dump(pid))

        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                found = await asyncio.to_thread(_survey, keeper)
                await asyncio.gather(*(read_one(pid) for pid, each in found.items() if each.is_python))
        return list(found.values())

    async def _dump(self, pid: int) -> tuple[Stack, ...]:
        printed = bytearray()
        py_spy = await asyncio.to_thread(_py_spy)
        with ExitStack() as cleanup:
            # Only an ancestor may open it under Yama: see lent_memory.py.
            memory = cleanup.enter_context(await asyncio.to_thread(open, f"/proc/{pid}/mem", "rb", 0))
            pipe = OutputPipe()
            cleanup.callback(pipe.close)
            pipe.sink = lambda data: printed.extend(data[: _MOST_BYTES - len(printed)])
            tree = self._guardian.spawn(
                [py_spy, str(pid), str(_MEMORY_FD)],
                module=_DUMP,
                env={},
                cwd="/",
                fds={1: pipe.inlet, _MEMORY_FD: memory.fileno()},
                memory=_MOST_MEMORY,
            )
            cleanup.callback(tree.begin_stop, 0)
            pipe.start()
            await tree.exited.wait()
            pipe.drain()
        return await asyncio.to_thread(parse, tuple[Stack, ...], bytes(printed))


@cache
def _py_spy() -> str:
    """Its folder is not on the PATH unless our environment was activated."""
    with suppress(metadata.PackageNotFoundError):
        for file in metadata.files("py-spy") or ():
            if file.name == "py-spy" and os.access(file.locate(), os.X_OK):
                return str(file.locate())
    return shutil.which("py-spy") or "py-spy"


def _survey(keeper: int) -> dict[int, ProcessStacks]:
    """By our own ids for them. Reading /proc can block, so keep this off the event loop."""
    census, family, found = Census(), [(keeper, 0)], dict[int, ProcessStacks]()
    for parent, depth in family:
        for pid in census.children(parent)[: _MOST_PROCESSES - len(found)]:
            with suppress(psutil.Error, OSError):
                found[pid] = _described(pid, depth)
                family.append((pid, depth + 1))
    return found


def _described(pid: int, depth: int) -> ProcessStacks:
    process = psutil.Process(pid)
    name = os.fsencode(command_name(process.cmdline() or [process.name()])).decode(errors="replace")
    described = ProcessStacks(pid, name, depth, process.status())
    if sys.platform == "linux":
        with suppress(OSError):
            if inner := _INNER_PID.search(read_proc(f"{pid}/status")):
                described = described._replace(pid=int(inner[1]))
            # The interpreter may be a library in a program of any name.
            return described._replace(is_python=bool(_PYTHON.search(Path(f"/proc/{pid}/maps").read_bytes())))
    return described
