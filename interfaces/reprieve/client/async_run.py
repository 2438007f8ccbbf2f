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
    """One model call and the tool calls it asks for, from `run.step()`. Its `index` counts from 1."""

    def __init__(self, run: RunBackend, index: int) -> None:
        self._run, self.index = run, index

    async def remaining(self) -> Remaining:
        """Return the run's remainder, with `seconds` cut to this step's deadline. Bound the model by it."""
        return await self._run.remaining(self.index)


class AsyncRun:
    """One agent's task, with its workspace, budget, shell state and jobs. `start_run` or `attach` gives one.

    id: what `attach` and `resume=` take.
    workspace: its folder, as workers see it.
    agent, name, tenant: as it was started with, or None.
    resumed: the Landing of the run that it resumes, or None.

    An `AsyncRun` has the same methods as a `Run`, awaited. Its `backend` is private. A duration is seconds,
    or text such as "5m".

    What a tool or a clock did is an Outcome, not an exception. Any method raises UsageError for a bad
    argument, NotFound for an `id` that is not of this run's calls, and Unreachable while Redis or the server
    is away. One that starts work raises RunClosed once the run is closed.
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
        """Call a tool, and return its Outcome at the result or the soft limit, whichever is first.

        Unless `outcome.done`, the call goes on as a job, and its result comes by `wait` or `completions`. A
        call that has stopped working is handed back before its soft limit. Interrupting this method, by
        Ctrl-C or task cancellation, cancels the call.

        tool, args: a tool's name and its arguments, as `tools` lists them. A call that does not fit them, or
          is over a budget, ends `refused`.
        soft: when to stop waiting, counted from now. By default it is learned from like calls. A stated one
          is exact, except that a call that waits for input returns at once.
        hard: when the work must stop, counted from its start, or "run" for when the run ends.
        idle: stop it after this long without output or CPU use. Waiting on the network counts as idle.
        on_soft: "kill" ends the call at its soft limit, and never hands it back sooner.
        max_soft: promote it after this long at the latest, for a caller with a timeout of its own.
        background: start it as a job, and return at once. Its changes to the shell's state never apply.
        call_id: the same one in a run is the same call, executed once. Repeat it to recover a result after a
          crash or Unreachable. That acknowledges a finished job, except with `background`.
        until: return once the output holds this text, or one of up to 100, in any letter case and where a
          word starts. The call goes on as a job. This waits with `background` too.

        With `background` or `until`, the call lasts as long as the run unless a `hard` is stated. The run's
        budget caps every limit.

        Raises RunClosed, and UsageError for a `call_id` that was used with other arguments. After Unreachable
        the call may or may not have been accepted, so every error carries the `call_id`.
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

        This is for a program that sets a task up or grades it. It uses the run's budget and sandbox, but
        neither reads nor changes the shell's state, is never a job, and no model hears of it. What it leaves
        in the background lives until the run ends.

        command: a list is a program and its arguments, and a text goes to bash.
        cwd: its folder, from the workspace.
        env: variables to add to the run's.
        input: its standard input, as text or as for `upload`. By default that is empty.
        timeout: stop it after this long. By default it may last as long as the run.

        A command that fails, is stopped or is refused raises nothing: see the result's `exit_code`. Raises
        OSError if `cwd` is no folder, TooLarge for data over `workspaces.max_size`, and StoreError.
        """
        ended = await computer.execute(self.backend, command, cwd, env, input, timeout)
        return await computer.with_output(self.backend, ended)

    async def upload(self, path: AnyPath, data: Data) -> None:
        """Write a file on the run's worker, all at once or not at all.

        path: from the workspace. Parents are made, links are followed, and an existing file keeps its mode.
        data: bytes, or to stream it, the Path of a file here or an open binary file.

        Raises the OSError that `open` would, TooLarge over `workspaces.max_size`, StoreError, and CallFailed
        if the call was refused, stopped or lost.
        """
        await computer.upload(self.backend, path, data)

    async def download(self, path: AnyPath, to: AnyPath | BinaryIO | None = None) -> bytes:
        """Return the bytes of a file on the run's worker. Secrets in it are not masked.

        path: from the workspace.
        to: stream it to this path here, all at once or not at all, or to an open file, and return b"".

        Raises as `upload` does.
        """
        return await computer.download(self.backend, path, to)

    async def snapshot(self) -> str:
        """Save the run's own workspace and its shell state, and return the snapshot's id.

        It holds every file, ignored ones too, unmasked, and is deleted once unused for `workspaces.keep`.
        Processes are neither saved nor stopped, so first cancel any job that writes. It works even when the
        budget is spent. For a run that was abandoned, or closed after landing, it returns the snapshot that
        was made then.

        Raises UsageError if the run has no `source`, TooLarge over `workspaces.max_size`, StoreError, and
        CallFailed if the call failed otherwise, or was refused, stopped or lost.
        """
        return await owned.snapshot(self.backend)

    async def restore(self, id: str) -> None:
        """Replace the workspace and the shell state with those of the snapshot `id`, wholly or not at all.

        Jobs go on. The disk needs room for both the old files and the new. Raises NotFound for the `id`, and
        as `snapshot` does.
        """
        await owned.restore(self.backend, id)

    async def diff(self, since: str | None = None) -> bytes:
        """Return what has changed in the run's own workspace, as a patch that `git apply` takes.

        It compares the bytes on disk, so commits and git's settings make no difference. It has new, deleted
        and binary files, links and executable bits, but no untracked file that git ignores. With no change it
        is empty. It works even when the budget is spent.

        since: a snapshot's id. By default the patch is from the run's source.

        Raises as `restore` does.
        """
        return await received(self.backend, await owned.patch_of(self.backend, since))

    async def tools(self) -> list[ToolInfo]:
        """Return the tools that workers have published, or those that the run's tenant has."""
        return await self.backend.tools()

    async def get(self, id: str) -> Outcome:
        """Return the call `id` as it stands, without waiting for it or acknowledging it."""
        return await self.backend.get(ids.checked(id))

    async def jobs(self) -> list[Outcome]:
        """Return the jobs, oldest first: all that run, and the latest 2,000. None is acknowledged."""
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
        """Return part of the output of the call `id`, which may still run, with the cursor that reads on.

        cursor: where to start. Pass that of an earlier read.
        limit: the most characters to return. It is never over 16 million.
        pattern: only the lines that match this regular expression, in ripgrep's syntax, numbered and with two
          on each side. One read gives up to 1,000 matches, and its cursor finds the next.
        tail: only this many of the last lines, or with `pattern`, of the last matches.

        The text says what is missing from it, and why. Raises UsageError for a pattern that is bad, or takes
        over 10 s.
        """
        if limit is not None and limit < 1:
            raise UsageError("limit must be above 0")
        check_selection(pattern, tail)
        return await self.backend.output(ids.checked(id), _cursor(cursor), limit, pattern, tail)

    async def wait(
        self, id: str, timeout: float | str | None = None, *, until: Until = None, cursor: int = 0
    ) -> Outcome:
        """Wait for the call `id`, and return its final outcome, which this acknowledges.

        timeout: after this long, return the call as it stands. By default there is no limit.
        until: return sooner, once the output holds this text, or one of these. It matches in any letter case,
          where a word starts or at an inner capital: "ValueError" has "error", but "already" has no "ready".
        cursor: `until` looks only at the output after this. For a watcher's next build, take `output(id,
          tail=1).cursor` before the edit.
        """
        return await self.backend.wait(ids.checked(id), _seconds(timeout), until, _cursor(cursor))

    async def cancel(self, id: str) -> Outcome:
        """Stop the call `id` and its processes, and return its outcome once it has stopped.

        One that has already ended stays as it is. A job's outcome still arrives as a completion.
        """
        return await self.backend.cancel(ids.checked(id))

    async def interrupt(self, id: str) -> Outcome:
        """Press Ctrl-C in the call `id`. Return its outcome once it ends or waits again, or after 5 s.

        A command may clean up, print a traceback or carry on. A queued call or another tool's is cancelled.
        """
        return await self.backend.interrupt(ids.checked(id))

    async def stacks(self, id: str) -> str:
        """Return the processes of the call `id`, with the stack of each Python thread and task, as text.

        It holds no values, and nothing is paused. If the call is not running or its worker does not answer,
        the text says so.
        """
        return await self.backend.stacks(ids.checked(id))

    async def send(
        self, id: str, text: str, *, newline: bool = True, eof: bool = False, wait: float | str | None = None
    ) -> Output | None:
        """Write `text` to the command `id`, which must have been started with `interactive` or `tty`.

        On a terminal, a key's name such as "^C" presses that key.

        newline: end the text with one.
        eof: then close its input.
        wait: return what it prints until it waits for input again, ends, or this long has passed. Read on
          from that Output's `cursor`. Without `wait`, this returns None at once.

        Raises UsageError if the command takes no input, or has left too much unread for 10 s.
        """
        seconds = None if wait is None else _seconds(wait, "wait")
        return await self.backend.send(ids.checked(id), text, newline, bool(eof), seconds)

    async def completions(self, timeout: float | str | None = 0) -> list[Outcome]:
        """Return the finished jobs that are not yet acknowledged: the oldest 1,000, as soon as there is one.

        Each is returned again until `ack` or `wait` takes it, so a caller that crashes loses none.

        timeout: how long to wait for the first, before returning an empty list. None is no limit.
        """
        return await self.backend.completions(_seconds(timeout))

    async def ack(self, id: str) -> None:
        """Acknowledge the finished job `id`, so that `completions` leaves it out. `get` still has it.

        A promoted command's changes to the shell's state apply at this point.
        """
        await self.backend.ack(ids.checked(id))

    @asynccontextmanager
    async def step(self) -> AsyncIterator[AsyncStep]:
        """Return a context manager for one model call and the tool calls it asks for. It gives a Step.

        A run has one step at a time, so give each parallel agent a `child`. Entering it raises Expired when
        the run's time, steps or tokens are spent: then call `land`.
        """
        index = await self.backend.begin_step()
        try:
            yield AsyncStep(self.backend, index)
        finally:
            with suppress(ReprieveError):  # The next step, or closing, ends it too.
                await self.backend.end_step(index)

    async def spend(self, tokens: int, *, strict: bool = False) -> None:
        """Charge `tokens` that a model has used to this run and its ancestors, even past their caps.

        strict: raise Expired and charge nothing unless they fit. Charging this way before each model call
          keeps parallel agents under a cap. The run can go on afterwards with a smaller request.
        """
        if type(tokens) is not int or tokens < 0:
            raise UsageError(f"tokens must be a whole number, 0 or more, not {tokens!r}")
        await self.backend.spend(tokens, bool(strict))

    async def remaining(self) -> Remaining:
        """Return the seconds, steps and tokens that are left to work with, the reserve aside."""
        return await self.backend.remaining()

    async def child(self, budget: Budget | None = None, *, agent: str | None = None) -> "AsyncRun":
        """Start a sub-agent's run, and return a handle on it. It lands and closes with this run.

        It has this run's workspace and `env`, with shell state and completions of its own. Its steps and
        tokens are charged to every ancestor.

        budget: its limits, which are cut to this run's remainder.
        agent: its name. By default this run's.
        """
        return await held(await self.backend.child(budget, agent), owner=True)

    async def land(self) -> Landing:
        """Stop what is running, refuse further calls, and return a Landing that sums the run up.

        Give its `prompt` to the model for one last call without tools, and pass the answer to `conclude`.
        `start_run(resume=run.id)` then picks up from here.
        """
        return await self.backend.land()

    async def conclude(self, summary: str) -> None:
        """Keep `summary`, the model's partial answer, for a run that resumes this one.

        Raises UsageError unless `land` was called first, or if it is over 2 MiB.
        """
        await self.backend.conclude(summary)

    async def close(self) -> None:
        """End the run, its children and their jobs. Results stay readable for as long as `retention`.

        A workspace that the run owns is deleted. It is saved first only if the run has landed.
        """
        try:
            await self.backend.close()
        finally:
            await self.detach()

    async def detach(self) -> None:
        """Let go of the run and leave it open, with its jobs, for `attach` to find."""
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
