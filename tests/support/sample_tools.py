"""Users' tools, as the test workers load them."""

import asyncio
import ctypes
import os
import subprocess
import time
from pathlib import Path

from pydantic import BaseModel

from reprieve import Context, DependencyError, tool


class Point(BaseModel):
    x: int
    y: int


@tool
def noop() -> None:
    """Do nothing."""


@tool(name="billing.lookup")
def lookup(span: tuple[int, int]) -> int:
    return span[1] - span[0]


@tool
def add(a: int, b: int = 1) -> int:
    """Add two numbers."""
    return a + b


@tool
def mirror(point: Point, schema: str = "xy") -> Point:
    return Point(x=point.y, y=point.x)


@tool(key="name")
def nap(seconds: float, name: str = "") -> float:
    time.sleep(seconds)
    return seconds


@tool
async def until_file(path: str) -> str:
    """Wait until a file exists in the workspace, and return its text."""
    print("waiting")
    while not Path(path).exists():
        await asyncio.sleep(0.01)
    return Path(path).read_text()


@tool
def whole_text(path: str) -> str:
    return Path(path).read_text()


@tool(idempotent=True)
def tally_then_wait(tally: str, gate: str) -> int:
    """Note each start, then wait for the gate to exist."""
    with Path(tally).open("a") as file:
        file.write(f"{os.getpid()}\n")
    while not Path(gate).exists():
        time.sleep(0.01)
    return len(Path(tally).read_text().split())


@tool
def whereabouts(context: Context) -> dict:
    context.progress("looking around")
    return {
        "pid": os.getpid(),
        "workspace": str(context.workspace),
        "remaining": context.remaining(),
        "env": dict(os.environ),
    }


@tool
def tidy(context: Context) -> None:
    context.progress("started")
    context.cancelled.wait()
    (context.workspace / "tidied").touch()


@tool(key="service")
def depend(service: str, reachable: bool) -> str:
    if not reachable:
        raise DependencyError(f"{service} is down")
    return "up"


@tool(memory="300MB")
def hoard(megabytes: int) -> dict:
    return {"pid": os.getpid(), "bytes": len(b"x" * (megabytes * 2**20))}


@tool
def misbehave(how: str) -> object:
    if how == "segfault":
        ctypes.string_at(0)
    elif how == "exit":
        os._exit(7)
    elif how == "raise":
        raise ValueError("no such invoice")
    elif how == "huge":
        return "x" * 9 * 2**20
    elif how == "crowded":
        return [[[[]]]] * 250_000
    elif how == "rows":
        return [{"n": n, "name": 'a "row", é'} for n in range(5000)]
    elif how == "leak":
        return subprocess.Popen(["sleep", "600"], start_new_session=True).pid
    return object()


@tool
def letters(count: int) -> str:
    return "x" * count


@tool
def schedule(wait: str, until: int) -> str:
    return f"{wait} {until}"


@tool(soft=40, on_soft="kill")
def deadline(context: Context) -> None:
    context.cancelled.wait()


@tool
def count(to: int) -> str:
    return "\n".join(map(str, range(1, to + 1)))


@tool
def niceness() -> int:
    return os.nice(0)
