"""A run as the sandbox of a deepagents agent."""

import functools
import inspect
import re
import shlex
from collections.abc import Callable, Coroutine
from contextvars import ContextVar
from dataclasses import replace
from typing import Any, Concatenate, ParamSpec, TypeVar

from reprieve.adapters._extras import needing_extra
from reprieve.adapters._job_commands import is_job_command, run_job_command
from reprieve.client.async_run import AsyncRun
from reprieve.client.blocking import Run
from reprieve.client.either_run import as_async_run, blocking, on_loop_of
from reprieve.toolcalls.reports import report
from reprieve_scheduler.errors import StoreError, TooLarge
from reprieve_scheduler.results import output_text, phrasing
from reprieve_scheduler.results.executed import CallFailed
from reprieve_scheduler.results.job_state import RESULT_FOLLOWS
from reprieve_scheduler.results.outcome import Outcome

with needing_extra("deepagents"):
    from deepagents.backends import protocol
    from deepagents.backends.protocol import (
        DeleteResult,
        ExecuteOffloadResult,
        ExecuteResponse,
        FileDownloadResponse,
        FileUploadResponse,
    )
    from deepagents.backends.sandbox import BaseSandbox

__all__ = ["ReprieveSandbox"]

_P = ParamSpec("_P")
_T = TypeVar("_T")
_Awaited = Callable[Concatenate[Any, _P], Coroutine[Any, Any, _T]]

_FILE_TOOL_SECONDS = 120
# Whoever waits this long expects slow work, which the default hard limit must not cut short.
_LONG_WAIT, _LONGEST_WAIT = 600, 86_400
_LONGEST_WHOLE_OUTPUT = 2**23
_AS_COMMANDS = (
    "job_wait, job_output and job_cancel are commands: execute one alone, with name=value arguments."
)
# deepagents takes a sandbox for one agent's machine, and saves history and long results at its root.
_SAVED_AT_ROOT = re.compile(r"/(conversation_history|large_tool_results|blobs)(/|$)")
_SAVED_IN = ".deepagents"
_CALL_ERRORS = (OSError, CallFailed, StoreError, TooLarge)
_ERROR_CODES: dict[type, str] = {
    FileNotFoundError: protocol.FILE_NOT_FOUND,
    PermissionError: protocol.PERMISSION_DENIED,
    IsADirectoryError: protocol.IS_DIRECTORY,
    NotADirectoryError: protocol.INVALID_PATH,
}

# deepagents' file tools run scripts through `execute`, and parse what those print.
_in_file_tool = ContextVar("in_file_tool", default=False)


class _ScriptFailed(Exception):
    """deepagents would take its lack of output for an empty folder, or for no matches."""


def _with_the_run(run: Run | AsyncRun, path: str) -> str:
    is_saved = path and _SAVED_AT_ROOT.match(path) and not path.startswith(f"{run.workspace}")
    return f"{run.workspace}/{_SAVED_IN}{path}" if is_saved else path


def _file_tool(method: _Awaited[_P, _T], result: Callable[..., _T]) -> _Awaited[_P, _T]:
    @functools.wraps(method)
    async def with_exact_scripts(self: Any, /, *args: _P.args, **kwargs: _P.kwargs) -> _T:
        given = inspect.signature(method).bind(self, *args, **kwargs)
        for name in given.arguments.keys() & {"path", "file_path"}:
            given.arguments[name] = _with_the_run(self.run, given.arguments[name])
        before = _in_file_tool.set(True)
        try:
            return await method(*given.args, **given.kwargs)
        except _ScriptFailed as error:
            return result(error=str(error))
        finally:
            _in_file_tool.reset(before)

    return with_exact_scripts


def _blocking(method: _Awaited[_P, _T]) -> Callable[Concatenate[Any, _P], _T]:
    @functools.wraps(method)
    def wait(self: Any, /, *args: _P.args, **kwargs: _P.kwargs) -> _T:
        return blocking(self.run, method(self, *args, **kwargs))

    return wait


class ReprieveSandbox(BaseSandbox):
    """Runs an agent's commands and file tools on a run's workers. Pass it as `backend=`.

    The file tools need python3 on the worker, and have 2 minutes each. For a budget, and for results that
    come unasked, add `ReprieveMiddleware(run, tools=[])`.

    run: a Run, or an AsyncRun if only the awaited methods are used. It is never closed here.

    Methods raise RunClosed and Unreachable, as the run's do.
    """

    def __init__(self, run: Run | AsyncRun) -> None:
        self.run, self._run = run, as_async_run(run)

    @property
    def id(self) -> str:
        """The run's id."""
        return self.run.id

    async def aexecute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        """Run `command` in the run's shell, and return its output and exit code.

        timeout: only how long to wait. It then goes on as a job, with `exit_code` None, and the command
          `job_wait id=ID` gives its result. 0, or 10 minutes or more, also lifts the hard limit.
        """
        if _in_file_tool.get():
            return await on_loop_of(self.run, _script(self._run, command))
        return await on_loop_of(self.run, _command(self._run, command, timeout, whole=True))

    async def aexecute_with_offload(
        self, /, command: str, capture_path: str, *, timeout: int | None = None, **_sizes: Any
    ) -> ExecuteOffloadResult:
        """A model's command. A long output stays with its call, and the text says how to read it."""
        response = await on_loop_of(self.run, _command(self._run, command, timeout, whole=False))
        return ExecuteOffloadResult(offloaded=False, response=response)

    async def aupload_files(self, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]:
        """Write `files`, each an absolute path and its bytes. Return a response for each, with any error."""
        return [FileUploadResponse(path, (await self._transfer(path, data))[1]) for path, data in files]

    async def adownload_files(self, paths: list[str]) -> list[FileDownloadResponse]:
        """Read the files at these absolute `paths`. Return a response for each, with its bytes or error."""
        return [FileDownloadResponse(path, *await self._transfer(path, None)) for path in paths]

    async def _transfer(self, path: str, data: bytes | None) -> tuple[bytes | None, str | None]:
        """Downloads, unless given `data`. Returns the file's content and the error."""
        if not path.startswith("/"):
            return None, protocol.INVALID_PATH
        path = _with_the_run(self.run, path)
        work = self._run.download(path) if data is None else _upload(self._run, path, data)
        try:
            return await on_loop_of(self.run, work), None
        except _CALL_ERRORS as error:
            return None, _ERROR_CODES.get(type(error), str(error))

    # BaseSandbox has only a blocking one, which an AsyncRun cannot serve.
    async def _delete(self, file_path: str) -> DeleteResult:
        """Delete the file or folder at `file_path`. Return that path, or the error."""
        path = shlex.quote(file_path)
        deleted = await self.aexecute(f"ls -d -- {path} >/dev/null && rm -rf -- {path}")
        if deleted.exit_code:
            return DeleteResult(error=f"Error deleting '{file_path}': {deleted.output.strip()}")
        return DeleteResult(path=file_path)

    async def _aedit_via_upload(self, *edit: Any, **named: Any) -> protocol.EditResult:
        """A long edit would go by way of /tmp, which a sandbox may deny. `exec` takes a long script."""
        return await self._aedit_inline(*edit, **named)

    als = _file_tool(BaseSandbox.als, protocol.LsResult)
    aread = _file_tool(BaseSandbox.aread, protocol.ReadResult)
    awrite = _file_tool(BaseSandbox.awrite, protocol.WriteResult)
    aedit = _file_tool(BaseSandbox.aedit, protocol.EditResult)
    agrep = _file_tool(BaseSandbox.agrep, protocol.GrepResult)
    aglob = _file_tool(BaseSandbox.aglob, protocol.GlobResult)
    adelete = _file_tool(_delete, DeleteResult)

    execute, execute_with_offload = _blocking(aexecute), _blocking(aexecute_with_offload)
    upload_files, download_files = _blocking(aupload_files), _blocking(adownload_files)
    ls, read, write, edit = _blocking(als), _blocking(aread), _blocking(awrite), _blocking(aedit)
    grep, glob, delete = _blocking(agrep), _blocking(aglob), _blocking(adelete)


async def _upload(run: AsyncRun, path: str, data: bytes) -> None:
    if path.startswith(f"{run.workspace}/{_SAVED_IN}/"):
        await run.upload(f"{_SAVED_IN}/.gitignore", b"*\n")
    await run.upload(path, data)


async def _script(run: AsyncRun, script: str) -> ExecuteResponse:
    try:
        # Without PYTHONSAFEPATH, a json.py in the workspace would stand in for the scripts' own import.
        ended = await run.exec(script, env={"PYTHONSAFEPATH": "1"}, timeout=_FILE_TOOL_SECONDS)
    except _CALL_ERRORS as error:
        raise _ScriptFailed(error) from error
    if ended.exit_code is None:
        raise _ScriptFailed(CallFailed(ended.outcome))
    if ended.exit_code == 127:
        raise _ScriptFailed("this tool needs python3 on the worker's PATH. Use execute instead")
    return ExecuteResponse((ended.stdout + ended.stderr).decode(errors="replace"), ended.exit_code)


async def _command(run: AsyncRun, command: str, timeout: int | None, *, whole: bool) -> ExecuteResponse:
    wait = _LONGEST_WAIT if timeout == 0 else timeout  # To deepagents, 0 is no limit.
    if is_job_command(command):
        return _told((await run_job_command(run, command, wait)).text)
    limits = {"soft": wait, "hard": "run" if wait and wait >= _LONG_WAIT else None}
    call = await run.backend.call("shell", {"command": command}, None, limits, by_model=True)
    if not call.done:
        how = f"[For its result, execute `job_wait id={call.id}` before you answer. {_AS_COMMANDS}]"
        return _told(f"{await report(run, call)}\n{how}")
    if call.exit_code is None or call.status not in ("succeeded", "failed"):
        return _told(str(call))
    return await _response(run, call, whole)


def _told(text: str) -> ExecuteResponse:
    """Without what is untrue here: no result comes unasked, and `execute` has no `background`."""
    text = text.replace(RESULT_FOLLOWS, "Do not repeat it.")
    return ExecuteResponse(text.replace("or use background=true.]", "or use timeout=0.]"))


async def _response(run: AsyncRun, call: Outcome, whole: bool) -> ExecuteResponse:
    # deepagents states the exit code itself.
    is_plain = call.error == f"exit code {call.exit_code}"
    notice = phrasing.notice(replace(call, status="succeeded") if is_plain else call)
    output = await _whole_output(run, call) if whole and call.omitted else None
    is_cut = bool(call.omitted) and output is None
    if output is None:
        output = f"{output_text.body(call)}\n[{_AS_COMMANDS}]" if is_cut else call.output
    return ExecuteResponse("\n".join(filter(None, [notice, output])), call.exit_code, is_cut)


async def _whole_output(run: AsyncRun, call: Outcome) -> str | None:
    """None if it is too long, or some of it is gone."""
    if call.omitted > _LONGEST_WHOLE_OUTPUT:
        return None
    pages = [await run.output(call.id)]
    while not pages[-1].done and not pages[-1].omitted:
        pages.append(await run.output(call.id, pages[-1].cursor))
    return None if pages[-1].omitted else "".join(page.text for page in pages)
