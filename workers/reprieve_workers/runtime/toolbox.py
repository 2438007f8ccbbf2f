"""A worker's tools, and which executor runs each."""

import asyncio
import logging
import os
from collections.abc import Collection
from functools import lru_cache, partial

from reprieve_scheduler.dispatch.catalog import Catalog
from reprieve_scheduler.dispatch.offers import publish_offer, read_catalog
from reprieve_scheduler.dispatch.toolspec import ToolSpec
from reprieve_scheduler.errors import SettingsError
from reprieve_scheduler.ledger.messages import AttemptSpec, Claim
from reprieve_scheduler.ledger.store import Ledger
from reprieve_scheduler.settings.model import Settings
from reprieve_scheduler.settings.roots import Roots
from reprieve_scheduler.settings.secrets import Secrets
from reprieve_workers.runtime.execution import Execution, Executor, Result, WorkspaceOwner
from reprieve_workers.runtime.masks import Masks
from reprieve_workers.tools.authoring.context import ToolError, ending_for

log = logging.getLogger("reprieve.worker")


class Toolbox:
    def __init__(self, settings: Settings, executors: list[Executor]) -> None:
        self.catalog = Catalog(settings.rules(), {})
        self.secrets = Secrets(self.catalog.rules)
        self.masks = Masks(settings)
        self.executors = executors
        self.owner = next((each for each in executors if isinstance(each, WorkspaceOwner)), WorkspaceOwner())
        self._listings: dict[Executor, list[ToolSpec]] = {executor: [] for executor in self.executors}
        self._by_tool: dict[str, Executor] = {}
        self.roots = Roots(settings)
        self._webhooks = {name: each.url_digest for name, each in settings.webhooks().items()}
        self._outside_roots = lru_cache(1024)(self.roots.objection)

    async def start(self, categories: Collection[str]) -> None:
        rules = self.catalog.rules

        def serves(spec: ToolSpec) -> bool:
            return rules.rule_for(spec.name, spec.rule).category in categories

        async def start(executor: Executor) -> None:
            executor.offer = partial(self._take_offer, executor)
            executor.offer(await executor.start(serves))

        await asyncio.gather(*map(start, self.executors))
        for spec in filter(serves, self.catalog.tools.values()):
            if lack := self.secrets.lack_of(spec.name):
                raise SettingsError(f"{lack}: set it, or leave that tool's category to other workers")

    def _take_offer(self, executor: Executor, specs: list[ToolSpec]) -> None:
        """Makes a new catalog. Of two tools with one name, the later executor's stands."""
        for spec in specs:
            try:
                self.catalog.rules.require_category(spec.rule.category, f"tool {spec.name}")
            except ValueError as error:
                raise SettingsError(str(error)) from None
        self._listings[executor] = list(map(self._masked, specs))
        offers = [(spec, each) for each, listing in self._listings.items() for spec in listing]
        self._by_tool = {spec.name: each for spec, each in offers}
        self.catalog = Catalog(self.catalog.rules, {spec.name: spec for spec, _ in offers})

    def _masked(self, spec: ToolSpec) -> ToolSpec:
        """A server may quote its key in a description, or in its last words."""
        texts = {name: getattr(spec, name) for name in ("description", "parameters", "unavailable")}
        return spec.model_copy(update=self.masks.masker.data(texts))

    async def publish(self, ledger: Ledger, worker: str, categories: Collection[str]) -> str:
        await self.masks.publish(ledger)
        off_limits = next((each.off_limits for each in self.executors if each.off_limits), None)
        self._offer = await publish_offer(
            ledger,
            worker,
            self.catalog,
            categories,
            self.roots.own,
            off_limits,
            self._webhooks,
            str(self.roots.work_folder),
        )
        return self._offer

    def objection(self, claim: Claim) -> str | None:
        """Why this worker cannot run a call that another might."""
        attempt, catalog = claim.attempt, self.catalog
        if problem := catalog.why_not(attempt.tool, attempt.tenant):
            return problem
        if attempt.schema != catalog.schema_of(attempt.tool) and (
            problem := catalog.objection(attempt.tool, claim.args)
        ):
            return problem
        if attempt.copy is not None:
            return self._objection_to_owned(attempt)
        # Links are followed once, so that the tool gets the folder that was checked.
        named, attempt.workspace = attempt.workspace, os.path.realpath(attempt.workspace)
        return self._outside_roots(named, attempt.workspace, attempt.tenant, attempt.by_token)

    def _objection_to_owned(self, attempt: AttemptSpec) -> str | None:
        *folder, run, name = attempt.workspace.split("/")
        here = f"{self.roots.work_folder}/{run}/{name}"
        if attempt.anywhere:  # It needs only a folder to start in, and this one may be empty.
            attempt.workspace = here
        if attempt.workspace != here:
            return (
                f"the run's workspace is in {'/'.join(folder)}, which is not the worker's workspaces.folder"
            )
        return None if os.path.realpath(here) == here else f"the workspace {here} has been replaced by a link"

    async def decline(self, ledger: Ledger, token: str, claim: Claim, why: str) -> None:
        everyones = await read_catalog(ledger, self.catalog.rules)
        attempt = claim.attempt
        unfit = everyones.unfit_for(
            attempt.tool, claim.args, os.path.realpath(attempt.workspace), attempt.tenant
        )
        await ledger.decline(token, why, [self._offer, *unfit], "tool")

    async def execute(self, execution: Execution) -> Result:
        if lack := self.secrets.lack_of(execution.tool):
            return Result("refused", error=lack)
        if objection := await self.masks.objection(execution.args, execution.tool):
            return Result("refused", error=f"nothing ran: {objection}")
        execution.env = execution.env | self.secrets.of(execution.tool)
        try:
            if execution.copy is not None and (failure := await self.owner.prepare(execution)):
                return failure
            return await self._by_tool[execution.tool].execute(execution)
        except ToolError as error:
            return Result(**ending_for(error))
