"""`exec`: one command, apart from the shell's state, with its streams kept apart and exact."""

import asyncio
import errno
import os
import shutil
import stat
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

from reprieve_policies.limits.program_calls import EXEC
from reprieve_scheduler.dispatch.toolspec import ToolSpec
from reprieve_scheduler.errors import ReprieveError, StoreError
from reprieve_scheduler.settings.model import Settings
from reprieve_scheduler.storage.parcels import Parcel, Parcels
from reprieve_scheduler.storage.store import Store
from reprieve_workers.executors.environment import UNATTENDED
from reprieve_workers.executors.programs.capture import Capture
from reprieve_workers.executors.programs.failures import failure
from reprieve_workers.executors.programs.flow import open_pipe, parcels_of, pour
from reprieve_workers.executors.sandbox.sandbox import Enclosure, Sandbox
from reprieve_workers.executors.shell.following import follow
from reprieve_workers.executors.shell.wrapper import REQUEST_FD, file_holding
from reprieve_workers.processes.guardian import Guardian, Tree
from reprieve_workers.processes.pipes import OutputPipe
from reprieve_workers.runtime.execution import Execution, Executor, Result
from reprieve_workers.tools.authoring.context import Refusal
from reprieve_workers.tools.authoring.function_tool import validated

# Bash finds the program and gives a shell's codes. With -p it runs nothing that a variable names.
_AS_ARGV = ("-p", "-c", 'exec -- "$@"', "bash")
# A text comes in a file, since Linux allows one argument only 128 KB.
_AS_TEXT = (
    "-c",
    f"IFS= read -r -d '' __command <&{REQUEST_FD} || exit 126; exec {REQUEST_FD}<&-; eval \"$__command\"",
    "bash",
)


class _Arguments(BaseModel):
    model_config = ConfigDict(extra="forbid")

    command: str | Annotated[list[str], Field(min_length=1)]
    cwd: str = "."
    env: dict[str, str] = {}
    input: Parcel | None = None


class CommandExecutor(Executor):
    def __init__(
        self, guardian: Guardian, environment: dict[str, str], settings: Settings, sandbox: Sandbox | None
    ) -> None:
        self._guardian, self._environment, self._sandbox = guardian, environment, sandbox
        self._settings, self._store, self._folder = settings, Store(settings), settings.logs_folder()
        self._bash = shutil.which("bash")

    async def start(self, serves: Callable[[ToolSpec], bool]) -> list[ToolSpec]:
        lack = None if self._bash else "bash is not on the worker's PATH: install it"
        return [ToolSpec(name=EXEC, key_argument="command", key_kind="command", unavailable=lack)]

    async def execute(self, execution: Execution) -> Result:
        arguments = validated(_Arguments, EXEC, execution.args)
        parcels = parcels_of(execution, self._settings, self._store)
        try:
            _check(arguments)
            enclosure = await self._sandbox.enclose(execution, self._environment) if self._sandbox else None
            with ExitStack() as cleanup:
                return await self._run(execution, arguments, enclosure, parcels, cleanup)
        except (OSError, StoreError) as error:
            return failure(error)
        finally:
            if arguments.input and arguments.input.stored:
                await parcels.discard(arguments.input.stored)

    async def _run(
        self,
        execution: Execution,
        arguments: _Arguments,
        enclosure: Enclosure | None,
        parcels: Parcels,
        cleanup: ExitStack,
    ) -> Result:
        cwd = _directory(execution.workspace, arguments.cwd, enclosure)
        if arguments.input and arguments.input.stored:
            await anext(parcels.unpack(arguments.input), None)  # If the store lacks it, nothing has run.
        faults: list[OSError | ReprieveError] = []

        def fail(error: OSError | ReprieveError) -> None:
            if not faults:
                faults.append(error)
                tree.begin_stop(0)

        async def feed(input: Parcel) -> None:
            try:
                await pour(parcels.unpack(input), inlet, execution)
            except StoreError as error:
                fail(error)

        execution.begin()
        with ExitStack() as theirs:
            fds = {}
            if arguments.input:
                outlet, inlet = open_pipe()
                fds[0] = theirs.enter_context(outlet).fileno()
                cleanup.enter_context(inlet)
            if isinstance(arguments.command, str):
                fds[REQUEST_FD] = theirs.enter_context(
                    file_holding(arguments.command.encode() + b"\0")
                ).fileno()
            pipes = OutputPipe(), OutputPipe()
            fds |= {1: pipes[0].inlet, 2: pipes[1].inlet}
            tree = self._spawn(execution, arguments, enclosure, cwd, fds)
        captures = [Capture(execution.output, self._store, self._folder, fail) for _ in pipes]
        for pipe, capture in zip(pipes, captures, strict=True):
            cleanup.callback(capture.close)
            pipe.sink = capture.feed
            pipe.start()
        feeding = asyncio.ensure_future(feed(arguments.input)) if arguments.input else None
        result = None
        try:
            result = await follow(tree, pipes, execution)
        finally:
            if feeding:
                feeding.cancel()
            for capture in captures:
                capture.end(was_cut=not result)
            # The command has ended, so its output is worth sending even if the call is being stopped.
            sending = asyncio.ensure_future(_sent(captures, parcels, faults, feeding))
            with suppress(asyncio.CancelledError):
                await asyncio.shield(sending)
            execution.value_if_stopped = value = await sending
        if faults:
            return replace(failure(faults[0]), leftover=result.leftover)
        if "raises" in value:
            value["cause"] = f"the command ended with code {result.exit_code}, but {value['cause']}"
            return replace(result, status="failed", value=value, error=value["cause"])
        return replace(result, value=value)

    def _spawn(
        self,
        execution: Execution,
        arguments: _Arguments,
        enclosure: Enclosure | None,
        cwd: str,
        fds: dict[int, int],
    ) -> Tree:
        words = _AS_TEXT if isinstance(arguments.command, str) else (*_AS_ARGV, *arguments.command)
        base = enclosure.environment if enclosure else self._environment
        return self._guardian.spawn(
            [self._bash or "bash", "--noprofile", "--norc", *words],
            env=base | execution.variables() | UNATTENDED | {"PWD": cwd} | arguments.env,
            cwd=cwd,
            fds=fds,
            memory=execution.memory,
            low=execution.low_priority,
            confinement=enclosure.confinement if enclosure else None,
        )


async def _sent(
    captures: list[Capture],
    parcels: Parcels,
    faults: list[OSError | ReprieveError],
    feeding: "asyncio.Future[None] | None",
) -> dict[str, Any]:
    if feeding:
        await asyncio.wait([feeding])  # Its pipe is about to be closed.
    try:
        packed = [await parcels.pack(b"" if faults else capture.contents()) for capture in captures]
    except StoreError as error:
        return dict(failure(error).value)
    return {"stdout": vars(packed[0]), "stderr": vars(packed[1]), "masked": any(c.masked for c in captures)}


def _check(arguments: _Arguments) -> None:
    words = [arguments.command] if isinstance(arguments.command, str) else arguments.command
    if any("\0" in text for text in (*words, arguments.cwd, *arguments.env, *arguments.env.values())):
        raise Refusal("the command, cwd or env contains a NUL character: pass such data as input")
    if any(not name or "=" in name for name in arguments.env):
        raise Refusal("a name in env is empty, or contains =")


def _directory(workspace: Path, given: str, enclosure: Enclosure | None) -> str:
    cwd = workspace / given
    inside = enclosure and enclosure.namespaces
    found = inside.stat(cwd) if inside else cwd.stat() if cwd.exists() else None
    if not (found and stat.S_ISDIR(found.st_mode)):
        number = errno.ENOTDIR if found else errno.ENOENT
        raise OSError(number, os.strerror(number), str(cwd))
    return str(cwd)
