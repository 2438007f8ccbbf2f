"""A file that each worker keeps fresh, so that a health check needs no Redis.

A probe that failed during an outage would have the worker killed, and its healthy jobs with it.
A file's time is the moment until which its worker counts as alive. This module must stay quick to import.
"""

import hashlib
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from platformdirs import user_state_path

if TYPE_CHECKING:
    from reprieve_scheduler.settings.model import Settings

_FORGET_AFTER = 86_400


async def show_life(settings: "Settings", worker: str) -> None:
    """Runs until it is cancelled. Where the file cannot be written, the check falls back on Redis."""
    import asyncio

    path = _folder() / f"{_installation(settings)}-{_surroundings()}-{worker}"
    try:
        with suppress(OSError):
            for left_by_a_crash in (each for each in _folder().iterdir() if _overdue(each) >= _FORGET_AFTER):
                left_by_a_crash.unlink()
        while True:
            with suppress(OSError):
                if not path.exists():
                    path.parent.mkdir(parents=True, exist_ok=True)
                    path.touch()
                os.utime(path, (time.time() + settings.lease,) * 2)
            await asyncio.sleep(settings.lease / 4)
    finally:
        with suppress(OSError):
            path.unlink()


def workers_alive_here(settings: "Settings") -> list[str]:
    return _alive(f"{_installation(settings)}-*-*")


def workers_started_here() -> list[str]:
    """The live ones whose settings came from where ours would. This is found without reading any."""
    return _alive(f"*-{_surroundings()}-*")


def _alive(pattern: str) -> list[str]:
    return sorted(path.name.split("-", 2)[2] for path in _folder().glob(pattern) if _overdue(path) < 0)


def _folder() -> Path:
    return user_state_path("reprieve") / "workers"


def _installation(settings: "Settings") -> str:
    address = settings.address()
    return _digest(address, address.db)


def _surroundings() -> str:
    without_login = os.environ.get("REPRIEVE_REDIS_URL", "").rpartition("@")[2]
    return _digest(without_login, Path.cwd())


def _digest(*parts: object) -> str:
    """Each host has its own, since hosts may share a home folder."""
    return hashlib.sha256(os.fsencode(" ".join(map(str, (os.uname().nodename, *parts))))).hexdigest()[:16]


def _overdue(path: Path) -> float:
    with suppress(OSError):
        return time.time() - path.stat().st_mtime
    return _FORGET_AFTER
