"""A file that each worker keeps fresh, so that a health check needs no Redis.

A probe that failed during an outage would have the worker killed, and its healthy jobs with it.
"""

import asyncio
import hashlib
import socket
import time
from contextlib import suppress
from pathlib import Path

from platformdirs import user_state_path

from reprieve_scheduler.settings.model import Settings

_FORGET_AFTER = 86_400


def _folder() -> Path:
    return user_state_path("reprieve") / "workers"


def _prefix(settings: Settings) -> str:
    """Each installation and each host has its own, since they may share a home folder."""
    address = settings.address()
    return hashlib.sha256(f"{address}/{address.db} {socket.gethostname()}".encode()).hexdigest()[:16] + "-"


def _age(path: Path) -> float:
    with suppress(OSError):
        return time.time() - path.stat().st_mtime
    return _FORGET_AFTER


async def show_life(settings: Settings, worker: str) -> None:
    """Runs until it is cancelled. Where the file cannot be written, the check falls back on Redis."""
    path = _folder() / (_prefix(settings) + worker)
    try:
        with suppress(OSError):
            for left_by_a_crash in (each for each in _folder().iterdir() if _age(each) >= _FORGET_AFTER):
                left_by_a_crash.unlink()
        while True:
            with suppress(OSError):
                path.parent.mkdir(parents=True, exist_ok=True)
                path.touch()
            await asyncio.sleep(settings.lease / 4)
    finally:
        with suppress(OSError):
            path.unlink()


def workers_alive_here(settings: Settings) -> list[str]:
    prefix = _prefix(settings)
    fresh = (path for path in _folder().glob(f"{prefix}*") if _age(path) < settings.lease)
    return sorted(path.name.removeprefix(prefix) for path in fresh)
