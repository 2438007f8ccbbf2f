"""Snapshots' archives, by way of the server."""

from collections.abc import AsyncIterator

from reprieve.backends.http.server import STORES_DELAY, Request, Server
from reprieve_scheduler.ids import checked_snapshot


class HttpSnapshots:
    def __init__(self, server: Server, tenant: str | None) -> None:
        self._server, self._tenant = server, tenant

    async def put(self, archive: AsyncIterator[bytes]) -> str:
        request = Request("POST", "/snapshots", {"tenant": self._tenant}, content=archive)
        return (await self._server.try_once(dict[str, str], request, STORES_DELAY))["id"]

    def get(self, id: str) -> AsyncIterator[bytes]:
        return self._server.stream(Request("GET", f"/snapshots/{checked_snapshot(id)}"))

    async def delete(self, id: str) -> None:
        await self._server.ask(None, Request("DELETE", f"/snapshots/{checked_snapshot(id)}"), STORES_DELAY)
