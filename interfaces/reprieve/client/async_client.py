"""The client. `Client` is this class, run on a thread of its own."""

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from reprieve.client.async_run import AsyncRun, open_run
from reprieve_policies.limits.budget import Budget
from reprieve_scheduler import ids
from reprieve_scheduler.dispatch.connection import Connection
from reprieve_scheduler.dispatch.toolspec import ToolInfo
from reprieve_scheduler.errors import ReprieveError, UsageError
from reprieve_scheduler.results.landing import landing_from
from reprieve_scheduler.settings.model import Settings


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

        If an open run already has this `name`, that one is returned as it is.
        """
        earlier, landing = {}, None
        if resume:
            state = await self._connection.ledger.apply(
                "read_run", run=ids.checked(resume), with_landing=True
            )
            if "landing" not in state:
                raise UsageError(f"run {resume} has nothing to resume from: call its land() first")
            earlier, landing = state["run"], landing_from(json.loads(state["landing"]))
        folder = earlier["workspace"] if earlier and not workspace else str(Path(workspace or ".").absolute())
        folder = os.path.normpath(folder)
        run = await open_run(
            self._connection,
            budget,
            env,
            inherit_shell=folder == earlier.get("workspace"),
            workspace=folder,
            place=ids.place_of(folder),
            agent=agent or earlier.get("agent"),
            pin=pin,
            resumes=resume,
            name=name,
        )
        run.resumed = landing
        return run

    async def attach(self, run_id: str) -> AsyncRun:
        """A handle on an existing run, from any process. Leaving it only detaches."""
        with suppress(ReprieveError):
            # So that a program which only looks, now and then, still sees dead workers' calls resolved.
            await self._connection.ledger.sweep()
        record = (await self._connection.ledger.apply("read_run", run=ids.checked(run_id)))["run"]
        return await AsyncRun._holding(self._connection, record, owner=False)

    async def tools(self) -> list[ToolInfo]:
        """The tools that workers have published."""
        return (await self._connection.dispatcher.catalog(fresh=True)).listing()
