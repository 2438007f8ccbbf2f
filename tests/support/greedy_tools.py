import time

from reprieve import tool


@tool
def keep(megabytes: int, seconds: float) -> int:
    held = b"x" * (megabytes << 20)
    time.sleep(seconds)
    return len(held)
