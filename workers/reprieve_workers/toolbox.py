"""A worker's tools, and which executor runs each."""

import asyncio
from collections.abc import Collection
from pathlib import Path

from reprieve_scheduler.catalog import Catalog
from reprieve_scheduler.errors import SettingsError, did_you_mean
from reprieve_scheduler.settings import Settings
from reprieve_scheduler.toolspec import ToolSpec
from reprieve_workers.execution import Execution, Executor, Result
from reprieve_workers.guardian.handle import Guardian
from reprieve_workers.runner_pool import RunnerPool
from reprieve_workers.shell import ShellExecutor


class Toolbox:
    def __init__(self, settings: Settings, guardian: Guardian, environment: dict[str, str]) -> None:
        self.catalog = Catalog(settings.rules(), {})
        self.executors: list[Executor] = [
            ShellExecutor(guardian, environment),
            RunnerPool(guardian, environment, settings),
        ]
        self._by_tool: dict[str, Executor] = {}
        self._roots = [root.expanduser().resolve() for root in settings.workspace_roots]

    async def start(self, categories: Collection[str]) -> None:
        rules = self.catalog.rules

        def serves(spec: ToolSpec) -> bool:
            return rules.rule_for(spec.name, spec.rule).category in categories

        listings = await asyncio.gather(*(executor.start(serves) for executor in self.executors))
        for executor, specs in zip(self.executors, listings, strict=True):
            for spec in specs:
                try:
                    rules.require_category(spec.rule.category, f"tool {spec.name}")
                except ValueError as error:
                    raise SettingsError(str(error)) from None
                self.catalog.tools[spec.name], self._by_tool[spec.name] = spec, executor

    async def execute(self, execution: Execution) -> Result:
        tool = execution.tool
        if tool not in self._by_tool:
            return Result(
                "refused", error=f"there is no tool {tool!r}{did_you_mean(tool, self._by_tool, 0.4)}"
            )
        if problem := self.catalog.tools[tool].unavailable:
            return Result("refused", error=f"{tool} is unavailable: {problem}")
        execution.workspace = execution.workspace.resolve()
        if problem := self._unfit(execution.workspace):
            return Result("refused", error=f"the workspace {execution.workspace} {problem}")
        return await self._by_tool[tool].execute(execution)

    def _unfit(self, workspace: Path) -> str | None:
        if not any(workspace.is_relative_to(root) for root in self._roots):
            roots = ", ".join(map(str, self._roots))
            return (
                f"is outside the worker's workspace_roots ({roots}): use a folder inside, or add it to them"
            )
        return None if workspace.is_dir() else "is not a folder on the worker: pass the path that workers see"
