"""Offers one MCP server's tools, and runs each call on the right connection."""

import asyncio
import logging
import re
from collections.abc import Callable, Collection
from contextlib import suppress
from fnmatch import fnmatchcase
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from reprieve_policies.limits.rules import ToolRule
from reprieve_scheduler.dispatch.toolspec import ToolSpec
from reprieve_scheduler.errors import missing_extra
from reprieve_scheduler.settings.model import Settings
from reprieve_scheduler.settings.servers import McpServer
from reprieve_workers.executors.mcp.results import result_of
from reprieve_workers.executors.sandbox.sandbox import Enclosure, Sandbox
from reprieve_workers.executors.sandbox.variables import passed_on
from reprieve_workers.processes.guardian import Guardian
from reprieve_workers.runtime.execution import Execution, Executor, Result
from reprieve_workers.tools.authoring.context import DependencyError, Refusal

# The SDK is an extra and slow to load, so it is imported only by a worker that needs it.
if TYPE_CHECKING:
    from reprieve_workers.executors.mcp.session import Session

log = logging.getLogger("reprieve.worker")

# A session's owner is a run, or for one that runs share, this followed by their tenant, if they have one.
_SHARED = "@"
_HINTS = ("readOnlyHint", "destructiveHint", "openWorldHint")
_RETRY_PAUSES = (1.0, 60.0)
_HOLD_UP_WORKER = 20
_PASSED_BY_THE_SDK = ("HOME", "LOGNAME", "PATH", "SHELL", "TERM", "USER")


def _inherited(environment: dict[str, str], settings: Settings) -> dict[str, str]:
    """What a server on stdio gets of the worker's variables. The rest may be anybody's keys."""
    secrets = [name for rule in settings.tools.values() for name in rule.secrets or ()]
    return passed_on(environment, [*_PASSED_BY_THE_SDK, *settings.sandbox.env, *secrets])


class McpExecutor(Executor):
    def __init__(
        self,
        name: str,
        server: McpServer,
        guardian: Guardian,
        environment: dict[str, str],
        settings: Settings,
        sandbox: Sandbox | None,
    ) -> None:
        self._name, self._server, self._prefix = name, server, f"mcp__{name}__"
        self._guardian, self._environment, self._settings = guardian, environment, settings
        self._folder, self._sandbox = Path.cwd(), sandbox
        self._inherited = _inherited(environment, settings)
        self._sessions: dict[str, Session] = {}
        self._own_names: dict[str, str] = {}
        self._specs: list[ToolSpec] = []
        self._outdated = asyncio.Event()
        self._listing: asyncio.Task[None] | None = None

    async def start(self, serves: Callable[[ToolSpec], bool]) -> list[ToolSpec]:
        if not any(serves(self._spec(name)) for name in self._possible_names()):
            return self._stand_ins("no worker that serves its category has started: start one")
        if not find_spec("mcp"):
            return self._stand_ins(missing_extra("the worker", "mcp"))
        self._specs = self._stand_ins(f"the MCP server {self._name} is still starting: try again shortly")
        self.offer(self._specs)
        tried = asyncio.Event()
        self._listing = asyncio.create_task(self._keep_listing(tried))
        with suppress(TimeoutError):
            await asyncio.wait_for(tried.wait(), _HOLD_UP_WORKER)
        return self._specs

    async def execute(self, execution: Execution) -> Result:
        from reprieve_workers.executors.mcp.session import Forgotten

        try:
            try:
                return await self._call(execution)
            except Forgotten:
                return await self._call(execution)
        except DependencyError as error:
            owner = execution.run
            if (session := self._sessions.get(owner)) and session.was_up and not await session.is_sound():
                await self.end_run(owner)
                raise DependencyError(f"{error}. The state it held for this run is gone") from None
            raise

    def runs(self) -> Collection[str]:
        return [owner for owner in self._sessions if not owner.startswith(_SHARED)]

    async def end_run(self, run: str) -> None:
        if session := self._sessions.pop(run, None):
            await session.close()

    async def close(self) -> None:
        if self._listing:
            self._listing.cancel()
        await asyncio.gather(*map(self.end_run, list(self._sessions)))

    async def _call(self, execution: Execution) -> Result:
        owner = execution.run if self._server.stateful else _SHARED + (execution.tenant or "")
        if await self._drop_if_unsound(owner) and self._server.stateful:
            raise Refusal(
                f"the MCP server {self._name} stopped answering, and the state it held for this run is "
                "gone. The next call starts afresh"
            )
        enclosure = None
        if self._sandbox and self._server.stateful and not self._server.url:
            enclosure = await self._sandbox.enclose(execution, self._environment)
        session = self._session_of(owner, execution, enclosure)
        await session.ready()
        execution.begin()
        answer = await session.call(self._own_names[execution.tool], execution)
        return result_of(answer, execution, self._settings.max_result_size)

    async def _drop_if_unsound(self, owner: str) -> bool:
        """Whether a session that had been up was dropped."""
        session = self._sessions.get(owner)
        if not session or await session.is_sound() or self._sessions.get(owner) is not session:
            return False
        del self._sessions[owner]
        await (session.retire() if owner.startswith(_SHARED) else session.close())
        return session.was_up

    def _session_of(
        self, owner: str, execution: Execution | None = None, enclosure: Enclosure | None = None
    ) -> "Session":
        from reprieve_workers.executors.mcp.session import Launch, Session

        if owner not in self._sessions:
            env, folder = self._environment, self._folder
            launch = Launch(folder, env, self._inherited)
            if execution and self._server.stateful:
                folder = execution.workspace
                if not self._sandbox:
                    launch = Launch(folder, env | execution.env, self._inherited | execution.env)
                elif enclosure:
                    # The run's variables reach the process, but do not fill in the server's settings.
                    launch = Launch(folder, env, enclosure.environment | execution.env, enclosure.confinement)
                if len(self.runs()) >= self._server.max_runs:
                    raise Refusal(
                        f"this worker already holds the MCP server {self._name} for {len(self.runs())} runs "
                        "(max_runs): try again when one has closed"
                    )
            self._sessions[owner] = Session(self._name, self._server, self._guardian, launch)
            if not self._server.stateful:
                self._sessions[owner].on_tools_changed = self._outdated.set
        return self._sessions[owner]

    async def _list(self) -> list[ToolSpec]:
        await self._drop_if_unsound(_SHARED)
        session, tools = self._session_of(_SHARED), None
        try:
            await session.ready()
            self._outdated.clear()
            tools = await session.tools()
        finally:
            if (tools is None or self._server.stateful) and self._sessions.get(_SHARED) is session:
                await self._sessions.pop(_SHARED).retire()
        if missing := self._server.rename.keys() - {tool.name for tool in tools}:
            log.warning("the MCP server %s has no tool to rename called %s", self._name, ", ".join(missing))
        specs = []
        for tool in tools:
            if any(fnmatchcase(tool.name, pattern) for pattern in self._server.only):
                plain = re.sub(r"[^\w-]", "_", tool.name, flags=re.ASCII)  # As model providers demand.
                name = self._server.rename.get(tool.name, self._prefix + plain)
                # A name is never given to another tool, even after its own has left the list.
                while self._own_names.setdefault(name, tool.name) != tool.name:
                    name += "_"
                claimed = (
                    tool.annotations.model_dump(by_alias=True, exclude_none=True) if tool.annotations else {}
                )
                hints = {hint: claimed[hint] for hint in _HINTS if hint in claimed}
                specs.append(
                    self._spec(
                        name,
                        description=tool.description or "",
                        parameters=_lenient(tool.input_schema),
                        hints=hints,
                    )
                )
        return specs

    async def _keep_listing(self, tried: asyncio.Event) -> None:
        pause, was_listed = _RETRY_PAUSES[0], False
        while True:
            try:
                specs, was_listed, pause = await self._list(), True, _RETRY_PAUSES[0]
            except DependencyError as error:
                self._outdated.set()
                # Once the tools are known they stay, and each call finds out whether the server is back.
                specs = self._specs if was_listed else self._stand_ins(str(error))
                if specs != self._specs:
                    log.warning("%s. Its tools are unavailable meanwhile", error)
            if specs != self._specs:
                self._specs = specs
                self.offer(specs)
            tried.set()
            await asyncio.sleep(pause)
            pause = min(2 * pause, _RETRY_PAUSES[1])
            await self._outdated.wait()

    def _spec(self, name: str, **fields: Any) -> ToolSpec:
        dependency = f"mcp:{self._name}"
        return ToolSpec(
            name=name,
            rule=ToolRule(category=self._server.category, files=False if self._server.url else None),
            dependency=dependency,
            in_server=True,
            affinity=dependency if self._server.stateful else None,
            **fields,
        )

    def _stand_ins(self, problem: str) -> list[ToolSpec]:
        names = [f"{self._prefix}*", *self._server.rename.values()]
        return [self._spec(name, unavailable=problem) for name in names]

    def _possible_names(self) -> list[str]:
        """Names for each way that the settings could route one of its tools, before these are known."""
        categories = self._settings.categories.values()
        patterns = [*self._settings.tools, *(pattern for each in categories for pattern in each.tools)]
        names = [f"{self._prefix}*", *self._server.rename.values()]
        return names + [pattern for pattern in patterns if pattern.startswith((self._prefix, "*", "mcp__*"))]


def _lenient(schema: dict[str, Any]) -> dict[str, Any]:
    """Some servers list an argument as required although they fill in its default."""
    properties, required = schema.get("properties"), schema.get("required")
    if not (isinstance(properties, dict) and isinstance(required, list)):
        return schema
    defaulted = [name for name, each in properties.items() if isinstance(each, dict) and "default" in each]
    return schema | {"required": [name for name in required if name not in defaulted]}
