"""Reads or writes one file. It is a fork of the guardian, confined as the run's commands are."""

import errno
import json
import os
import shutil
import signal
import sys
from pathlib import Path
from typing import Any

from reprieve_scheduler.storage.drafts import os_error, replacing, require_regular
from reprieve_workers.processes.confinement import confine_thread

RULESET_FD = 97
TOO_LARGE = 3
"""An exit code. After any other but 0, standard error has the number and text of an OSError."""
_CHUNK = 2**20


def main(request: str) -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # So that a draft is removed.
    try:
        code = _move(json.loads(request))
    except OSError as error:
        os.write(2, json.dumps([error.errno, error.strerror]).encode())
        code = 1
    os._exit(code)


def _move(request: dict[str, Any]) -> int:
    if request["has_ruleset"]:
        confine_thread(RULESET_FD)
    given = request["path"]
    path = Path(os.path.realpath(Path(given).expanduser() if given.startswith("~/") else given))
    if (
        Path(os.path.realpath(path)) != path
    ):  # At a loop of links it gives up, and leaves the rest unresolved.
        raise os_error(errno.ELOOP)
    if request["within"] and not path.is_relative_to(request["within"]):
        raise OSError(errno.EACCES, "It leads outside the workspace, which takes the shell tool")
    # In /proc are the worker's variables.
    if str(path) in request["settings"] or path.is_relative_to("/proc"):
        raise OSError(errno.EACCES, "A transfer cannot reach the worker's settings or /proc")
    if "size" not in request:
        return _read(path, request["max_size"])
    if given.endswith("/"):
        raise os_error(errno.EISDIR)
    with replacing(path) as file, os.fdopen(0, "rb", closefd=False) as source:
        shutil.copyfileobj(source, file, _CHUNK)
        if file.tell() != request["size"]:
            raise OSError(errno.EIO, "The data did not all arrive")
    return 0


def _read(path: Path, most: int) -> int:
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)  # A FIFO would wait for a writer.
    require_regular(status := os.fstat(descriptor))
    if status.st_size > most:
        return TOO_LARGE
    with os.fdopen(descriptor, "rb") as file, os.fdopen(1, "wb", closefd=False) as sink:
        shutil.copyfileobj(file, sink, _CHUNK)
    return 0
