"""Gives each Python call a runner process to itself."""

import asyncio
import socket
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from reprieve_scheduler.dispatch.toolspec import ToolSpec
from reprieve_scheduler.errors import SettingsError
from reprieve_scheduler.settings.model import Settings
from reprieve_workers.executors.python.pool import Runner, RunnerPool
from reprieve_workers.executors.sandbox.sandbox import Enclosure, Sandbox
from reprieve_workers.executors.shell import state as shell_state
from reprieve_workers.processes.guardian import EXTRA_FD, Guardian
from reprieve_workers.processes.namespaces import Namespaces
from reprieve_workers.processes.pipes import OutputPipe
from reprieve_workers.runtime.execution import Execution, Executor, Result
from reprieve_workers.tools import IN_WORKSPACE
from reprieve_workers.tools.authoring.context import Reach, ToolError

_IMPORT_PATIENCE = 120
_LOOPBACK = ("localhost", "127.0.0.1", "::1", "0.0.0.0")


def _directory_and_exports(state: shell_state.State) -> tuple[str | None, dict[str, str | None]]:
    """Unlike a run's `env`, this is safe from a tenant that lacks `shell`: only that tool writes it."""
    prefix = shell_state.EXPORTED
    changed = dict.fromkeys(field.removeprefix(prefix) for field in state if field.startswith(prefix))
    return shell_state.cwd_of(state), changed | shell_state.environment_of(state, {})


def _loopback_port(url: object) -> int | None:
    with suppress(ValueError):
        if (parts := urlsplit(str(url))).hostname in _LOOPBACK:
            return parts.port or (443 if parts.scheme == "https" else 80)
    return None


class PythonExecutor(Executor):
    def __init__(
        self, guardian: Guardian, environment: dict[str, str], settings: Settings, sandbox: Sandbox | None
    ) -> None:
        self._guardian, self._environment, self._settings = guardian, environment, settings
        self._folder, self._sandbox = Path.cwd(), sandbox
        # Niceness cannot be undone, so low calls have runners of their own.
        self._normal = RunnerPool(self._launch, settings, kept=2)
        self._low = RunnerPool(partial(self._launch, low=True), settings, kept=0)
        self._inside: dict[str, dict[tuple[int, bool], RunnerPool]] = {}
        self._built_in: dict[str, str] = {}
        self._reach: Reach = {str(path.expanduser().resolve()): "read" for path in settings.sandbox.read}

    async def start(self, serves: Callable[[ToolSpec], bool]) -> list[ToolSpec]:
        runner = await self._launch(describe=True)
        self._built_in = runner.built_in
        specs = [ToolSpec.model_validate(spec) for spec in runner.tools]
        if any(map(serves, specs)):
            self._normal.offer(runner)
        else:
            runner.retire(0)
        return specs

    async def close(self) -> None:
        self._normal.close()
        self._low.close()
        for run in list(self._inside):
            await self.end_run(run)

    def runs(self) -> Collection[str]:
        return self._inside

    async def end_run(self, run: str) -> None:
        for pool in self._inside.pop(run).values():
            pool.close()

    async def execute(self, execution: Execution) -> Result:
        enclosure = await self._enclosure_for(execution)
        pool, sandbox = self._pool_for(execution, enclosure), None
        if self._sandbox:
            own, env = (enclosure.own, enclosure.environment) if enclosure else ([], {})
            sandbox = {"own": own, "env": env, "secrets": self._sandbox.secrets.of(execution.tool)}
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
                    "reach": enclosure.reach if enclosure else self._reach,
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

    async def _enclosure_for(self, execution: Execution) -> Enclosure | None:
        """For our tools that work on files, and for `web_fetch` of a server in the run's own namespaces."""
        module = self._built_in.get(execution.tool)
        if not (self._sandbox and module):
            return None
        if module in IN_WORKSPACE:
            return await self._sandbox.enclose(execution, {})
        has_loopback = self._sandbox.isolation == "namespaces" and not self._sandbox.network
        if has_loopback and (port := _loopback_port(execution.args.get("url"))):
            with suppress(ToolError, OSError):  # A run that can have no sandbox here has no server either.
                enclosure = await self._sandbox.enclose(execution, {})
                if enclosure.namespaces and enclosure.namespaces.serves(port):
                    return enclosure
        return None

    def _pool_for(self, execution: Execution, enclosure: Enclosure | None) -> RunnerPool:
        low = execution.low_priority
        if not (enclosure and enclosure.namespaces):
            return self._low if low else self._normal
        pools, key = self._inside.setdefault(execution.family, {}), (enclosure.namespaces.id, low)
        if key not in pools:
            launch = partial(self._launch, low=low, inside=enclosure.namespaces, env=enclosure.environment)
            pools[key] = RunnerPool(launch, self._settings, kept=0, ahead=0)
        return pools[key]

    async def _launch(
        self,
        describe: bool = False,
        low: bool = False,
        inside: Namespaces | None = None,
        env: dict[str, str] | None = None,
    ) -> Runner:
        settings, pipe = self._settings, OutputPipe()
        ours, theirs = socket.socketpair()
        with theirs:
            tree = self._guardian.spawn(
                [str(EXTRA_FD)],
                module="reprieve_workers.executors.python.runner",
                env=env or self._environment,
                cwd="/" if inside else self._folder,
                fds={1: pipe.inlet, 2: pipe.inlet, EXTRA_FD: theirs.fileno()},
                low=low,
                confinement=inside,
            )
        pipe.start()
        _, runner = await asyncio.get_running_loop().create_unix_connection(
            lambda: Runner(tree, pipe), sock=ours
        )
        config: dict[str, Any] = {
            "modules": [] if inside else settings.tool_modules,
            "is_sandboxed": bool(self._sandbox),
            "describe": describe,
            "settings": {"output_chars": settings.output_chars, "web": settings.web.model_dump()},
            "max_result_size": settings.max_result_size,
            "max_memory": settings.runners.max_memory,
        }
        sandbox = self._sandbox
        if sandbox and inside:
            config["inside"] = sandbox.folders.python
            config["settings"]["web"]["allow_hosts"] += _LOOPBACK
        elif sandbox and sandbox.isolation == "landlock":
            config["landlock"] = [
                sandbox.folders.for_programs,
                sandbox.folders.for_file_tools,
                sandbox.network,
            ]
        try:
            hello = await asyncio.wait_for(runner.ask(config), _IMPORT_PATIENCE)
        except TimeoutError:
            hello = {"error": f"importing them took over {_IMPORT_PATIENCE} s"}
        if hello and "tools" in hello:
            runner.tools, runner.built_in = hello["tools"], hello["built_in"]
            return runner
        runner.retire(0)
        if inside:
            raise ToolError(f"nothing ran: the tool's process in the sandbox {tree.describe_end()}")
        cause = hello["error"] if hello else f"the process importing them {tree.describe_end()}"
        if any(name in cause for rule in settings.tools.values() for name in rule.secrets or ()):
            cause += ". A secret is set only while its tool runs: read it inside the function"
        raise SettingsError(f"tool_modules cannot be loaded from {self._folder}: {cause}")
