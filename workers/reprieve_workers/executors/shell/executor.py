"""The `shell` tool: a fresh bash for each command, started from the run's shell state."""

import os
import shutil
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
from pydantic import BaseModel, ConfigDict, Field

from reprieve_scheduler.dispatch.toolspec import ToolSpec
from reprieve_scheduler.masking import Masker
from reprieve_workers.executors.environment import AT_TERMINAL, UNATTENDED
from reprieve_workers.executors.sandbox.sandbox import Sandbox
from reprieve_workers.executors.shell import masked_values, notes, wrapper
from reprieve_workers.executors.shell import state as shell_state
from reprieve_workers.executors.shell.following import follow, say
from reprieve_workers.executors.shell.saved_state import LARGEST_READ, read_saved
from reprieve_workers.executors.shell.streams import SavingPipe, open_pipes, open_terminal
from reprieve_workers.processes.confinement import ON_A_FILE, Confinement
from reprieve_workers.processes.guardian import Guardian, Tree
from reprieve_workers.processes.inspector import name_of_descriptor
from reprieve_workers.runtime.execution import Execution, Executor, Result
from reprieve_workers.tools.authoring.function_tool import schema_of, validated

_DESCRIPTION = (
    "Run a bash command. A slow one is not killed: it becomes a job, whose result comes later. "
    "The directory, variables and functions carry over once its result is in, unless background=true."
)
_IN_SANDBOX = {
    "namespaces": " It is sandboxed: write only in the workspace, $HOME and /tmp.",
    "landlock": " It is sandboxed: write only in the workspace, $HOME and $TMPDIR (not /tmp).",
}


class _Arguments(BaseModel):
    model_config = ConfigDict(extra="forbid")

    command: str
    interactive: bool = Field(False, description="Keep its input open, as a pipe, for job_send.")
    tty: bool = Field(
        False,
        description="A terminal, for a REPL, debugger, password prompt or full-screen program. "
        "job_send types on it: ^C is Ctrl-C.",
    )


class ShellExecutor(Executor):
    def __init__(self, guardian: Guardian, environment: dict[str, str], sandbox: Sandbox | None) -> None:
        self._guardian, self._sandbox = guardian, sandbox
        self._environment = environment
        self._bash = shutil.which("bash")

    async def start(self, serves: Callable[[ToolSpec], bool]) -> list[ToolSpec]:
        spec = ToolSpec(
            name="shell",
            description=_DESCRIPTION + (_IN_SANDBOX[self._sandbox.isolation] if self._sandbox else ""),
            parameters=schema_of(_Arguments),
            key_argument="command",
            key_kind="command",
            unavailable=None if self._bash else "bash is not on the worker's PATH: install it",
        )
        return [spec]

    async def execute(self, execution: Execution) -> Result:
        arguments = validated(_Arguments, "shell", execution.args)
        if "\0" in arguments.command:
            return Result("refused", error="the command contains a NUL character, which bash cannot read")
        enclosure = self._sandbox and await self._sandbox.enclose(execution, self._environment)
        confinement, inside = (enclosure.confinement, enclosure.namespaces) if enclosure else (None, None)
        state, lacking = masked_values.restore(execution.shell, execution.output.masker)
        cwd = shell_state.cwd_of(state) or str(execution.workspace)
        is_there = inside.stat(f"{cwd}/.") if inside else os.path.isdir(cwd)  # noqa: PTH112 (Path is slower)
        if shell_state.CWD in lacking or not is_there:
            # Running it somewhere else could do harm.
            secret = lacking.get(shell_state.CWD)
            cause = f"is named after {secret}, which this worker lacks" if secret else f"{cwd} is gone"
            execution.shell_changes = shell_state.with_cwd(None)
            problem = f"the shell's directory {cause}, so nothing ran; the shell is back in the workspace"
            return Result("failed", error=problem)
        execution.begin()
        try:
            request = wrapper.file_holding(wrapper.request(state, arguments.command, execution.memory))
        except OSError as error:
            problem = f"nothing ran: the worker could not store the command ({error.strerror})"
            return Result("failed", error=problem)
        env = _environment_for(
            execution, state, enclosure.environment if enclosure else self._environment, arguments.tty
        )
        if lacking:
            execution.output.write(f"[{notes.lacking(lacking)}]\n")
        with ExitStack() as cleanup:
            with request:
                if arguments.tty:
                    pipe, fds = open_terminal(execution, cleanup, inside)
                    # A saved one would name an earlier terminal, where gpg's agent would ask in vain.
                    env["GPG_TTY"] = name_of_descriptor(pipe.inlet) or os.ttyname(pipe.inlet)
                    if isinstance(confinement, Confinement):  # Its own terminal, and nobody else's.
                        grants = [*confinement.grants, (env["GPG_TTY"], ON_A_FILE)]
                        confinement = confinement._replace(grants=grants)
                else:
                    pipe, fds = await open_pipes(execution, cleanup, arguments.interactive)
                saving = SavingPipe(LARGEST_READ)
                tree = self._guardian.spawn(
                    [self._bash or "bash", "--noprofile", "--norc", "-c", wrapper.WRAPPER, "bash"],
                    env=env | {"PWD": cwd},
                    cwd=cwd,
                    fds=fds | {wrapper.REQUEST_FD: request.fileno(), wrapper.SAVING_FD: saving.inlet},
                    memory=execution.memory,
                    low=execution.low_priority,
                    confinement=confinement,
                )
            directory = _LiveDirectory(tree, cwd, execution.output.masker)
            execution.moved_to = directory.hand_over
            pipe.start()
            saving.start()
            result = None
            try:
                result = await follow(tree, [pipe], execution)
                return result
            finally:
                cleanup.close()  # The last of a terminal's output must come before any note of ours.
                saved = read_saved(saving.finish(), state, directory.known_to_run, env)
                changes = dict.fromkeys(lacking, shell_state.NULL) | saved.changes
                # The result of a command that was stopped names the changes that were kept.
                ran_its_course = result and not (tree.killed_for or tree.start_error)
                say(
                    execution,
                    execution.output.take_alterations(),
                    notes.on_saving(saved, arguments.command) if ran_its_course or saved.began else None,
                    notes.on_pipefail(saved, state, tree.exit_code),
                    notes.too_large(shell_state.trim(state, changes, env)),
                    notes.not_hidden(masked_values.hide(state, changes, execution.output.masker)),
                )
                execution.shell_changes = changes or None
                if self._sandbox:
                    self._sandbox.explain(execution, failed=bool(tree.exit_code))


def _environment_for(
    execution: Execution, state: shell_state.State, ours: dict[str, str], tty: bool
) -> dict[str, str]:
    if tty:  # Here git's password prompt can be answered.
        unattended = {name: value for name, value in UNATTENDED.items() if name != "GIT_TERMINAL_PROMPT"}
        base = ours | AT_TERMINAL | execution.variables() | unattended
    else:
        base = ours | execution.variables() | UNATTENDED
    for name in wrapper.PROMPTS:
        base.pop(name, None)
    return shell_state.environment_of(state, base)


class _LiveDirectory:
    def __init__(self, tree: Tree, started_in: str, masker: Masker) -> None:
        self._tree, self._started_in, self._masker = tree, started_in, masker
        self.known_to_run: str | None = started_in
        """None once the run has followed the command elsewhere. Ending where it began is then a change."""

    def hand_over(self) -> str | None:
        with suppress(psutil.Error):
            cwd = self._tree.pid and psutil.Process(self._tree.pid).cwd()
            if cwd and Path(cwd) != Path(self._started_in).resolve():
                self.known_to_run = None
                change = shell_state.with_cwd(cwd)
                masked_values.hide({}, change, self._masker)
                return change.get(shell_state.CWD)
        return None
