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


def require_url_for_token(settings: Settings) -> None:
    """Without one, the token's holder would get a local stack, and all the rights of its Redis."""
    if settings.token and settings.token.get_secret_value().strip() and not (settings.url or "").strip():
        raise SettingsError(
            "token needs a url: set REPRIEVE_URL, or pass url=, to the address of `reprieve serve`. "
            "To use Redis itself, unset REPRIEVE_TOKEN"
        )


class AsyncClient:
    """Starts and finds runs. It connects at its first use, and leaving its `with` closes it.

    A `Client` is safe to share between threads, but not across a fork: make a new one in the child. Under
    gevent it needs `patch_all(thread=False, queue=False)`. An `AsyncClient` has the same methods, awaited,
    and belongs to the event loop that first uses it. Its `backend` is private.

    redis_url: by default the setting, or else the Redis of the nearest or latest `reprieve up`.
    settings: any others, which outrank REPRIEVE_* variables, .env and reprieve.toml. With `url` and `token`
      it talks to `reprieve serve` in place of Redis.

    Raises SettingsError for a bad setting. Any method raises Unreachable while Redis or the server is away,
    and NewerFormat if a later release wrote the data there.
    """

    def __init__(self, redis_url: str | None = None, *, _role: Role = "agent", **settings: Any) -> None:
        if redis_url:  # As an argument, it also outranks a url that is not one.
            settings = {"url": None, "redis_url": redis_url} | settings
        given = Settings(**settings)
        if not redis_url or settings.get("token"):  # As an argument, redis_url outranks such a token too.
            require_url_for_token(given)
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

        A run that no client has held or used for `abandon_after` closes by itself, but not while it has a job
        with a hard limit.

        workspace: its folder, as workers see it. By default the current one, or that of the run it resumes.
          With a `url`, where the token may not work in the current one, its own default stands in for it.
        source: instead, a fresh folder of its own, which closing the run deletes. It is made before this
          returns, from {"git": URL, "ref": REF}, {"snapshot": ID} or {"empty": True}. `ref` is an optional
          branch, tag or commit. Only commits are cloned, without submodules or LFS files: for uncommitted
          work, start from the snapshot that `upload_folder` makes.
        budget: its limits. By default it has none.
        agent: a name to group runs by, in Flower and the report.
        env: variables to lay over the worker's. They are stored in Redis with the run.
        pin: keep its shell calls on one worker.
        resume: the id of a landed run. This one takes over its workspace, agent, `env` and shell state, but
          not its budget, and has its landing as `resumed`. A workspace that it owned is copied.
        name: if an open run has this name, that one is returned. It keeps its agent, budget and priority,
          with a warning on the `reprieve.client` logger if others are stated here.
        tenant: whose it is, which outranks the setting.
        priority: "low" lets other runs go first. Its children, and runs that resume it, inherit that.

        Raises UsageError if the workspace or tenant will not do, the run to resume has not landed, or the
        open run of that `name` has another `workspace`, `source`, `env` or `pin` than is stated here. For a
        source it also raises UsageError if that cannot be cloned or no worker is ready, NotFound for a
        snapshot, and as `Run.snapshot` does.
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
        """Return a handle on the run with this `run_id`, from any process. Leaving its `with` only detaches.

        A closed run can still be read, for as long as `retention`. Raises NotFound.
        """
        return await held(await self.backend.attach(ids.checked(run_id)), owner=False)

    async def runs(self) -> list[RunInfo]:
        """Return the open runs, oldest first. A client that has a tenant sees only that tenant's."""
        return await self.backend.runs()

    async def tools(self) -> list[ToolInfo]:
        """Return the tools that workers have published, or those that the client's tenant has."""
        return await self.backend.tools()

    async def upload_folder(self, path: str | os.PathLike[str], *, tenant: str | None = None) -> str:
        """Make a snapshot of the folder at `path` on this machine, ignored files too, and return its id.

        In a run that starts from it, links and virtual environments point to the run's own copy.

        tenant: whose it is, which outranks the setting.

        Raises TooLarge past `workspaces.max_size`, TreeError if it cannot be read, and StoreError.
        """
        from reprieve.client import local_folders

        return await local_folders.upload(self.backend, path, tenant)

    async def download_snapshot(self, id: str, path: str | os.PathLike[str]) -> None:
        """Unpack the snapshot `id` on this machine, wholly or not at all.

        path: a new or empty folder.

        Raises NotFound, TreeError if it cannot be unpacked, and StoreError.
        """
        from reprieve.client import local_folders

        await local_folders.download(self.backend, id, path)

    async def delete_snapshot(self, id: str) -> None:
        """Delete the snapshot `id`. Runs that started from it go on. Raises NotFound or StoreError."""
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
