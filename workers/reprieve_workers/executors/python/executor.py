"""Gives each Python call a runner process to itself."""

import asyncio
import socket
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from reprieve_scheduler.dispatch.toolspec import ToolSpec
from reprieve_scheduler.errors import SettingsError
from reprieve_scheduler.settings.model import Settings
from reprieve_workers.executors.python.pool import Runner, RunnerPool
from reprieve_workers.executors.sandbox.sandbox import Sandbox
from reprieve_workers.executors.shell import state as shell_state
from reprieve_workers.processes.guardian import EXTRA_FD, Guardian
from reprieve_workers.processes.pipes import OutputPipe
from reprieve_workers.runtime.execution import Execution, Executor, Result

_IMPORT_PATIENCE = 120


def _directory_and_exports(state: shell_state.State) -> tuple[str | None, dict[str, str | None]]:
    """Unlike a run's `env`, this is safe from a tenant that lacks `shell`: only that tool writes it."""
    prefix = shell_state.EXPORTED
    changed = dict.fromkeys(field.removeprefix(prefix) for field in state if field.startswith(prefix))
    return shell_state.cwd_of(state), changed | shell_state.environment_of(state, {})


class PythonExecutor(Executor):
    def __init__(
        self, guardian: Guardian, environment: dict[str, str], settings: Settings, sandbox: Sandbox | None
    ) -> None:
        self._guardian, self._environment, self._settings = guardian, environment, settings
        self._folder, self._sandbox = Path.cwd(), sandbox
        # Niceness cannot be undone, so low calls have runners of their own.
        self._normal = RunnerPool(self._launch, settings, kept=2)
        self._low = RunnerPool(partial(self._launch, low=True), settings, kept=0)

    async def start(self, serves: Callable[[ToolSpec], bool]) -> list[ToolSpec]:
        runner = await self._launch(describe=True)
        specs = [ToolSpec.model_validate(spec) for spec in runner.tools]
        if any(map(serves, specs)):
            self._normal.offer(runner)
        else:
            runner.retire(0)
        return specs

    async def close(self) -> None:
        self._normal.close()
        self._low.close()

    async def execute(self, execution: Execution) -> Result:
        sandbox, pool = self._sandbox_for(execution), self._low if execution.low_priority else self._normal
        runner = await pool.acquire(execution.run)
        execution.begin()
        execution.occupy(runner.tree)
        runner.pipe.sink = execution.output.feed
        reply = None
        try:
            reply = await runner.ask(
                {
                    "tool": execution.tool,
                    "args": execution.args,
                    "run": execution.run,
                    "workspace": str(execution.workspace),
                    "env": execution.variables(),
                    "tenant": execution.tenant,
                    "sandbox": sandbox,
                    "seconds": execution.seconds_left(),
                    "memory": execution.memory,
                    "sightings": execution.sightings,
                    "shell": _directory_and_exports(execution.shell) if execution.shell else (None, {}),
                    "masked": execution.output.masker.values,
                }
            )
        finally:
            if reply is None:
                await runner.tree.stop(execution.grace)
            runner.pipe.drain()
            runner.pipe.sink = None
            runner.tree.unwatch()
            runner.calls += 1
            pool.release(execution.run, runner, spent=reply is None or reply.pop("spent"))
        if not reply:
            return Result("failed", error=f"the tool's process {runner.tree.describe_end()}")
        result = Result(**reply)
        if self._sandbox and result.error and execution.tool.startswith("git_"):
            self._sandbox.explain(execution, result.error)
        return result

    def _sandbox_for(self, execution: Execution) -> dict[str, Any] | None:
        if not self._sandbox:
            return None
        enclosure = self._sandbox.enclose(execution.workspace, execution.run, {})
        return {
            "own": enclosure.own,
            "env": enclosure.environment,
            "secrets": self._sandbox.secrets.of(execution.tool),
        }

    async def _launch(self, describe: bool = False, low: bool = False) -> Runner:
        settings, pipe = self._settings, OutputPipe()
        ours, theirs = socket.socketpair()
        with theirs:
            tree = self._guardian.spawn(
                [str(EXTRA_FD)],
                module="reprieve_workers.executors.python.runner",
                env=self._environment,
                cwd=self._folder,
                fds={1: pipe.inlet, 2: pipe.inlet, EXTRA_FD: theirs.fileno()},
                low=low,
            )
        pipe.start()
        _, runner = await asyncio.get_running_loop().create_unix_connection(
            lambda: Runner(tree, pipe), sock=ours
        )
        config: dict[str, Any] = {
            "modules": settings.tool_modules,
            "describe": describe,
            "settings": {"output_chars": settings.output_chars, "web": settings.web.model_dump()},
            "max_result_size": settings.max_result_size,
            "max_memory": settings.runners.max_memory,
        }
        if sandbox := self._sandbox:
            config["sandbox"] = [
                sandbox.folders.for_programs,
                sandbox.folders.for_file_tools,
                sandbox.network,
            ]
        try:
            hello = await asyncio.wait_for(runner.ask(config), _IMPORT_PATIENCE)
        except TimeoutError:
            hello = {"error": f"importing them took over {_IMPORT_PATIENCE} s"}
        if hello and "tools" in hello:
            runner.tools = hello["tools"]
            return runner
        runner.retire(0)
        cause = hello["error"] if hello else f"the process importing them {tree.describe_end()}"
        if any(name in cause for rule in settings.tools.values() for name in rule.secrets or ()):
            cause += ". A secret is set only while its tool runs: read it inside the function"
        raise SettingsError(f"tool_modules cannot be loaded from {self._folder}: {cause}")
