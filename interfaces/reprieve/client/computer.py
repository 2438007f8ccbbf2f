"""`exec`, `upload` and `download`, for `AsyncRun` and for the HTTP API's routes."""

import io
import os
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from reprieve.client.backend import RunBackend
from reprieve.client.program_calls import (
    contents_of,
    discard,
    packed,
    received,
    succeeded,
    to_its_end,
    where_output_is_kept,
)
from reprieve_policies.limits.program_calls import DOWNLOAD, EXEC, UPLOAD
from reprieve_policies.quantities import parse_duration
from reprieve_scheduler.dispatch.runs import check_start
from reprieve_scheduler.errors import ReprieveError, UsageError
from reprieve_scheduler.results.executed import Executed
from reprieve_scheduler.results.outcome import Outcome
from reprieve_scheduler.storage.drafts import replacing
from reprieve_scheduler.storage.parcels import Contents, Parcel, read_from
from reprieve_scheduler.storage.store import in_thread

AnyPath = str | os.PathLike[str]
Command = str | Sequence[AnyPath]
Data = bytes | bytearray | memoryview | os.PathLike[str] | BinaryIO


class Ended(NamedTuple):
    """A command whose output has yet to be fetched."""

    outcome: Outcome
    stdout: Parcel
    stderr: Parcel
    masked: bool


async def execute(
    run: RunBackend,
    command: Command,
    cwd: AnyPath | None,
    env: Mapping[str, str] | None,
    input: Data | str | None,
    timeout: float | str | None,
    call_id: str | None = None,
) -> Ended:
    args: dict[str, Any] = {"command": _checked_command(command)}
    if cwd is not None:
        args["cwd"] = _checked_path(cwd, "cwd")
    if env:
        check_start(None, env)
        args["env"] = dict(env)
    try:
        seconds = None if timeout is None else parse_duration(timeout)
    except ValueError as error:
        raise UsageError(f"timeout: {error}") from None
    async with AsyncExitStack() as cleanup:
        if input is not None:
            data = input.encode(errors="surrogateescape") if isinstance(input, str) else input
            args["input"] = vars(await cleanup.enter_async_context(_parcel_of(run, data)))
            if call_id is not None:
                cleanup.pop_all()  # The call outlives its caller, and may not have read it yet.
        outcome, value = await to_its_end(run, EXEC, args, seconds, call_id)
    stdout, stderr = (Parcel(**value.get(name, {"size": 0})) for name in ("stdout", "stderr"))
    return Ended(replace(outcome, value=None), stdout, stderr, bool(value.get("masked")))


async def with_output(run: RunBackend, ended: Ended) -> Executed:
    try:
        stdout, stderr = await received(run, ended.stdout), await received(run, ended.stderr)
    except BaseException as error:
        await discard(run, ended.stderr)
        if isinstance(error, ReprieveError):  # The command has run, so its caller must learn how it ended.
            code, status = ended.outcome.exit_code, ended.outcome.status
            how = f"ended with code {code}" if code is not None else f"ended as {status}"
            error.args = (f"the command {how}, but {error}{where_output_is_kept(ended.outcome)}",)
        raise
    return Executed(ended.outcome.exit_code, stdout, stderr, ended.outcome, ended.masked)


async def upload(run: RunBackend, path: AnyPath, data: Data | AsyncIterator[bytes]) -> None:
    path = _checked_path(path)
    async with _parcel_of(run, data) as parcel:
        await succeeded(run, UPLOAD, {"path": path, "data": vars(parcel)})


async def parcel_from(run: RunBackend, path: AnyPath) -> Parcel:
    return Parcel(**(await succeeded(run, DOWNLOAD, {"path": _checked_path(path)}))["data"])


async def download(run: RunBackend, path: AnyPath, to: AnyPath | BinaryIO | None) -> bytes:
    if to is None:
        return await received(run, await parcel_from(run, path))
    if not isinstance(to, str | os.PathLike) and (isinstance(to, io.TextIOBase) or not hasattr(to, "write")):
        raise UsageError('to must be a path, or a file that was opened with "wb"')
    parcel = await parcel_from(run, path)
    try:
        with ExitStack() as finishing:
            file = finishing.enter_context(replacing(Path(to))) if isinstance(to, str | os.PathLike) else to
            async for chunk in contents_of(run, parcel):
                await in_thread(file.write, chunk)
            await in_thread(finishing.close)
    finally:
        await discard(run, parcel)
    return b""


@asynccontextmanager
async def _parcel_of(run: RunBackend, data: Data | AsyncIterator[bytes]) -> AsyncIterator[Parcel]:
    contents: Contents
    with ExitStack() as cleanup:
        if isinstance(data, bytes | bytearray | memoryview):
            await run.require_fit(len(contents := bytes(data)))
        elif isinstance(data, os.PathLike):
            file = cleanup.enter_context(Path(data).open("rb"))
            await run.require_fit(os.fstat(file.fileno()).st_size)
            contents = read_from(file)
        elif isinstance(data, AsyncIterator):
            contents = data
        elif hasattr(data, "read") and not isinstance(data, io.TextIOBase):
            contents = read_from(data)
        else:
            raise UsageError(
                f'data must be bytes, a Path, or a file opened with "rb", not {type(data).__name__}: '
                "for text use text.encode(), and for a file's name, Path(name)"
            )
        async with packed(run, contents) as parcel:
            yield parcel


def _checked_command(command: Command) -> str | list[str]:
    if isinstance(command, str):
        return command
    if isinstance(command, Sequence) and command and all(isinstance(w, str | os.PathLike) for w in command):
        return [os.fspath(word) for word in command]
    raise UsageError("command must be a text for bash, or a list of texts: a program and its arguments")


def _checked_path(path: AnyPath, argument: str = "path") -> str:
    text = os.fspath(path) if isinstance(path, str | os.PathLike) else None
    if not (isinstance(text, str) and 0 < len(text) <= 4096) or "\0" in text:
        raise UsageError(f"{argument} must be a path of 1 to 4,096 characters, without NUL")
    return text
