"""Runs the programs that tools are built on."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import IO, NamedTuple

from reprieve_workers.tools.authoring.context import ToolError
from reprieve_workers.tools.common.secrecy import masker

COMPLAINT_BYTES = 2000


class Launcher(NamedTuple):
    """How a built-in tool starts a program. The sandbox sets its own."""

    start: Callable[..., subprocess.Popen[bytes]] = subprocess.Popen
    environment: Mapping[str, str] = os.environ
    temporary: str | None = None
    is_sandboxed: bool = False


launcher = ContextVar("launcher", default=Launcher())  # noqa: B039 (it is immutable)


def needs(program: str, package: str) -> Callable[[], str | None]:
    """A `missing=` check for a tool that runs `program`."""
    fix = f"{program} is not on the worker's PATH: run `apt install {package}` or `brew install {package}`"
    return lambda: None if shutil.which(program) else fix


@dataclass
class Reading:
    """A program's output. Its exit code and `complaint`, its standard error, are set once it has ended."""

    stdout: IO[bytes]
    abandon: Callable[[], None]  # Kills the program, when the rest of its output is not wanted.
    exit_code: int = 0
    complaint: str = ""


@contextmanager
def read_from(
    command: Sequence[str],
    directory: Path,
    complaint_bytes: int = COMPLAINT_BYTES,
    env: Mapping[str, str] | None = None,
) -> Iterator[Reading]:
    """Run a program that changes nothing, and wait for it on leaving."""
    if any("\0" in argument for argument in command):
        raise ToolError(f"{command[0]} cannot be given text that contains a NUL character")
    # Errors go to a file. A pipe could fill up and block the program while we are reading its output.
    with tempfile.TemporaryFile(dir=launcher.get().temporary) as stderr:
        with launcher.get().start(
            command, cwd=directory, env=env, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=stderr
        ) as process:
            assert process.stdout
            reading = Reading(process.stdout, process.kill)
            try:
                yield reading
            except BaseException:
                process.kill()
                raise
        reading.exit_code = process.returncode
        stderr.seek(0)
        reading.complaint = stderr.read(complaint_bytes).decode(errors="replace").strip()
        if stderr.read(1):
            reading.complaint = masker().clipped(reading.complaint)
