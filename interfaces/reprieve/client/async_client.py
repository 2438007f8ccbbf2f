"""The client. `Client` is this class, run on a thread of its own."""

import logging
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from reprieve.client.async_run import AsyncRun, hold_run
from reprieve_policies.limits.budget import Budget
from reprieve_scheduler import ids
from reprieve_scheduler.dispatch.connection import Connection
from reprieve_scheduler.dispatch.runs import start_run
from reprieve_scheduler.dispatch.toolspec import ToolInfo
from reprieve_scheduler.errors import ReprieveError, UsageError
from reprieve_scheduler.ledger.records import RunIdentity
from reprieve_scheduler.results.landing import landing_from
from reprieve_scheduler.settings.model import Settings

log = logging.getLogger("reprieve.client")


class AsyncClient:
    """Keyword arguments are settings, and outrank REPRIEVE_* variables, .env and reprieve.toml."""

    def __init__(self, redis_url: str | None = None, **settings: Any) -> None:
        self._connection = Connection(Settings(**settings, **({"redis_url": redis_url} if redis_url else {})))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Disconnect. Runs stay open until they are closed or abandoned."""
        await self._connection.close()

    async def start_run(
        self,
        workspace: str | os.PathLike[str] | None = None,
        *,
        budget: Budget | None = None,
        agent: str | None = None,
        env: Mapping[str, str] | None = None,
        pin: bool = False,
        resume: str | None = None,
        name: str | None = None,
    ) -> AsyncRun:
        """Open a run in `workspace`, by default the current folder or that of the run it resumes.

        If an open run already has this `name`, that one is returned as it is, with a logged warning
        if it differs from what was asked for.
        """
        earlier = landing = None
        if resume:
            earlier = await self._connection.ledger.read_run(ids.checked(resume))
            landing = await self._connection.ledger.read_landing(resume, with_results=True)
            if not landing:
                raise UsageError(f"run {resume} has nothing to resume from: call its land() first")
        folder = (
            earlier.run.workspace if earlier and not workspace else str(Path(workspace or ".").absolute())
        )
        folder = os.path.normpath(folder)
        identity = RunIdentity(
            workspace=folder,
            place=ids.place_of(folder),
            agent=agent or (earlier.run.agent if earlier else None),
            pin=bool(pin),
            resumes=resume,
            name=name,
        )
        same_folder = earlier is not None and folder == earlier.run.workspace
        started = await start_run(self._connection, identity, budget, env, inherit_shell=same_folder)
        if started.env is not None:
            differs = {
                "workspace": workspace and folder != started.run.workspace,
                "agent": agent and agent != started.run.agent,
                "env": env is not None and dict(env) != started.env,
                "budget": budget and budget != started.run.budget,
                "pin": pin and not started.run.pin,
            }
            if ignored := ", ".join(argument for argument, other in differs.items() if other):
                log.warning(
                    "run %r is already open as %s, and keeps its own %s", name, started.run.id, ignored
                )
        run = await hold_run(self._connection, started.run, owner=True)
        run.resumed = landing_from(landing) if landing else None
        return run

    async def attach(self, run_id: str) -> AsyncRun:
        """A handle on an existing run, from any process. Leaving it only detaches."""
        with suppress(ReprieveError):
            # So that a program which only looks, now and then, still sees dead workers' calls resolved.
            await self._connection.ledger.sweep()
        state = await self._connection.ledger.read_run(ids.checked(run_id))
        return await hold_run(self._connection, state.run, owner=False)

    async def tools(self) -> list[ToolInfo]:
        """The tools that workers have published."""
        return (await self._connection.dispatcher.catalog(fresh=True)).listing()
