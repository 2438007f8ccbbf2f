"""A private stack that outlives the program that started it, so that the next one finds its runs and jobs.

It stops once no program uses it and no call is unfinished, and its Redis keeps the runs on disk.
"""

import asyncio
import fcntl
import hashlib
import logging
import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from pydantic import BaseModel

from reprieve.stack.private import private_stack
from reprieve_scheduler.dispatch.listing import unfinished_ids
from reprieve_scheduler.errors import ReprieveError, SettingsError, Unreachable
from reprieve_scheduler.ledger.store import Ledger
from reprieve_scheduler.settings.model import Settings

log = logging.getLogger("reprieve.stack")

# Lock files. Programs share the first, and the stack takes it for itself before it stops.
_USERS, _RUNNING, _STARTING = "users", "running", "starting"
_LOOK_EVERY = 0.2


class _Started(BaseModel):
    redis_url: str = ""
    settings: str = ""
    """Their digest."""
    error: str | None = None


@contextmanager
def lasting_stack(folder: Path, learning: Path) -> Iterator[dict[str, Any]]:
    """Yields the settings for a client of the stack that is kept in `folder`."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with (folder / _USERS).open("w") as users, (folder / _STARTING).open("w") as starting:
        fcntl.flock(users, fcntl.LOCK_SH)
        fcntl.flock(starting, fcntl.LOCK_EX)
        started = _join_or_start(folder, learning)
        fcntl.flock(starting, fcntl.LOCK_UN)
        if started.settings != _digest():
            log.warning(
                "the settings have changed, but this conversation's workers are still in use and keep the "
                "old ones: restart when its jobs have ended"
            )
        yield {"redis_url": started.redis_url, "redis_password": None}


def _join_or_start(folder: Path, learning: Path) -> _Started:
    with (folder / _RUNNING).open("a+") as running, (folder / "log").open("a+") as logged:
        if _take(running):
            running.truncate(0)
            logged.truncate(0)
            command = [sys.executable, "-P", "-m", __name__, str(folder), str(learning)]
            # It gets the lock as its standard input, and closes its output when it has started or failed.
            subprocess.run(
                command, stdin=running, stdout=subprocess.PIPE, stderr=logged, start_new_session=True
            )
            sys.stderr.write((folder / "log").read_text(errors="replace"))
    if not (record := (folder / _RUNNING).read_text()):
        raise SettingsError(f"the stack did not start: see {folder / 'log'}")
    if (started := _Started.model_validate_json(record)).error:
        raise SettingsError(started.error)
    return started


def _take(lock: IO[str]) -> bool:
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _digest() -> str:
    return hashlib.sha256(Settings().for_child()).hexdigest()


def _keep(folder: Path, learning: Path) -> None:
    if os.fork():  # Some MCP clients end every descendant of their server.
        os._exit(0)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    running, ready = os.fdopen(os.dup(0), "a"), os.fdopen(os.dup(1), "w")
    for inherited in (0, 1):  # Neither may pass to the stack's processes.
        os.dup2(os.open(os.devnull, os.O_RDWR), inherited)
    with (folder / _USERS).open("w") as users, running:
        try:
            with private_stack(learning, folder) as connection:
                settings = Settings(**connection)
                started = _Started(redis_url=connection["redis_url"], settings=_digest())
                print(started.model_dump_json(), file=running, flush=True)
                ready.close()
                _remove_expired(folder.parent, settings.abandon_after + settings.retention)
                asyncio.run(_until_unused(Ledger(settings), users))
        except ReprieveError as error:
            print(_Started(error=str(error)).model_dump_json(), file=running)


async def _until_unused(ledger: Ledger, users: IO[str]) -> None:
    while True:
        await asyncio.sleep(_LOOK_EVERY)
        with suppress(Unreachable):  # Redis is being restarted.
            if _take(users) and not await unfinished_ids(ledger):
                return await ledger.link.close()
        fcntl.flock(users, fcntl.LOCK_UN)


def _remove_expired(stacks: Path, kept_for: float) -> None:
    """Redis cannot drop what has expired while it is stopped."""
    for folder in stacks.iterdir():
        with suppress(OSError), (folder / _RUNNING).open() as running:
            last_used = max(file.stat().st_mtime for file in folder.rglob("*"))
            if time.time() - last_used > kept_for and _take(running):
                shutil.rmtree(folder)


if __name__ == "__main__":
    _keep(*map(Path, sys.argv[1:]))
