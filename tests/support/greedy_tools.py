import time

from reprieve import tool

CACHE = []


@tool
def keep(megabytes: int, seconds: float) -> int:
    held = b"x" * (megabytes << 20)
    time.sleep(seconds)
    return len(held)


@tool
def cache(megabytes: int) -> None:
    CACHE[:] = [b"x" * (megabytes << 20)]
