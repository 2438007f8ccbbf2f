"""Starts and finds runs. The token says whose they are."""

import asyncio
import os
import weakref
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from reprieve.backends.http.notes import Notes
from reprieve.backends.http.run import HttpRun, in_path
from reprieve.backends.http.server import Request, Server, new_key
from reprieve.backends.http.snapshots import HttpSnapshots
from reprieve.client.backend import Backend, Principal, RunRequest
from reprieve.client.wire import ServerLimits
from reprieve_policies.limits.rules import Rules, StoreRule
from reprieve_scheduler.dispatch.listing import UnfinishedCall
from reprieve_scheduler.dispatch.runs import check_start
from reprieve_scheduler.dispatch.sources import checked_source
from reprieve_scheduler.dispatch.toolspec import ToolInfo
from reprieve_scheduler.errors import NotFound, UsageError
from reprieve_scheduler.results.facts import RunInfo
from reprieve_scheduler.settings.model import Settings


class HttpBackend:
    def __init__(self, url: str, settings: Settings) -> None:
        self.server = Server(url, settings.token)
        self.notes = Notes(self.server)
        self._tenant = settings.tenant
        self._abandon_after = settings.abandon_after if "abandon_after" in settings.model_fields_set else None
        self._rules: Rules | None = None
        weakref.finalize(self, _close_soon, self.server, self.notes).atexit = False

    def acting_for(self, principal: Principal) -> Backend:
        if principal.tenant not in (None, self._tenant):
            raise UsageError(
                "with a url and one token, this server cannot act for other tenants: give it redis_url"
            )
        return self

    async def start_run(self, request: RunRequest) -> HttpRun:
        workspace = os.fspath(request.workspace or "")
        check_start(request.budget, request.env, workspace)
        fields = vars(request) | {
            "workspace": workspace or None,
            "source": None if request.source is None else checked_source(request.source),
            "lazily": True,
            "env": None if request.env is None else dict(request.env),
            "pin": None if request.pin is None else bool(request.pin),
            "resume": in_path("run", request.resume) if request.resume else None,
            "tenant": self._tenant if request.tenant is None else request.tenant,
            "callers_folder": _current_folder(),
            "abandon_after": request.abandon_after or self._abandon_after,
        }
        return await HttpRun.asked_for(self, Request("POST", "/runs", fields, new_key()))

    async def attach(self, run_id: str) -> HttpRun:
        run = await HttpRun.asked_for(self, Request("GET", f"/runs/{in_path('run', run_id)}"))
        if self._tenant not in (None, run.tenant):
            raise NotFound(f"no run {run_id} is of tenant {self._tenant}")
        return run

    async def runs(self) -> list[RunInfo]:
        found = await self.server.ask(list[RunInfo], Request("GET", "/runs"))
        return [run for run in found if self._tenant in (None, run.tenant)]

    async def unfinished(self) -> list[UnfinishedCall]:
        found = await self.server.ask(list[UnfinishedCall], Request("GET", "/calls"))
        return [call for call in found if self._tenant in (None, call.tenant)]

    async def tools(self) -> list[ToolInfo]:
        return await self.server.ask(list[ToolInfo], Request("GET", "/tools"))

    async def snapshots(self, tenant: str | None = None) -> HttpSnapshots:
        return HttpSnapshots(self.server, self._tenant if tenant is None else tenant)

    async def rules(self, *, fresh: bool = False) -> Rules:
        """Those that the server tells a token. The rest are defaults."""
        if fresh or not self._rules:
            limits = await self.server.ask(ServerLimits, Request("GET", "/limits"))
            self._rules = Rules(
                max_argument_size=limits.max_argument_size,
                max_argument_depth=limits.max_argument_depth,
                store=StoreRule(max_size=limits.max_size),
            )
        return self._rules

    async def check_workspace(self, workspace: str, unread: Sequence[Path] = ()) -> None:
        await (await self.start_run(RunRequest(workspace))).close()

    async def flush(self) -> None:
        await self.notes.flush()

    async def close(self) -> None:
        # Its connections went with a loop that has closed.
        if not (self.server.closed or self.server.loop is None or self.server.loop.is_closed()):
            self.server.require_usable()
            await self.notes.close()
        self.server.closed = True


def _current_folder() -> str | None:
    with suppress(FileNotFoundError):  # It has been removed.
        return str(Path.cwd())
    return None


def _close_soon(server: Server, notes: Notes) -> None:
    """For a client that was dropped unclosed, with all its runs."""
    if (loop := server.loop) and not server.closed:
        with suppress(RuntimeError):  # The loop has closed.
            loop.call_soon_threadsafe(lambda: asyncio.create_task(notes.close()))
