"""Keeps runner processes warm, and gives each Python call one to itself."""

import asyncio
import logging
import os
import socket
import time
from collections import Counter, deque
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pydantic_core import from_json

from reprieve_scheduler.dispatch.toolspec import ToolSpec
from reprieve_scheduler.encoding import to_json
from reprieve_scheduler.errors import SettingsError
from reprieve_scheduler.settings.model import Settings
from reprieve_workers.executors.sandbox.sandbox import Sandbox
from reprieve_workers.executors.shell import state as shell_state
from reprieve_workers.processes.guardian import EXTRA_FD, Guardian, Tree
from reprieve_workers.processes.pipes import OutputPipe
from reprieve_workers.runtime.execution import Execution, Executor, Result

log = logging.getLogger("reprieve.worker")

_IMPORT_PATIENCE = 120
# Seconds for which an idle runner stays, and one beyond the worker's slots, which only a burst of jobs needs.
_SPARE_FOR, _SURPLUS_FOR = 60, 2
_ALWAYS_KEPT = 2
_STARTING_AT_ONCE = os.cpu_count() or 1


class _Runner(asyncio.Protocol):
    def __init__(self, tree: Tree, pipe: OutputPipe) -> None:
        self.tree, self.pipe = tree, pipe
        self.calls = 0
        self.idle_since = 0.0
        self._received = bytearray()
        self._reply: asyncio.Future[dict[str, Any] | None] | None = None

    def connection_made(self, transport: Any) -> None:
        self._transport: asyncio.Transport = transport
        # Its socket may be held open by a child, so its end is taken from the guardian.
        self._watcher = asyncio.ensure_future(self.tree.exited.wait())
        self._watcher.add_done_callback(lambda _: self._answer(None))

    def data_received(self, data: bytes) -> None:
        self._received += data
        if data.endswith(b"\n"):
            line, self._received = bytes(self._received), bytearray()
            reply, _, value = line[:-1].partition(b"\0")
            self._answer(from_json(reply) | {"value_json": value or None})

    def _answer(self, reply: dict[str, Any] | None) -> None:
        if self._reply and not self._reply.done():
            self._reply.set_result(reply)

    @property
    def alive(self) -> bool:
        return not (self.tree.exited.is_set() or self.tree.killed_for or self._transport.is_closing())

    async def ask(self, request: dict[str, Any]) -> dict[str, Any] | None:
        """None if the process died."""
        if self._watcher.done():
            return None
        self._reply = asyncio.get_running_loop().create_future()
        self._transport.write(to_json(request) + b"\n")
        return await self._reply

    def retire(self, grace: float) -> None:
        self.tree.begin_stop(grace)
        self._transport.abort()
        self.pipe.close()


def _directory_and_exports(state: shell_state.State) -> tuple[str | None, dict[str, str | None]]:
    """Unlike a run's `env`, this is safe from a tenant that lacks `shell`: only that tool writes it."""
    prefix = shell_state.EXPORTED
    changed = dict.fromkeys(field.removeprefix(prefix) for field in state if field.startswith(prefix))
    return shell_state.cwd_of(state), changed | shell_state.environment_of(state, {})


class RunnerPool(Executor):
    def __init__(
        self, guardian: Guardian, environment: dict[str, str], settings: Settings, sandbox: Sandbox | None
    ) -> None:
        self._guardian, self._environment, self._settings = guardian, environment, settings
        self._folder, self._sandbox = Path.cwd(), sandbox
        self._idle: deque[_Runner] = deque()
        self._waiting: list[tuple[str, asyncio.Future[_Runner]]] = []
        self._held: Counter[str] = Counter()
        self._trimming: asyncio.TimerHandle | None = None
        self._starting: set[asyncio.Task[None]] = set()

    async def start(self, serves: Callable[[ToolSpec], bool]) -> list[ToolSpec]:
        runner, described = await self._launch(describe=True)
        specs = [ToolSpec.model_validate(spec) for spec in described]
        if any(map(serves, specs)):
            self._offer(runner)
        else:
            runner.retire(0)
        return specs

    async def close(self) -> None:
        if self._trimming:
            self._trimming.cancel()
        for task in self._starting:
            task.cancel()
        while self._idle:
            self._idle.pop().retire(self._settings.grace)

    async def execute(self, execution: Execution) -> Result:
        sandbox = self._sandbox_for(execution)
        runner = await self._acquire(execution.run)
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
                    "shell": _directory_and_exports(execution.shell),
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
            self._release(execution.run)
            if reply is None or reply.pop("spent") or runner.calls >= self._settings.runners.max_calls:
                runner.retire(execution.grace)
                self._grow()
            else:
                self._offer(runner)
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

    async def _acquire(self, run: str) -> _Runner:
        turn: asyncio.Future[_Runner] = asyncio.get_running_loop().create_future()
        self._waiting.append((run, turn))
        self._hand_out()
        self._grow()
        try:
            return await turn
        except asyncio.CancelledError:
            if not turn.cancelled() and not turn.exception():
                self._release(run)
                self._offer(turn.result())
            raise

    def _release(self, run: str) -> None:
        self._held[run] -= 1
        if not self._held[run]:
            del self._held[run]

    def _offer(self, runner: _Runner) -> None:
        runner.idle_since = time.monotonic()
        self._idle.append(runner)
        self._hand_out()
        if not self._trimming:
            self._trim()

    def _hand_out(self) -> None:
        """The run that holds the fewest runners goes first. One that holds many leaves the last to others."""
        self._waiting = [(run, turn) for run, turn in self._waiting if not turn.done()]
        while self._idle and self._waiting:
            run, turn = min(self._waiting, key=lambda waiter: self._held[waiter[0]])
            if len(self._idle) == 1 and self._held[run] >= self._settings.slots:
                return
            runner = self._idle.pop()  # The one used last, so that the rest can go.
            if runner.alive:
                self._waiting.remove((run, turn))
                self._held[run] += 1
                turn.set_result(runner)
            else:
                runner.retire(0)

    def _trim(self) -> None:
        self._trimming = None
        while len(self._idle) > _ALWAYS_KEPT:
            kept_for = _SURPLUS_FOR if len(self._idle) > self._settings.slots else _SPARE_FOR
            if time.monotonic() - self._idle[0].idle_since < kept_for:
                self._trimming = asyncio.get_running_loop().call_later(_SURPLUS_FOR, self._trim)
                return
            self._idle.popleft().retire(self._settings.grace)

    def _grow(self) -> None:
        """One for each waiting call and a spare, a few at a time: starting is CPU-bound."""
        wanted = min(len(self._waiting) + 1 - len(self._idle), _STARTING_AT_ONCE)
        while len(self._starting) < wanted:
            self._starting.add(asyncio.create_task(self._add_runner()))

    async def _add_runner(self) -> None:
        try:
            self._offer((await self._launch(describe=False))[0])
        except (SettingsError, OSError) as error:
            log.error("%s", error)
            waiting, self._waiting = self._waiting, []
            for _, turn in waiting:
                if not turn.done():
                    turn.set_exception(error)
        finally:
            self._starting.discard(asyncio.current_task())
        if self._waiting:
            self._grow()

    async def _launch(self, describe: bool) -> tuple[_Runner, list[dict[str, Any]]]:
        settings, pipe = self._settings, OutputPipe()
        ours, theirs = socket.socketpair()
        with theirs:
            tree = self._guardian.spawn(
                [str(EXTRA_FD)],
                module="reprieve_workers.executors.python.runner",
                env=self._environment,
                cwd=self._folder,
                fds={1: pipe.inlet, 2: pipe.inlet, EXTRA_FD: theirs.fileno()},
            )
        pipe.start()
        _, runner = await asyncio.get_running_loop().create_unix_connection(
            lambda: _Runner(tree, pipe), sock=ours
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
            return runner, hello["tools"]
        runner.retire(0)
        cause = hello["error"] if hello else f"the process importing them {tree.describe_end()}"
        if any(name in cause for rule in settings.tools.values() for name in rule.secrets or ()):
            cause += ". A secret is set only while its tool runs: read it inside the function"
        raise SettingsError(f"tool_modules cannot be loaded from {self._folder}: {cause}")
