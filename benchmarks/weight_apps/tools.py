"""The tools that both versions serve."""

import time

from reprieve import tool


@tool
def noop() -> None:
    """Do nothing."""


@tool
def nap(seconds: float) -> None:
    """Sleep."""
    print("asleep", flush=True)
    time.sleep(seconds)
