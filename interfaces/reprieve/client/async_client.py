"""The client. `Client` is this class, run on a thread of its own."""

import logging
import os
from collections.abc import Mapping
from typing import Any, Self

from reprieve.backends.redis.backend import connect
from reprieve.client.async_run import AsyncRun, held
from reprieve.client.backend import Backend, Role, RunBackend, RunRequest
from reprieve.client.owned import until_made
from reprieve_policies.limits.budget import Budget
from reprieve_policies.limits.tenants import Priority
from reprieve_scheduler import ids
from reprieve_scheduler.dispatch.sources import Source
from reprieve_scheduler.dispatch.toolspec import ToolInfo
from reprieve_scheduler.errors import SettingsError
from reprieve_scheduler.results.facts import RunInfo
from reprieve_scheduler.settings.model import Settings

log = logging.getLogger("reprieve.client")

TOKEN_NEEDS_URL = "token needs a url: set REPRIEVE_URL, or pass url=, to the address of `reprieve serve`"


class AsyncClient:
    """Starts and finds runs. It connects at its first use, and then belongs to that event loop.

    Keyword arguments are settings, and outrank REPRIEVE_* variables, .env and reprieve.toml. A bad one raises
    SettingsError. With `url` and `token` it talks to `reprieve serve`, and otherwise to Redis. Any method
    raises Unreachable while that is away.
    """

    def __init__(self, redis_url: str | None = None, *, _role: Role = "agent", **settings: Any) -> None:
        if redis_url:  # As an argument, it also outranks a url that is not one.
            settings = {"url": None, "redis_url": redis_url} | settings
        given = Settings(**settings)
        if settings.get("token") and not (given.url or "").strip():  # It would get all the rights of Redis.
            raise SettingsError(TOKEN_NEEDS_URL)
        self.backend = _backend(given, _role)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Disconnect. Runs stay open until they are closed or abandoned."""
        await self.backend.close()

    async def start_run(
        self,
        workspace: str | os.PathLike[str] | None = None,
        *,
        source: Source | None = None,
        budget: Budget | None = None,
        agent: str | None = None,
        env: Mapping[str, str] | None = None,
        pin: bool | None = None,
        resume: str | None = None,
        name: str | None = None,
        tenant: str | None = None,
        priority: Priority | None = None,
    ) -> AsyncRun:
        """Open a run, and return a handle on it. Leaving the handle's `with` closes the run.

        workspace: its folder, as workers see it. By default the current one, or that of the run it resumes.
          With a `url`, where the token may not work in the current one, its own default stands in for it.
        source: instead, a fresh folder of its own, which closing the run deletes. It is made from
          {"git": URL, "ref": REF}, {"snapshot": ID} or {"empty": True} before this returns.
        budget: its limits. agent: a name to group runs by. env: laid over the worker's environment.
        pin: keep its shell calls on one worker. resume: the id of a landed run to pick up from.
        name: if an open run has this name, that one is returned as it is.
        tenant: whose it is, which outranks the setting. priority: "low" lets other runs go first.

        Raises UsageError if the workspace or tenant will not do, or the open run of that `name` has another
        `workspace`, `source`, `env` or `pin` than is stated here. For a source it also raises UsageError if
        that cannot be cloned or no worker is ready, NotFound for a snapshot, and as `Run.snapshot` does.
        """
        request = RunRequest(
            workspace, budget, agent, env, pin, resume, name, tenant, priority, source=source
        )
        run = await self.backend.start_run(request)
        if name and not resume:
            await _warn_of_what_it_keeps(run, request)
        handle = await held(run, owner=True)
        if source or resume:
            await until_made(run)
        return handle

    async def attach(self, run_id: str) -> AsyncRun:
        """A handle on an existing run, from any process. Leaving it only detaches. Raises NotFound."""
        return await held(await self.backend.attach(ids.checked(run_id)), owner=False)

    async def runs(self) -> list[RunInfo]:
        """The open runs, oldest first. A client that has a tenant sees only that tenant's."""
        return await self.backend.runs()

    async def tools(self) -> list[ToolInfo]:
        """The tools that workers have published, or those that its tenant has."""
        return await self.backend.tools()

    async def upload_folder(self, path: str | os.PathLike[str], *, tenant: str | None = None) -> str:
        """Make a snapshot of a folder on this machine, ignored files too, and return its id.

        tenant: whose it is, which outranks the setting.
        Raises TooLarge past `workspaces.max_size`, TreeError if it cannot be read, and StoreError.
        """
        from reprieve.client import local_folders

        return await local_folders.upload(self.backend, path, tenant)

    async def download_snapshot(self, id: str, path: str | os.PathLike[str]) -> None:
        """Unpack a snapshot into a new or empty folder on this machine, wholly or not at all.

        Raises NotFound, TreeError if it cannot be unpacked, and StoreError.
        """
        from reprieve.client import local_folders

        await local_folders.download(self.backend, id, path)

    async def delete_snapshot(self, id: str) -> None:
        """Delete a snapshot. Runs that started from it go on. Raises NotFound or StoreError."""
        await (await self.backend.snapshots()).delete(id)


async def _warn_of_what_it_keeps(run: RunBackend, asked: RunRequest) -> None:
    """An open run that was found by its name may differ from the request."""
    actual = await run.info() if asked.budget or asked.priority else run
    stated = [field for field in ("agent", "budget", "priority") if getattr(asked, field)]
    if other := " and ".join(field for field in stated if getattr(asked, field) != getattr(actual, field)):
        log.warning("run %r is already open as %s, and keeps its own %s", asked.name, run.id, other)


def _backend(settings: Settings, role: Role) -> Backend:
    if settings.url and not settings.url.isspace():
        from reprieve.backends.http.backend import HttpBackend

        return HttpBackend(settings.url, settings)
    return connect(settings, role)
