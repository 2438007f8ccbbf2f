"""A run as the workspace of a pydantic-ai agent."""

import asyncio
import os
import posixpath
from collections.abc import Callable, Coroutine, Mapping, Sequence
from typing import Any, TypeVar

from pydantic_ai.workspaces import (
    CommandResult,
    FileEntry,
    Workspace,
    WorkspaceCommand,
    WorkspaceError,
    WorkspaceRef,
    WorkspaceTimeoutError,
    WorkspaceUnavailableError,
)

from reprieve.client.async_client import AsyncClient
from reprieve.client.async_run import AsyncRun
from reprieve.client.blocking import Client, Run
from reprieve.client.either_run import as_async_run, on_loop_of
from reprieve_scheduler.errors import NotFound, RunClosed, TooLarge, UsageError
from reprieve_scheduler.results.executed import CallFailed, Executed

T = TypeVar("T")

_PROVIDER = "reprieve"
# Made beside its place and then renamed, so a link there is replaced, and a failure leaves nothing.
_COPY = """
draft=$(mktemp -d "${2%/*}/.copy-XXXXXX") || exit
trap 'rm -rf "$draft"' EXIT
cp -RPp "$1" "$draft/copy" && mv -f "$draft/copy" "$2"
"""


class _Commands:
    """Kept apart, since pydantic-ai derives file operations only for a backend that has none of its own."""

    def __init__(
        self, origin: Run | AsyncRun | Client | AsyncClient, ref: WorkspaceRef | None, options: dict[str, Any]
    ) -> None:
        if ref and ref.provider != _PROVIDER:
            raise UsageError(f"ref names a workspace of {ref.provider!r}, not of {_PROVIDER!r}")
        self.ref, self._origin, self._options = ref, origin, options
        self._opening: asyncio.Task[None] | None = None
        self._working_dir: str | None = None
        if not isinstance(origin, Client | AsyncClient):
            self.ref = WorkspaceRef(provider=_PROVIDER, id=as_async_run(origin).id)
            if ref or options:
                raise UsageError("a run is already open: `ref` and start_run's arguments need a client")

    async def working_dir(self) -> str:
        if self._working_dir is None:
            printed = await self.succeed(["sh", "-c", "pwd -P"])
            self._working_dir = os.fsdecode(printed.removesuffix(b"\n"))
        return self._working_dir

    async def run(
        self,
        command: WorkspaceCommand,
        *,
        shell: bool = False,
        env: Mapping[str, str] | None = None,
        timeout: float | None = None,
    ) -> CommandResult:
        if isinstance(command, str) != shell:
            raise TypeError("a text needs shell=True, and a list of arguments needs shell=False")
        code, ended = await self._exec(command, env, timeout)
        return CommandResult(exit_code=code, **_streams(ended))

    async def succeed(self, command: list[str]) -> bytes:
        code, ended = await self._exec(command)
        if code:
            raise OSError(_streams(ended)["stderr"].strip() or f"{command[0]} failed with exit code {code}")
        return ended.stdout

    async def _exec(
        self, command: WorkspaceCommand, env: Mapping[str, str] | None = None, timeout: float | None = None
    ) -> tuple[int, Executed]:
        async def execute(run: AsyncRun) -> tuple[int, Executed]:
            words = command if isinstance(command, str) else list(command)
            ended = await run.exec(words, env=env, timeout=timeout)
            if ended.exit_code is not None:
                return ended.exit_code, ended
            if timeout and ended.outcome.status == "timed_out" and not await _has_ended(run):
                raise WorkspaceTimeoutError(f"the command was stopped after {timeout:g} s", **_streams(ended))
            raise CallFailed(ended.outcome)

        return await self.using(execute)

    async def using(self, work: Callable[[AsyncRun], Coroutine[Any, Any, T]]) -> T:
        """Does `work` on the run, and raises the errors that pydantic-ai expects."""
        try:
            given = await self._opened()
            run = as_async_run(given)
            try:
                return await on_loop_of(given, work(run))
            except (CallFailed, TooLarge) as error:
                ended = await on_loop_of(given, _has_ended(run))
                raise (WorkspaceUnavailableError if ended else WorkspaceError)(str(error)) from error
        except (RunClosed, NotFound) as error:
            raise WorkspaceUnavailableError(str(error)) from error

    async def _opened(self) -> Run | AsyncRun:
        while isinstance(self._origin, Client | AsyncClient):
            if not self._opening or self._opening.done():
                self._opening = asyncio.create_task(self._open(self._origin))
            # Callers share one run, and one that is cancelled must not lose the run's id.
            await asyncio.shield(self._opening)
        return self._origin

    async def _open(self, client: Client | AsyncClient) -> None:
        def begin() -> Any:
            return client.attach(self.ref.id) if self.ref else client.start_run(**self._options)

        run = await (begin() if isinstance(client, AsyncClient) else asyncio.to_thread(begin))
        self._origin, self.ref = run, WorkspaceRef(provider=_PROVIDER, id=run.id)


class ReprieveWorkspace:
    """Runs an agent's commands and file operations on a run's workers. Pass it as `workspace=`.

    origin: a run, or a client. At its first use, a client attaches to the run that `ref` names, or else
      starts one with `options`, which are those of `start_run`. The run is never closed here.

    Raises UsageError for another provider's `ref`, and for a `ref` or `options` beside a run. Once the run
    has ended, its operations raise WorkspaceUnavailableError.
    """

    def __init__(
        self,
        origin: Run | AsyncRun | Client | AsyncClient,
        *,
        ref: WorkspaceRef | None = None,
        **options: Any,
    ) -> None:
        self._commands = _Commands(origin, ref, options)
        self._derived = Workspace(self._commands)

    @property
    def ref(self) -> WorkspaceRef | None:
        """Its `id` is the run's. None until a run has been started."""
        return self._commands.ref

    async def working_dir(self) -> str:
        """Return the real path of the run's workspace, on its worker."""
        return await self._commands.working_dir()

    async def run(
        self,
        command: WorkspaceCommand,
        *,
        shell: bool = False,
        env: Mapping[str, str] | None = None,
        timeout: float | None = None,
    ) -> CommandResult:
        """Run `command` to its end with `Run.exec`, and return its exit code and output. It is never a job.

        shell: True for a text, and False for a list of arguments. Otherwise this raises TypeError.
        env: variables to add to the run's.
        timeout: stop it after this many seconds, and raise WorkspaceTimeoutError.
        """
        return await self._derived.run(command, shell=shell, env=env, timeout=timeout)

    async def read_bytes(self, path: str) -> bytes:
        """Return the file at `path`, with secrets unmasked. Raises the OSError that `open` would."""
        return await self._commands.using(lambda run: run.download(path))

    async def write_bytes(self, path: str, data: bytes) -> None:
        """Write `data` to `path`, wholly or not at all, and make its parents. Raises OSError."""
        await self._commands.using(lambda run: run.upload(path, data))

    async def stat(self, path: str) -> FileEntry:
        """Return the entry for `path`. Raises FileNotFoundError."""
        return await self._derived.stat(path)

    async def list_dir(self, path: str) -> Sequence[FileEntry]:
        """Return the entries of the folder at `path`. Raises OSError if it is none."""
        return await self._derived.list_dir(path)

    async def make_dir(self, path: str) -> None:
        """Make the folder at `path` and its parents, unless it exists. Raises OSError."""
        await self._derived.make_dir(path)

    async def remove(self, path: str) -> None:
        """Delete the file or the whole folder at `path`. Raises OSError."""
        await self._derived.remove(path)

    async def exists(self, path: str) -> bool:
        """Return whether there is a file or folder at `path`."""
        return await self._derived.exists(path)

    async def realpath(self, path: str) -> str:
        """Return `path` with its links resolved."""
        return await self._derived.realpath(path)

    # Without these two, pydantic-ai would download and upload each file, and lose its mode and its links.
    async def move(self, src: str, dst: str) -> None:
        """Move `src` to `dst`, with its mode and links, and make the parents. Raises OSError."""
        await self.make_dir(posixpath.dirname(dst))
        await self._commands.succeed(["mv", "-f", "--", src, dst])

    async def copy(self, src: str, dst: str) -> None:
        """Copy `src` to `dst`, with its mode and links, and make the parents. Raises OSError."""
        await self.make_dir(posixpath.dirname(dst))
        await self._commands.succeed(["sh", "-c", _COPY, "copy", src, dst])


def _streams(ended: Executed) -> dict[str, str]:
    return {"stdout": ended.stdout.decode(errors="replace"), "stderr": ended.stderr.decode(errors="replace")}


async def _has_ended(run: AsyncRun) -> bool:
    info = await run.backend.info()
    return info.state != "open" or info.remaining.seconds == 0
