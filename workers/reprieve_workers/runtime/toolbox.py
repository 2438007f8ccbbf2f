"""A worker's tools, and which executor runs each."""

import asyncio
from collections.abc import Collection
from functools import partial
from pathlib import Path
from typing import Literal

from reprieve_scheduler.dispatch.catalog import Catalog
from reprieve_scheduler.dispatch.toolspec import ToolSpec
from reprieve_scheduler.errors import SettingsError
from reprieve_scheduler.settings.model import Settings
from reprieve_workers.runtime.execution import Execution, Executor, Result
from reprieve_workers.tools.context import DependencyError, Refusal, ToolError


class Toolbox:
    def __init__(self, settings: Settings, executors: list[Executor]) -> None:
        self.catalog = Catalog(settings.rules(), {})
        self.executors = executors
        self._listings: dict[Executor, list[ToolSpec]] = {executor: [] for executor in self.executors}
        self._by_tool: dict[str, Executor] = {}
        self._roots = [root.expanduser().resolve() for root in settings.workspace_roots]

    async def start(self, categories: Collection[str]) -> None:
        rules = self.catalog.rules

        def serves(spec: ToolSpec) -> bool:
            return rules.rule_for(spec.name, spec.rule).category in categories

        async def start(executor: Executor) -> None:
            executor.offer = partial(self._take_offer, executor)
            executor.offer(await executor.start(serves))

        await asyncio.gather(*map(start, self.executors))

    def _take_offer(self, executor: Executor, specs: list[ToolSpec]) -> None:
        """Makes a new catalog. Of two tools with one name, the later executor's stands."""
        for spec in specs:
            try:
                self.catalog.rules.require_category(spec.rule.category, f"tool {spec.name}")
            except ValueError as error:
                raise SettingsError(str(error)) from None
        self._listings[executor] = specs
        offers = [(spec, each) for each, listing in self._listings.items() for spec in listing]
        self._by_tool = {spec.name: each for spec, each in offers}
        self.catalog = Catalog(self.catalog.rules, {spec.name: spec for spec, _ in offers})

    async def execute(self, execution: Execution) -> Result:
        if problem := self.catalog.why_not(execution.tool):
            return Result("refused", error=problem)
        execution.workspace = execution.workspace.resolve()
        if problem := self._unfit(execution.workspace):
            return Result("refused", error=f"the workspace {execution.workspace} {problem}")
        try:
            return await self._by_tool[execution.tool].execute(execution)
        except ToolError as error:
            status: Literal["refused", "failed"] = "refused" if isinstance(error, Refusal) else "failed"
            return Result(status, error=str(error), transport=isinstance(error, DependencyError))

    def _unfit(self, workspace: Path) -> str | None:
        if not any(workspace.is_relative_to(root) for root in self._roots):
            roots = ", ".join(map(str, self._roots))
            return (
                f"is outside the worker's workspace_roots ({roots}): use a folder inside, or add it to them"
            )
        return None if workspace.is_dir() else "is not a folder on the worker: pass the path that workers see"
