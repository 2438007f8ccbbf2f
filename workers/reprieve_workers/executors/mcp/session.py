"""One warm connection to one MCP server."""

import asyncio
import logging
import re
from collections.abc import Callable, Mapping
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from typing import NamedTuple

import httpx2
from mcp import Client, MCPError
from mcp.client.subscriptions import ListenNotSupportedError, SubscriptionLost
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError
from mcp_types import CallToolResult, Tool, ToolListChangedNotification
from pydantic import ValidationError

from reprieve_policies.quantities import format_duration
from reprieve_scheduler.settings.mcp_file import expand
from reprieve_scheduler.settings.servers import McpServer
from reprieve_workers.executors.mcp.definitions import INSIDE_WORKER
from reprieve_workers.executors.mcp.http_errors import MAYBE_FORGOTTEN, OUTAGE
from reprieve_workers.executors.mcp.results import as_output
from reprieve_workers.executors.mcp.transports import over_http, over_stdio
from reprieve_workers.processes.confinement import Confinement
from reprieve_workers.processes.guardian import Guardian
from reprieve_workers.processes.namespaces import Namespaces
from reprieve_workers.processes.server_process import ServerProcess
from reprieve_workers.runtime.execution import Execution
from reprieve_workers.tools.authoring.context import DependencyError, ToolError

# The SDK logs each failure with a traceback and the URL, which may hold a key. Outcomes report them.
logging.getLogger("mcp").setLevel(logging.CRITICAL)

_PROBE_SECONDS = 3
_LISTEN_AGAIN_SECONDS = 5
_MOST_PAGES = 1000
_LONGEST_ERROR = 2000


class Forgotten(DependencyError):
    """The server no longer knows this connection, and did not run the call."""


class Launch(NamedTuple):
    """Where a server starts, and with what."""

    folder: Path
    variables: Mapping[str, str]
    """These fill in ${NAME} in its settings."""
    environment: Mapping[str, str]
    confinement: Confinement | Namespaces | None = None


class Session:
    def __init__(self, name: str, server: McpServer, guardian: Guardian, launch: Launch) -> None:
        self._name, self._server = name, server
        self.on_tools_changed: Callable[[], None] = lambda: None
        self._process: ServerProcess | None = None
        self._client: Client | None = None
        self._failure: str | None = None
        self._settled, self._closing = asyncio.Event(), asyncio.Event()
        self._calls = 0
        self._maybe_stuck = self._retired = False
        self._probing = asyncio.Lock()
        # The SDK's client must be entered and left by one task, and no call lasts long enough.
        self._holder = asyncio.create_task(self._hold(guardian, launch))

    @property
    def was_up(self) -> bool:
        return self._client is not None

    async def is_sound(self) -> bool:
        """A server that ignores cancellation may still be stuck in an earlier call, so it is asked."""
        async with self._probing:
            if self._maybe_stuck and self._client and (self._process or self._server.sse):
                # A run's state is worth a longer wait than a restart is.
                patience = self._server.startup if self._server.stateful else _PROBE_SECONDS
                try:
                    await asyncio.wait_for(self._client.list_tools(), patience)
                except (TimeoutError, MCPError, ValidationError):
                    self._retired = True
                self._maybe_stuck = False
        return not (self._retired or self._closing.is_set() or (self._process and not self._process.alive))

    async def retire(self) -> None:
        """Close once its calls have ended: it may be busy with a healthy one, not stuck."""
        self._retired = True
        if not self._calls:
            await self.close()

    async def close(self) -> None:
        self._closing.set()
        if not self._settled.is_set():
            self._holder.cancel()
        await asyncio.wait([self._holder])

    async def ready(self) -> Client:
        await self._settled.wait()
        if not self._client:
            raise DependencyError(f"the MCP server {self._name} is not up: {self._failure}")
        return self._client

    async def tools(self) -> list[Tool]:
        client = await self.ready()
        try:
            async with asyncio.timeout(self._server.startup):
                return await _all_pages(client)
        except Exception as error:
            cause = await self._explain(error)
            raise DependencyError(f"the MCP server {self._name} did not list its tools: {cause}") from None

    async def call(self, tool: str, execution: Execution) -> CallToolResult:
        async def on_progress(progress: float, total: float | None, message: str | None) -> None:
            count = f"{progress:g}/{total:g}" if total else f"{progress:g}"
            execution.output.write(as_output(f"[{count}] {message or ''}".rstrip()) + "\n")

        client = await self.ready()
        self._calls += 1
        try:
            return await client.call_tool(tool, execution.args, progress_callback=on_progress)
        except asyncio.CancelledError:
            self._maybe_stuck = True
            raise
        except ConnectionClosedError as error:
            cause = await self._explain(error)
            # Each streamable HTTP request stands alone, and others may be under way.
            if self._process or self._server.sse:
                self._closing.set()
            raise DependencyError(f"the MCP server {self._name} went away: {cause}") from None
        except MCPError as error:
            answer = f"the MCP server {self._name} answered: {str(error)[:_LONGEST_ERROR]}"
            if await _has_forgotten(client, error):
                self._retired = True
                raise Forgotten(answer) from None
            raise (DependencyError if error.code == OUTAGE else ToolError)(answer) from None
        except ValidationError as error:
            where = ".".join(map(str, error.errors()[0]["loc"][:2]))
            raise ToolError(f"the tool ran, but its result is not valid MCP, at {where}") from None
        except RuntimeError as error:
            raise ToolError(f"the MCP server {self._name} gave no usable result: {error}") from None
        finally:
            self._calls -= 1
            if self._retired and not self._calls:
                self._closing.set()

    async def _hold(self, guardian: Guardian, launch: Launch) -> None:
        server, env = self._server, launch.variables
        try:
            async with AsyncExitStack() as cleanup:
                try:
                    if server.url:
                        headers = {k: expand(v.get_secret_value(), env) for k, v in server.headers.items()}
                        transport = over_http(expand(server.url.get_secret_value(), env), headers, server.sse)
                    else:
                        own = {k: expand(v.get_secret_value(), env) for k, v in server.env.items()}
                        argv = [expand(word, env) for word in server.command]
                        cwd = launch.folder / expand(server.cwd or ".", env)
                        variables = {**launch.environment, **own, INSIDE_WORKER: "1"}
                        self._process = ServerProcess(guardian, argv, variables, cwd, launch.confinement)
                        transport = over_stdio(await cleanup.enter_async_context(self._process))
                    async with (
                        asyncio.timeout(server.startup) as patience,
                        Client(
                            transport, validate_tool_results=False, cache=None, message_handler=self._hear
                        ) as client,
                    ):
                        if self._process or server.sse:
                            # Until a request is answered, an error without an id is put down to the greeting.
                            with suppress(MCPError, ValidationError):
                                await client.list_tools()
                        patience.reschedule(None)
                        self._client = client
                        self._settled.set()
                        self.on_tools_changed()  # A server that was restarted may have been upgraded.
                        cleanup.callback(asyncio.create_task(self._listen(client)).cancel)
                        await self._closing.wait()
                except Exception as error:
                    self._failure = await self._explain(error)
        finally:
            self._closing.set()
            self._settled.set()

    async def _hear(self, message: object) -> None:
        if isinstance(message, ToolListChangedNotification):
            self.on_tools_changed()

    async def _listen(self, client: Client) -> None:
        """From revision 2026-07-28, a server announces changes only to a client that has subscribed."""
        tools = client.server_capabilities.tools
        with suppress(ListenNotSupportedError):
            while tools and tools.list_changed and not self._server.stateful:
                with suppress(MCPError, SubscriptionLost):
                    async with client.listen(tools_list_changed=True) as changes:
                        self.on_tools_changed()  # Changes made before now are not replayed.
                        async for _ in changes:
                            self.on_tools_changed()
                await asyncio.sleep(_LISTEN_AGAIN_SECONDS)

    async def _explain(self, error: BaseException) -> str:
        if self._process and (death := await self._process.cause_of_death()):
            return death
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, TimeoutError):
            return f"no answer in {format_duration(self._server.startup)} (its startup setting)"
        if isinstance(error, httpx2.HTTPStatusError):
            return f"HTTP {error.response.status_code} {error.response.reason_phrase}"
        return re.sub(r"https?://\S+", "its url", str(error))[:_LONGEST_ERROR] or type(error).__name__


async def _all_pages(client: Client) -> list[Tool]:
    """An empty cursor is a cursor, but some servers mean "no more" by it, and then repeat or refuse."""
    tools: dict[str, Tool] = {}
    cursor, seen = None, set[str | None]()
    while cursor not in seen:
        if len(seen) == _MOST_PAGES:
            raise ValueError(f"its list goes on past {_MOST_PAGES} pages")
        seen.add(cursor)
        try:
            page = await client.list_tools(cursor=cursor)
        except MCPError as error:
            if cursor != "" or error.code == OUTAGE or isinstance(error, ConnectionClosedError):
                raise
            break
        tools |= {tool.name: tool for tool in page.tools}
        cursor = page.next_cursor
    return list(tools.values())


async def _has_forgotten(client: Client, error: MCPError) -> bool:
    """Many servers refuse an unknown session as they do a bad call, so a harmless request decides."""
    if isinstance(error, SessionNotFoundError):
        return True
    if error.code == MAYBE_FORGOTTEN:
        try:
            await client.list_tools()
        except MCPError as again:
            return again.code == MAYBE_FORGOTTEN
    return False
