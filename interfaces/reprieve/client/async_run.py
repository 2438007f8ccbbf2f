"""A handle on a run: its calls, jobs, steps and ending."""

import math
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any, BinaryIO, Literal, Self

from reprieve.client import computer, owned
from reprieve.client.backend import RunBackend
from reprieve.client.computer import AnyPath, Command, Data
from reprieve.client.program_calls import received
from reprieve_policies.limits.budget import Budget, Remaining
from reprieve_policies.quantities import parse_duration
from reprieve_scheduler import ids
from reprieve_scheduler.dispatch.toolspec import ToolInfo
from reprieve_scheduler.dispatch.until import Until
from reprieve_scheduler.dispatch.whole_output import LAST_CURSOR, check_selection
from reprieve_scheduler.errors import ReprieveError, UsageError
from reprieve_scheduler.results.executed import Executed
from reprieve_scheduler.results.landing import Landing
from reprieve_scheduler.results.outcome import Outcome, Output


class AsyncStep:
    """One model call and the tool calls it asks for. `index` is 1 for a run's first."""

    def __init__(self, run: RunBackend, index: int) -> None:
        self._run, self.index = run, index

    async def remaining(self) -> Remaining:
        """The run's remainder, with `seconds` cut to this step's deadline."""
        return await self._run.remaining(self.index)


class AsyncRun:
    """One agent's task, from `start_run` or `attach`. `resumed` is the landing that it was started from.

    What a tool or a clock did is an outcome. A method raises NotFound for an `id` that is not of this run's
    calls, UsageError for a bad argument, and Unreachable while Redis or the server is away.
    A duration is seconds, or text such as "5m".
    """

    def __init__(self, backend: RunBackend, owner: bool = False) -> None:
        self.backend, self._owner = backend, owner
        self.id, self.workspace, self.agent = backend.id, backend.workspace, backend.agent
        self.name, self.tenant, self.resumed = backend.name, backend.tenant, backend.resumed

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        # A failure to close must not hide the error that is already on its way.
        with suppress(*([ReprieveError] if error else [])):
            await (self.close() if self._owner else self.detach())

    async def call(
        self,
        tool: str,
        args: Mapping[str, Any] | None = None,
        *,
        soft: float | str | None = None,
        hard: float | str | None = None,
        idle: float | str | None = None,
        on_soft: Literal["promote", "kill"] | None = None,
        max_soft: float | str | None = None,
        background: bool = False,
        call_id: str | None = None,
        until: Until = None,
    ) -> Outcome:
        """Call a tool, and return at its result or its soft limit. An interruption cancels the call.

        soft: when to stop waiting. The call then goes on as a job, unless `on_soft` is "kill".
        hard: when the work must stop, or "run". idle: stop it after this long without output or CPU use.
        max_soft: promote it after this long at the latest. background: start it as a job.
        call_id: the same one in a run is the same call, executed once.
        until: return once the output holds this text, or one of these. The call goes on as a job.

        Raises RunClosed once the run has ended. Any error carries the `call_id`, to repeat the call with.
        """
        limits = {"soft": soft, "hard": hard, "idle": idle, "on_soft": on_soft, "max_soft": max_soft}
        return await self.backend.call(
            tool, {} if args is None else args, call_id, limits, background=bool(background), until=until
        )

    async def exec(
        self,
        command: Command,
        *,
        cwd: AnyPath | None = None,
        env: Mapping[str, str] | None = None,
        input: Data | str | None = None,
        timeout: float | str | None = None,
    ) -> Executed:
        """Run a command to its end, and return its exit code and exact output. An interruption cancels it.

        It neither reads nor changes the shell's state, and no model hears of it.

        command: a list is a program and its arguments, and a text goes to bash.
        cwd: relative to the workspace. env: variables to add to the run's.
        input: its standard input, as text or as for `upload`. By default it has none.
        timeout: stop it after this long. By default it may last as long as the run.

        Raises OSError if `cwd` is no folder, TooLarge for data over `workspaces.max_size`, and StoreError.
        """
        ended = await computer.execute(self.backend, command, cwd, env, input, timeout)
        return await computer.with_output(self.backend, ended)

    async def upload(self, path: AnyPath, data: Data) -> None:
        """Write a file, all at once or not at all, and make its parents. `path` starts at the workspace.

        data: bytes, or to stream it, the Path of a file here or an open binary file.

        Raises the matching OSError, TooLarge over `workspaces.max_size`, StoreError, and CallFailed if the
        call was refused, stopped or lost.
        """
        await computer.upload(self.backend, path, data)

    async def download(self, path: AnyPath, to: AnyPath | BinaryIO | None = None) -> bytes:
        """A file's bytes, never masked. It raises as `upload` does.

        to: stream it to this path here, all at once or not at all, or to an open file, and return b"".
        """
        return await computer.download(self.backend, path, to)

    async def snapshot(self) -> str:
        """Save the run's own workspace and its shell state, but no process, and return the snapshot's id.

        It works even when the budget is spent. For a run that was abandoned, or closed after landing, it
        returns the snapshot that was made then.

        Raises UsageError if the run has no `source`, TooLarge over `workspaces.max_size`, StoreError, and
        CallFailed if the call failed otherwise, or was refused, stopped or lost.
        """
        return await owned.snapshot(self.backend)

    async def restore(self, id: str) -> None:
        """Replace the workspace and the shell state with a snapshot's, all at once or not at all.

        Jobs go on. Raises NotFound for the `id`, and as `snapshot` does.
        """
        await owned.restore(self.backend, id)

    async def diff(self, since: str | None = None) -> bytes:
        """What has changed since the source, or the snapshot `since`, as a patch that `git apply` takes.

        It has new and binary files, and no ignored ones. It works even when the budget is spent.
        Raises as `restore` does.
        """
        return await received(self.backend, await owned.patch_of(self.backend, since))

    async def tools(self) -> list[ToolInfo]:
        """The tools that workers have published, or those that the run's tenant has."""
        return await self.backend.tools()

    async def get(self, id: str) -> Outcome:
        """The call as it stands. Never acknowledges."""
        return await self.backend.get(ids.checked(id))

    async def jobs(self) -> list[Outcome]:
        """The run's jobs, finished ones too, oldest first."""
        return await self.backend.jobs()

    async def output(
        self,
        id: str,
        cursor: int = 0,
        *,
        limit: int | None = None,
        pattern: str | None = None,
        tail: int | None = None,
    ) -> Output:
        """The call's output from `cursor` on, up to `limit` characters, and the next cursor.

        pattern: only the lines that match this regular expression, numbered, with two on each side.
        tail: only this many of the last lines, or with `pattern`, of the last matches.

        The text says what is missing from it, and why. Raises UsageError for a bad or too slow pattern.
        """
        if limit is not None and limit < 1:
            raise UsageError("limit must be above 0")
        check_selection(pattern, tail)
        return await self.backend.output(ids.checked(id), _cursor(cursor), limit, pattern, tail)

    async def wait(
        self, id: str, timeout: float | str | None = None, *, until: Until = None, cursor: int = 0
    ) -> Outcome:
        """The final outcome, which this acknowledges, or the call as it stands after `timeout`.

        `until` returns sooner, once the output after `cursor` holds that text, or one of those. It matches
        in any letter case, where a word starts or at an inner capital.
        """
        return await self.backend.wait(ids.checked(id), _seconds(timeout), until, _cursor(cursor))

    async def cancel(self, id: str) -> Outcome:
        """Stop a call, and return its outcome once it has stopped. A job's still arrives as a completion."""
        return await self.backend.cancel(ids.checked(id))

    async def interrupt(self, id: str) -> Outcome:
        """Press Ctrl-C. Returns the outcome once the call has ended or waits again, or after 5 s at most.

        A command may clean up, print a traceback or carry on. A queued call or another tool's is cancelled.
        """
        return await self.backend.interrupt(ids.checked(id))

    async def stacks(self, id: str) -> str:
        """A running call's processes, with the stack of each Python thread and task, as text without values.

        Nothing is paused. If the call is not running or its worker does not answer, the text says so.
        """
        return await self.backend.stacks(ids.checked(id))

    async def send(
        self, id: str, text: str, *, newline: bool = True, eof: bool = False, wait: float | str | None = None
    ) -> Output | None:
        """Write a line to a command started with `interactive` or `tty`. `eof` then closes its input.

        With `wait`, return what it prints until it waits for input again, ends, or that long has passed.
        Raises UsageError if the command takes no input, or has left too much unread.
        """
        seconds = None if wait is None else _seconds(wait, "wait")
        return await self.backend.send(ids.checked(id), text, newline, bool(eof), seconds)

    async def completions(self, timeout: float | str | None = 0) -> list[Outcome]:
        """The oldest 1,000 finished jobs not yet acknowledged, waiting up to `timeout` for one."""
        return await self.backend.completions(_seconds(timeout))

    async def ack(self, id: str) -> None:
        """Take a completion off the channel. The outcome stays readable with `get`."""
        await self.backend.ack(ids.checked(id))

    @asynccontextmanager
    async def step(self) -> AsyncIterator[AsyncStep]:
        """One model call and the tool calls it asks for. Raises Expired when a run clock is out."""
        index = await self.backend.begin_step()
        try:
            yield AsyncStep(self.backend, index)
        finally:
            with suppress(ReprieveError):  # The next step, or closing, ends it too.
                await self.backend.end_step(index)

    async def spend(self, tokens: int, *, strict: bool = False) -> None:
        """Charge tokens. With `strict`, raise Expired and charge nothing unless they fit the remainder."""
        if type(tokens) is not int or tokens < 0:
            raise UsageError(f"tokens must be a whole number, 0 or more, not {tokens!r}")
        await self.backend.spend(tokens, bool(strict))

    async def remaining(self) -> Remaining:
        """The seconds, steps and tokens that are left to work with, the reserve aside."""
        return await self.backend.remaining()

    async def child(self, budget: Budget | None = None, *, agent: str | None = None) -> "AsyncRun":
        """A sub-agent's run. It gets `budget` cut to the remainder, charges this run, and ends with it."""
        return await held(await self.backend.child(budget, agent), owner=True)

    async def land(self) -> Landing:
        """Stop what is running and sum the run up, for one last model call without tools."""
        return await self.backend.land()

    async def conclude(self, summary: str) -> None:
        """Keep the model's partial answer, for a run that resumes this one. Call `land` first."""
        await self.backend.conclude(summary)

    async def close(self) -> None:
        """End the run, its children and their jobs. Results stay readable for the retention time."""
        try:
            await self.backend.close()
        finally:
            await self.detach()

    async def detach(self) -> None:
        """Let go of the run and leave it open."""
        await self.backend.detach()


async def held(run: RunBackend, owner: bool) -> AsyncRun:
    await run.hold()
    return AsyncRun(run, owner)


def _cursor(cursor: int) -> int:
    if type(cursor) is not int or not 0 <= cursor <= LAST_CURSOR:
        raise UsageError("cursor must be 0 or the cursor of an earlier read")
    return cursor


def _seconds(timeout: float | str | None, argument: str = "timeout") -> float:
    if timeout is None:
        return math.inf
    try:
        return timeout if isinstance(timeout, int | float) else parse_duration(timeout)
    except ValueError as error:
        raise UsageError(f"{argument}: {error}") from None
