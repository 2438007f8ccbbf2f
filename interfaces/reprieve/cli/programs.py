"""Exact commands and files."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePath
from typing import Annotated

import typer

from reprieve.cli.conventions import Exit, RunOption, folder_run
from reprieve.client.blocking import Client, Run
from reprieve_scheduler.errors import StoreError, UsageError
from reprieve_scheduler.results.executed import CallFailed

app = typer.Typer()

# As `timeout` and `docker exec` have them.
_TIMED_OUT, _DID_NOT_END = 124, 125


@contextmanager
def _reaching(run: str | None, failed: int = Exit.OTHER_FINAL) -> Iterator[Run]:
    try:
        with Client() as client:
            yield folder_run(client, run)
    except BrokenPipeError:
        raise
    except (OSError, CallFailed, StoreError) as error:
        has_path = isinstance(error, OSError) and error.filename
        cause = f"{error.filename}: {error.strerror}" if isinstance(error, OSError) and has_path else error
        print(f"reprieve: {cause}", file=sys.stderr)
        raise typer.Exit(failed) from None


@app.command("exec", context_settings={"allow_interspersed_args": False})
def execute(
    command: Annotated[list[str], typer.Argument(help="A program and its arguments, or one text for bash.")],
    cwd: Annotated[str | None, typer.Option(help="Default: the workspace.")] = None,
    env: Annotated[list[str] | None, typer.Option("--env", "-e", help="NAME=VALUE. Repeatable.")] = None,
    stdin: Annotated[bool, typer.Option("--stdin", "-i", help="Give it our standard input.")] = False,
    timeout: Annotated[str | None, typer.Option(help="Stop it after this long, such as 30 or 5m.")] = None,
    run: RunOption = None,
) -> None:
    """Run a command to its end, and give its exact output and exit code."""
    if not all("=" in pair for pair in env or ()):
        raise UsageError("--env takes NAME=VALUE")
    with _reaching(run, _DID_NOT_END) as handle:
        done = handle.exec(
            command[0] if len(command) == 1 else command,
            cwd=cwd,
            env=dict(pair.split("=", 1) for pair in env or ()),
            input=sys.stdin.buffer if stdin else None,
            timeout=timeout,
        )
    for stream, data in ((sys.stdout, done.stdout), (sys.stderr, done.stderr)):
        stream.buffer.write(data)
        stream.flush()
    if done.exit_code is None:
        print(f"reprieve: {CallFailed(done.outcome)}", file=sys.stderr)
        raise typer.Exit(_TIMED_OUT if done.outcome.status == "timed_out" else _DID_NOT_END)
    raise typer.Exit(done.exit_code)


@app.command()
def upload(
    file: Annotated[str, typer.Argument(help="A file here, or - for standard input.")],
    path: Annotated[str | None, typer.Argument(help="In the run. Default: the file's name.")] = None,
    run: RunOption = None,
) -> None:
    """Copy a file into a run."""
    if not path or path.endswith("/") or path == ".":
        if file == "-":
            raise UsageError("standard input has no name: give the path of the file to write")
        path = str(PurePath(path or "", PurePath(file).name))
    with _reaching(run) as handle:
        handle.upload(path, sys.stdin.buffer if file == "-" else Path(file))


@app.command()
def download(
    path: Annotated[str, typer.Argument(help="In the run.")],
    file: Annotated[str, typer.Argument(help="A file or folder here, or - for standard output.")] = ".",
    run: RunOption = None,
) -> None:
    """Copy a file out of a run."""
    to = Path(file, PurePath(path).name) if file.endswith("/") or Path(file).is_dir() else Path(file)
    with _reaching(run) as handle:
        handle.download(path, sys.stdout.buffer if file == "-" else to)
