"""Tells clients when the tools that they listed have changed."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from mcp.server.session import ServerSession
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler, ToolsListChanged
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from reprieve.mcp_server.tasks import Context
from reprieve_scheduler.errors import ReprieveError

_LOOK_EVERY = 2
_LONGEST_SEND = 1
# We are not told when a session ends, so only the latest are remembered.
_MOST_SESSIONS = 1024


class ToolChanges:
    def __init__(self, read: Callable[[], Awaitable[object]], current: object) -> None:
        """`read` gives all that the lists depend on."""
        self._read, self._current = read, current
        self._bus = InMemorySubscriptionBus()
        self.listen = ListenHandler(self._bus)
        self._sessions: dict[str | None, ServerSession] = {}
        """Clients of the revisions before subscriptions, which are told without asking."""
        self._watching = asyncio.create_task(self._keep_looking())

    async def note_listing(self, context: Context) -> None:
        id = context.request.headers.get("mcp-session-id") if context.request else None
        self._sessions.pop(id, None)
        try:
            await self._look()
        finally:
            if context.protocol_version not in MODERN_PROTOCOL_VERSIONS:
                self._sessions[id] = context.session
                if len(self._sessions) > _MOST_SESSIONS:
                    del self._sessions[next(iter(self._sessions))]

    async def _keep_looking(self) -> None:
        while True:
            await asyncio.sleep(_LOOK_EVERY)
            with suppress(ReprieveError):
                await self._look()

    async def _look(self) -> None:
        if (tools := await self._read()) != self._current:
            self._current = tools
            await self._bus.publish(ToolsListChanged())
            # One client that has gone, or has stopped reading, must not keep the news from the others.
            sends = [each.send_tool_list_changed() for each in self._sessions.values()]
            await asyncio.gather(
                *(asyncio.wait_for(each, _LONGEST_SEND) for each in sends), return_exceptions=True
            )
