"""Tools that stand for calls to a paid API."""

import os
import time
from pathlib import Path

from reprieve import tool


@tool(idempotent=True)
def pay_hold(name: str) -> None:
    """Runs until a file of this name exists."""
    with Path("started").open("a") as log:
        print(name, file=log)
    while not Path(name).exists():
        time.sleep(0.01)


@tool
def ask() -> float:
    return time.time()


@tool
def pay_leak(how: str) -> object:
    key = os.environ["PAID_KEY"]
    if how == "pieces":
        print(f"key {key[:9]}", end="", flush=True)
        while not Path("go").exists():
            time.sleep(0.01)
        print(key[9:])
    elif how == "raise":
        raise ValueError(f"bad key {key!r}")
    elif how == "raise at length":
        raise ValueError("x" * 1975 + key)
    return {key: [{"url": f"/pay?key={key}"}], "length": len(key)}


@tool
def variable(name: str) -> str | None:
    return os.environ.get(name)
