"""One tool for each usual way to write a Python function."""

from __future__ import annotations

import functools
import multiprocessing
import os
import sys
import time
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, NotRequired, Optional, Unpack

from celery import Celery
from pydantic import Field
from typing_extensions import TypedDict

from reprieve import tool

if TYPE_CHECKING:
    from decimal import Decimal

    from reprieve import Context

app = Celery(set_as_current=False)


@dataclass
class Box:
    width: int


class Options(TypedDict):
    depth: int
    colour: NotRequired[str]


def doubled(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return 2 * function(*args, **kwargs)

    return wrapper


@tool
def typed(n: Annotated[int, Field(gt=0)], box: Box, options: Options) -> Decimal:
    return n + box.width + options["depth"]


@tool
def contexts(a: Context | None = None, b: Optional[Context] = None, *, c: Annotated[Context, "ours"]):  # noqa: UP045
    return a is b is c and c.workspace.is_dir()


@tool
def kinds(a: int, /, b: int = 2, *rest: int, c: int = 3, **more: Box):
    return [a, b, rest, c, {name: box.width for name, box in more.items()}]


@tool
def unpacked(**options: Unpack[Options]):
    return options


@tool
@doubled
def decorated_below(n: int):
    return n


@doubled
@tool
def decorated_above(n: int):
    return n


@tool
def generated(context: Context, n: int):
    yield from range(n)


@tool
async def generated_later(n: int):
    yield n


def signed(box: Box, secret: str):
    """Sign a box."""
    return f"{box.width}{secret}"


class Scale:
    def __call__(self, box: Box):
        """Weigh a box."""
        return box.width

    def method(self, box: Box):
        return -box.width


@app.task(bind=True)
def task(self, n: int):
    """Add one."""
    return n + 1


@tool
@app.task
def decorated_task(n: int):
    return n + 2


tool(functools.partial(signed, secret="!"))
tool(Scale())
tool(Scale().method)
tool(task)


def _stay_busy(flag):
    flag.touch()
    time.sleep(600)


@tool
def pooled(context: Context):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        pool.apply_async(_stay_busy, [context.workspace / "busy"])
        while not (context.workspace / "busy").exists():
            time.sleep(0.01)
    return "left"


@tool
def forked():
    if not (child := os.fork()):
        sys.exit(3)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


@tool
def nested(depth: int, digits: int = 1):
    return functools.reduce(lambda inner, _: [inner], range(depth), 10 ** (digits - 1))
