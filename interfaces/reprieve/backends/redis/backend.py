"""Starts and finds runs, for a principal who may."""

import os
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from reprieve.backends.redis.run import RedisRun
from reprieve.client.backend import Backend, Principal, Role, RunRequest, SnapshotBackend
from reprieve.client.once import nonce
from reprieve.client.owned import snapshot
from reprieve_policies.limits.rules import Rules
from reprieve_scheduler import ids
from reprieve_scheduler.dispatch import sources, tenancy
from reprieve_scheduler.dispatch.connection import Connection
from reprieve_scheduler.dispatch.runs import start_run
from reprieve_scheduler.dispatch.toolspec import ToolInfo
from reprieve_scheduler.encoding import prepare_to_parse
from reprieve_scheduler.errors import UsageError
from reprieve_scheduler.ledger.messages import Notice, Submitted
from reprieve_scheduler.ledger.records import RunIdentity, RunRecord, View
from reprieve_scheduler.results.facts import RunInfo
from reprieve_scheduler.settings.model import Settings

if TYPE_CHECKING:
    from reprieve_scheduler.dispatch.listing import UnfinishedCall


def connect(settings: Settings, role: Role) -> Backend:
    if role != "operator":  # A command makes one call at most, so it has no other callers to hold up.
        import_module("reprieve_scheduler.dispatch.schema_checks")
        prepare_to_parse(Submitted, Notice, View)
    return RedisBackend(Connection(settings), Principal(role, settings.tenant))


class RedisBackend:
    def __init__(self, connection: Connection, principal: Principal) -> None:
        self.connection, self._principal = connection, principal
        self._trusted = principal.role != "token"
        self._scope = principal.tenant if self._trusted else principal.tenant or ""

    def acting_for(self, principal: Principal) -> Backend:
        return RedisBackend(self.connection, principal)

    def _scope_for(self, tenant: str | None) -> str | None:
        if tenant not in (None, self._scope) and not self._trusted:
            raise UsageError("the token says whose a run or a snapshot is: leave out tenant")
        if tenant == "":
            raise UsageError("tenant is empty: give a tenant's name, or None")
        return tenant or self._scope

    async def start_run(self, request: RunRequest) -> RedisRun:
        if request.priority not in (None, "normal", "low"):
            raise UsageError(f'priority must be "normal" or "low", not {request.priority!r}')
        scope, earlier, landing = self._scope_for(request.tenant), None, None
        if request.resume:
            earlier = (await self.connection.ledger.read_run(ids.checked(request.resume), scope)).run
            if not (landing := await (await self._reached(earlier)).landing()):
                raise UsageError(f"run {earlier.id} has nothing to resume from: call its land() first")
        tenant = earlier.tenant if earlier else scope or None
        source, owned, folder = await self._source_for(request, earlier, tenant), None, ""
        if source:
            owned = sources.owned_record(await self.connection.dispatcher.catalog(fresh=True), source, tenant)
            place = ids.workspace_hash(sources.in_words(source, with_ref=False))
        else:
            given = request.workspace or (earlier.workspace if earlier else ".")
            place = ids.workspace_hash(folder := await self._folder_for(request, given, tenant))
        goes_on = earlier is not None and source is not None and not request.source
        identity = RunIdentity(
            workspace=folder,
            place=earlier.place if earlier and goes_on else place,
            source=sources.in_words(source) if source else None,
            agent=request.agent or (earlier.agent if earlier else None),
            pin=bool(request.pin),
            priority="low" if "low" in (request.priority, earlier and earlier.priority) else None,
            resumes=request.resume,
            name=request.name,
            tenant=tenant,
        )
        same_folder = earlier is not None and folder == earlier.workspace
        started = await start_run(
            self.connection,
            identity,
            request.budget,
            request.env,
            same_folder,
            abandon_after=request.abandon_after,
            nonce=nonce("start", self._scope, request),
            owned=owned,
        )
        if started.env is not None:
            _require_same(request, identity, started.run, started.env)
        run = await self._reached(started.run)
        run.resumed = landing
        return run

    async def _folder_for(
        self, request: RunRequest, given: str | os.PathLike[str], tenant: str | None
    ) -> str:
        here = request.callers_folder
        if here and await tenancy.is_for_token(self.connection, here, tenant):
            given = Path(here, given)
        local = self._principal.role == "local"
        return await tenancy.workspace_for(self.connection, given, tenant, trusted=self._trusted, local=local)

    async def _source_for(
        self, request: RunRequest, earlier: RunRecord | None, tenant: str | None
    ) -> dict[str, str] | None:
        if request.source is None:
            if not (earlier and earlier.source and not request.workspace):
                return None
            return {
                "snapshot": await snapshot(await self._reached(earlier), with_source=True),
                "with_source": "yes",
            }
        if request.workspace:
            raise UsageError("a run with a source gets a workspace of its own: leave out one of the two")
        source = {name: str(value) for name, value in sources.checked_source(request.source).items()}
        if path := sources.local_path(source.get("git", "")):
            source["git"] = await self._folder_for(request, path, tenant)
        elif tenant:
            await tenancy.rule_of(self.connection.dispatcher, tenant, trusted=self._trusted)
        tenancy.require_sandbox_if_set(
            await self.connection.dispatcher.catalog(fresh=True), self.connection.settings
        )
        return source

    async def attach(self, run_id: str) -> RedisRun:
        # A run's owner and folder never change, and its last call found the catalog current.
        if (run := self.connection.holds.lingering(run_id)) and self._scope == (run.tenant or ""):
            return await self._reached(run, fresh=False)
        return await self._reached((await self.connection.ledger.read_run(run_id, self._scope)).run)

    async def _reached(self, run: RunRecord, fresh: bool = True) -> RedisRun:
        # A trusted client may have started a run with no tenant in a tenant's folder.
        if not (self._trusted or run.tenant or run.source):
            tenancy.require_open_to_token(
                await self.connection.dispatcher.catalog(fresh=fresh), run.workspace
            )
        await self.connection.holds.start()
        return RedisRun(self.connection, self._principal, run)

    async def runs(self) -> list[RunInfo]:
        from reprieve_scheduler.dispatch.listing import open_runs

        found = await open_runs(self.connection.ledger, self._scope)
        if self._scope != "":
            return found
        catalog = await self.connection.dispatcher.catalog(fresh=True)
        closed = {
            folder: tenancy.why_closed_to_token(catalog, folder)
            for folder in {run.workspace for run in found}
        }
        return [run for run in found if run.owned or not closed[run.workspace]]

    async def unfinished(self) -> list["UnfinishedCall"]:
        from reprieve_scheduler.dispatch.listing import unfinished_calls

        found = await unfinished_calls(self.connection.ledger, self._scope)
        if self._scope != "":
            return found
        reached = {run.id for run in await self.runs()}
        return [call for call in found if call.run in reached]

    async def tools(self) -> list[ToolInfo]:
        if self._scope:
            await tenancy.rule_of(self.connection.dispatcher, self._scope, trusted=self._trusted)
        return (await self.connection.dispatcher.catalog(fresh=True)).listing(self._scope)

    async def snapshots(self, tenant: str | None = None) -> SnapshotBackend:
        from reprieve.backends.redis.snapshots import StoredSnapshots
        from reprieve_scheduler.trees.snapshots import Snapshots

        if scope := self._scope_for(tenant):
            await tenancy.rule_of(self.connection.dispatcher, scope, trusted=self._trusted)
        return StoredSnapshots(Snapshots(await self.connection.store(), scope, reaches_all=scope is None))

    async def rules(self, *, fresh: bool = False) -> Rules:
        return (await self.connection.dispatcher.catalog(fresh=fresh)).rules

    async def check_workspace(self, workspace: str, unread: Sequence[Path] = ()) -> None:
        catalog = await self.connection.dispatcher.catalog(fresh=True)
        tenancy.check_served_folder(catalog, self.connection.settings, workspace, unread, self._scope == "")

    async def flush(self) -> None:
        await self.connection.holds.send_last_notes()

    async def close(self) -> None:
        await self.connection.close()


def _require_same(request: RunRequest, asked: RunIdentity, run: RunRecord, env: dict[str, str]) -> None:
    """For a request that found its name taken by an open run. What it did not state is no conflict."""
    conflicts = {
        "workspace": request.workspace and asked.workspace != run.workspace,
        "source": request.source and asked.source != run.source,
        "env": request.env is not None and dict(request.env) != env,
        "pin": request.pin is not None and bool(request.pin) != run.pin,
    }
    if other := " and ".join(argument for argument, differs in conflicts.items() if differs):
        raise UsageError(
            f"run {request.name!r} is already open as {run.id}, with another {other}: "
            "leave that out to go on with it, use another name, or close it first"
        )
