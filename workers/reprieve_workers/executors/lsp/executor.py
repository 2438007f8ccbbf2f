"""Keeps a language server warm for each workspace, and puts each call's question to the right one."""

import asyncio
import inspect
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from shutil import which

from reprieve_policies.limits.rules import ToolRule
from reprieve_scheduler.dispatch.toolspec import ToolSpec
from reprieve_scheduler.settings.servers import LanguageServer
from reprieve_workers.executors.lsp.connection import MALFORMED, Connection
from reprieve_workers.executors.lsp.project import Project
from reprieve_workers.executors.lsp.questions import QUESTIONS, Subject
from reprieve_workers.executors.lsp.sources import lines_of, packages_stamp, read_source
from reprieve_workers.executors.sandbox.sandbox import Sandbox
from reprieve_workers.processes.guardian import Guardian
from reprieve_workers.processes.server_process import ServerProcess
from reprieve_workers.runtime.execution import Execution, Executor, Result
from reprieve_workers.tools.authoring.context import Context, Refusal, ToolError
from reprieve_workers.tools.authoring.function_tool import schema_of, validated
from reprieve_workers.tools.common.pages import visible
from reprieve_workers.tools.common.paths import existing_file

_MOST_WARM = 8
_LOOK_EVERY = 1
_LONGEST_ANSWER = 500_000
_LONGEST_TROUBLE = 300  # It is repeated with every answer.


@dataclass
class _Warm:
    project: Project
    packages: list[int]
    calls: int = 0
    used_at: float = field(default_factory=time.monotonic)


class LspExecutor(Executor):
    def __init__(
        self,
        servers: dict[str, LanguageServer],
        guardian: Guardian,
        environment: dict[str, str],
        sandbox: Sandbox | None,
    ) -> None:
        self._servers, self._guardian, self._environment = servers, guardian, environment
        self._sandbox = sandbox
        self._warm: dict[tuple[str, Path, str], _Warm] = {}
        self._cooling: asyncio.Task[None] | None = None

    async def start(self, serves: Callable[[ToolSpec], bool]) -> list[ToolSpec]:
        return [
            ToolSpec(
                name=name,
                description=inspect.getdoc(question) or "",
                parameters=schema_of(arguments),
                rule=ToolRule(idempotent=True),
                in_server=True,
                hints={"readOnlyHint": True, "openWorldHint": False},
                unavailable=self._missing(),
            )
            for name, (arguments, question) in QUESTIONS.items()
        ]

    async def execute(self, execution: Execution) -> Result:
        arguments, question = QUESTIONS[execution.tool]
        about = validated(arguments, execution.tool, execution.args)
        context, masker = Context(execution.workspace, execution.run, None), execution.output.masker
        path = await asyncio.to_thread(existing_file, context, about.path)
        hidden = self._sandbox.folders.off_limits.hidden if self._sandbox else []
        if path in hidden:  # We would read it from outside the sandbox.
            raise Refusal(f"{about.path} holds Reprieve's settings, so the sandbox hides it")
        warm = await self._server_for(path, execution)
        warm.calls += 1
        try:
            text = await asyncio.to_thread(read_source, path)
            await warm.project.prepare(path, text)
            execution.begin()
            lines = await asyncio.to_thread(lines_of, text)
            subject = Subject(warm.project, execution.workspace, path, lines, masker, hidden)
            answer = masker.cut(await question(subject, about), _LONGEST_ANSWER)
        except MALFORMED as error:
            name = warm.project.connection.name
            raise ToolError(f"the {name} language server's answer is not valid LSP: {error!r:.200}") from None
        finally:
            warm.calls, warm.used_at = warm.calls - 1, time.monotonic()
        if trouble := warm.project.connection.trouble:
            answer += f"\n[This may be incomplete. {' '.join(masker.cut(trouble, _LONGEST_TROUBLE).split())}]"
        execution.output.write(visible(f"{answer}\n"))
        return Result()

    def runs(self) -> Collection[str]:
        return {run for _, _, run in self._warm if run}

    async def end_run(self, run: str) -> None:
        ended = [self._warm.pop(key) for key in list(self._warm) if key[2] == run]
        await asyncio.gather(*(warm.project.connection.close() for warm in ended))

    async def close(self) -> None:
        if self._cooling:
            self._cooling.cancel()
        await asyncio.gather(*(warm.project.connection.close() for warm in self._warm.values()))

    def _missing(self) -> str | None:
        if not self._servers:
            return (
                'no language server is set: add [lsp.python] with command = "ty server", extensions = ["py"]'
            )
        programs = [server.command[0] for server in self._servers.values()]
        # A path may be relative to each workspace.
        if not any("/" in program or which(program) for program in programs):
            return f"{', '.join(programs)} is not on the worker's PATH: install it"
        return None

    async def _server_for(self, path: Path, execution: Execution) -> _Warm:
        workspace, run = execution.workspace, execution.run
        names = [name for name, each in self._servers.items() if path.name.lower().endswith(each.extensions)]
        if not names:
            known = ", ".join(ending for each in self._servers.values() for ending in each.extensions)
            raise Refusal(f"no language server is set for {path.name}, only for {known}")
        name, server = names[0], self._servers[names[0]]
        enclosure = self._sandbox and await self._sandbox.enclose(execution, self._environment)
        key = name, workspace, run if enclosure else ""  # In the sandbox it has one run's home.
        packages = await asyncio.to_thread(packages_stamp, workspace)
        warm = self._warm.get(key)
        if warm and warm.packages != packages and not warm.calls:
            await self._warm.pop(key).project.connection.close()
        warm = self._warm.get(key)
        if not warm or not warm.project.connection.alive:
            env = enclosure.environment if enclosure else self._environment
            confinement = enclosure.confinement if enclosure else None
            start = partial(ServerProcess, self._guardian, server.command, env, workspace, confinement)
            connection = Connection(name, server, workspace, start)
            warm = self._warm[key] = _Warm(Project(connection, server, workspace), packages)
            self._cooling = self._cooling or asyncio.create_task(self._keep_cooling())
        return warm

    async def _keep_cooling(self) -> None:
        while True:
            await asyncio.sleep(_LOOK_EVERY)
            for key, warm in sorted(self._warm.items(), key=lambda entry: entry[1].used_at):
                stale = time.monotonic() - warm.used_at > self._servers[key[0]].keep_warm
                if not warm.calls and self._warm.get(key) is warm and (stale or len(self._warm) > _MOST_WARM):
                    await self._warm.pop(key).project.connection.close()
