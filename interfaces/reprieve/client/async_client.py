"""The client. `Client` is this class, run on a thread of its own."""

import logging
import math
import os
from collections.abc import Mapping
from contextlib import suppress
from importlib import import_module
from typing import TYPE_CHECKING, Any, Self

from reprieve.client.async_run import AsyncRun, hold_run
from reprieve_policies.limits.budget import Budget
from reprieve_policies.limits.tenants import Priority
from reprieve_scheduler import ids
from reprieve_scheduler.dispatch.connection import Connection
from reprieve_scheduler.dispatch.runs import start_run
from reprieve_scheduler.dispatch.tenancy import require_open_to_token, rule_of, workspace_for
from reprieve_scheduler.dispatch.toolspec import ToolInfo
from reprieve_scheduler.errors import ReprieveError, UsageError
from reprieve_scheduler.ledger.records import RunIdentity, RunRecord
from reprieve_scheduler.results.landing import landing_from
from reprieve_scheduler.settings.model import Settings

if TYPE_CHECKING:
    from reprieve_scheduler.dispatch.listing import RunInfo

log = logging.getLogger("reprieve.client")

LISTING_BYTES = 4 * 2**20
"""The results in one listing for the holder of a token, who shares its server's memory and time."""


class AsyncClient:
    """Keyword arguments are settings, and outrank REPRIEVE_* variables, .env and reprieve.toml."""

    def __init__(self, redis_url: str | None = None, **settings: Any) -> None:
        import_module("reprieve_scheduler.dispatch.schema_checks")  # Or the first call would wait for it.
        self._connection = Connection(Settings(**settings, **({"redis_url": redis_url} if redis_url else {})))
        self._scope = self._connection.settings.tenant
        """Whose runs it sees: one tenant's, with "" those that have no tenant, and with None everyone's."""
        self._trusted = True
        """False if it acts for the holder of a token, on another client's connection."""
        self._local = False
        """True if its stack serves this program alone."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Disconnect. Runs stay open until they are closed or abandoned."""
        if self._trusted:
            await self._connection.close()

    async def start_run(
        self,
        workspace: str | os.PathLike[str] | None = None,
        *,
        budget: Budget | None = None,
        agent: str | None = None,
        env: Mapping[str, str] | None = None,
        pin: bool | None = None,
        resume: str | None = None,
        name: str | None = None,
        tenant: str | None = None,
        priority: Priority | None = None,
    ) -> AsyncRun:
        """Open a run in `workspace`, by default the current folder or that of the run it resumes.

        If an open run already has this `name`, that one is returned as it is. Raises UsageError if it has
        another `workspace`, `env` or `pin` than is stated here. `tenant` outranks the setting of that name.
        """
        scope = self._scope if tenant is None else tenant
        if not self._trusted and scope != self._scope:
            raise UsageError("the token says whose a run is: leave out tenant")
        if tenant == "":
            raise UsageError("tenant is empty: give a tenant's name, or None")
        if priority not in (None, "normal", "low"):
            raise UsageError(f'priority must be "normal" or "low", not {priority!r}')
        earlier = landing = None
        if resume:
            earlier = await self._connection.ledger.read_run(ids.checked(resume), scope)
            await self._require_reach(earlier.run)
            room = math.inf if self._trusted else LISTING_BYTES
            landing = await self._connection.ledger.read_landing(resume, room=room)
            if not landing:
                raise UsageError(f"run {resume} has nothing to resume from: call its land() first")
        tenant = earlier.run.tenant if earlier else scope or None
        given = workspace or (earlier.run.workspace if earlier else ".")
        folder = await workspace_for(
            self._connection, given, tenant, trusted=self._trusted, local=self._local
        )
        identity = RunIdentity(
            workspace=folder,
            place=ids.workspace_hash(folder),
            agent=agent or (earlier.run.agent if earlier else None),
            pin=bool(pin),
            priority="low" if "low" in (priority, earlier and earlier.run.priority) else None,
            resumes=resume,
            name=name,
            tenant=tenant,
        )
        same_folder = earlier is not None and folder == earlier.run.workspace
        started = await start_run(self._connection, identity, budget, env, inherit_shell=same_folder)
        if started.env is not None:
            had = started.run
            conflicts = {
                "workspace": workspace and folder != had.workspace,
                "env": env is not None and dict(env) != started.env,
                "pin": pin is not None and bool(pin) != had.pin,
            }
            if other := " and ".join(argument for argument, differs in conflicts.items() if differs):
                raise UsageError(
                    f"run {name!r} is already open as {had.id}, with another {other}: "
                    "leave that out to go on with it, use another name, or close it first"
                )
            kept = {
                "agent": agent and agent != had.agent,
                "budget": budget and budget != had.budget,
                "priority": priority and priority != (had.priority or "normal"),
            }
            if other := " and ".join(argument for argument, differs in kept.items() if differs):
                log.warning("run %r is already open as %s, and keeps its own %s", name, had.id, other)
        run = await self._hold(started.run, owner=True)
        run.resumed = landing_from(landing) if landing else None
        return run

    async def attach(self, run_id: str) -> AsyncRun:
        """A handle on an existing run, from any process. Leaving it only detaches."""
        with suppress(ReprieveError):
            # So that a program which only looks, now and then, still sees dead workers' calls resolved.
            await self._connection.ledger.sweep()
        state = await self._connection.ledger.read_run(ids.checked(run_id), self._scope)
        return await self._hold(state.run, owner=False)

    async def _require_reach(self, record: RunRecord) -> None:
        """A trusted client may have started a run with no tenant in a tenant's folder."""
        if not (self._trusted or record.tenant):
            require_open_to_token(await self._connection.dispatcher.catalog(fresh=True), record.workspace)

    async def _hold(self, record: RunRecord, owner: bool) -> AsyncRun:
        await self._require_reach(record)
        run = await hold_run(self._connection, record, owner)
        if not self._trusted:
            run._by_token = True
            run._actor = f"token:{self._scope}" if self._scope else "token"
            run._room = LISTING_BYTES
        return run

    async def runs(self) -> "list[RunInfo]":
        """The open runs, oldest first. A client that has a tenant sees only that tenant's."""
        from reprieve_scheduler.dispatch.listing import open_runs

        return await open_runs(self._connection.ledger, self._scope)

    async def tools(self) -> list[ToolInfo]:
        """The tools that workers have published, or those that its tenant has."""
        if self._scope:
            await rule_of(self._connection.dispatcher, self._scope, trusted=self._trusted)
        return (await self._connection.dispatcher.catalog(fresh=True)).listing(self._scope)
