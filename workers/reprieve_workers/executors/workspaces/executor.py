"""`snapshot`, `restore` and `diff`, and what any call in an owned workspace needs first."""

import asyncio
import math
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from pydantic import BaseModel, ConfigDict

from reprieve_policies.limits.program_calls import DIFF, OPEN, RESTORE, SNAPSHOT, is_for_programs
from reprieve_policies.limits.rules import ToolRule
from reprieve_scheduler.dispatch.toolspec import ToolSpec
from reprieve_scheduler.errors import ReprieveError, StoreError, UsageError
from reprieve_scheduler.ledger.keys import key
from reprieve_scheduler.ledger.store import Ledger
from reprieve_scheduler.redis.notices import Notices
from reprieve_scheduler.settings.model import Settings
from reprieve_scheduler.settings.roots import Roots
from reprieve_scheduler.storage.parcels import read_from
from reprieve_scheduler.storage.store import Store
from reprieve_workers.executors.programs.failures import failure
from reprieve_workers.executors.programs.flow import parcels_of
from reprieve_workers.executors.sandbox.sandbox import Sandbox
from reprieve_workers.executors.workspaces.copies import PATCH_FD, Copy
from reprieve_workers.executors.workspaces.forks import Forks
from reprieve_workers.executors.workspaces.making import Maker
from reprieve_workers.executors.workspaces.upkeep import Upkeep
from reprieve_workers.processes.guardian import Guardian
from reprieve_workers.runtime.execution import Execution, Result, WorkspaceOwner
from reprieve_workers.tools.authoring.function_tool import validated

_RAISED = (UsageError, StoreError)  # A client raises these again, and CallFailed for any other.
_NOT_OWNED = (
    'the run does not own its workspace: start it with a source, such as {"git": URL}, or for a folder, '
    '{"snapshot": client.upload_folder(path)}'
)


class _Arguments(BaseModel):
    model_config = ConfigDict(extra="forbid")

    snapshot: str | None = None
    with_source: bool = False


class WorkspaceExecutor(WorkspaceOwner):
    def __init__(
        self, guardian: Guardian, environment: dict[str, str], settings: Settings, sandbox: Sandbox | None
    ) -> None:
        self._guardian, self._environment, self._settings, self._sandbox = (
            guardian,
            environment,
            settings,
            sandbox,
        )
        self._folder, self._forks = settings.workspaces.work_folder(), Forks(guardian, settings)
        self._moves: set[asyncio.Task[object]] = set()

    async def start(self, serves: Callable[[ToolSpec], bool]) -> list[ToolSpec]:
        opening = ToolSpec(name=OPEN, rule=ToolRule(idempotent=True))
        return [opening, *(ToolSpec(name=name) for name in (SNAPSHOT, RESTORE, DIFF))]

    async def join(self, ledger: Ledger, notices: Notices, worker: str) -> None:
        self._ledger, roots = ledger, Roots(self._settings)
        self._maker = Maker(
            self._forks, self._guardian, self._environment, roots, self._sandbox, ledger, worker
        )
        self._upkeep = Upkeep(self._folder, self._forks, ledger, worker)
        await notices.listen(key("workspaces_channel"), self._upkeep.hear_of)

    async def look_after(self) -> None:
        await self._upkeep.keep_up()

    def begin_leaving(self) -> None:
        self._upkeep.begin_leaving()

    async def leave(self) -> None:
        await self.close()
        await self._upkeep.leave()

    async def close(self) -> None:
        for move in self._moves:
            move.cancel()
        await asyncio.gather(*self._moves, return_exceptions=True)

    async def prepare(self, execution: Execution) -> Result | None:
        copy = Copy(self._folder, execution.family)
        if execution.copy and execution.copy == copy.number:
            return None
        try:
            if execution.tool == OPEN:
                shell = await self._maker.bring(copy, execution)
            else:
                # It may take longer than this call's limits allow, and the next call must not start over.
                move = asyncio.create_task(self._maker.bring(copy, replace(execution, deadline=math.inf)))
                self._moves.add(move)
                move.add_done_callback(self._forget)
                shell = await asyncio.shield(move)
        except (OSError, ReprieveError) as error:
            if is_for_programs(execution.tool) and isinstance(error, _RAISED):
                return failure(error)
            return Result("refused", error=f"nothing ran: {error}")
        if shell and execution.run == execution.family:
            execution.shell = shell
        execution.began = time.monotonic()
        return None

    def _forget(self, move: "asyncio.Task[object]") -> None:
        self._moves.discard(move)
        if not move.cancelled():
            move.exception()  # Its call may have been stopped. The next one meets it again.

    async def execute(self, execution: Execution) -> Result:
        asked, copy = (
            validated(_Arguments, execution.tool, execution.args),
            Copy(self._folder, execution.family),
        )
        try:
            if execution.copy is None:
                raise UsageError(_NOT_OWNED)
            if execution.tool == OPEN:
                return Result()
            async with copy.locked():
                execution.begin()
                return Result(value=await self._do(execution, copy, asked))
        except (OSError, ReprieveError) as error:
            return failure(error) if isinstance(error, _RAISED) else Result("failed", error=str(error))

    async def _do(self, execution: Execution, copy: Copy, asked: _Arguments) -> dict[str, object]:
        fork = partial(self._forks.run, copy=copy, tenant=execution.tenant, execution=execution)
        if execution.tool == SNAPSHOT:
            snapshot = await fork("save", shell=execution.shell, with_source=asked.with_source)
            await self._ledger.note_snapshot(copy.run, snapshot)
            return {"snapshot": snapshot}
        if execution.tool == RESTORE:
            await self._ledger.replace_shell(execution.run, await fork("restore", snapshot=asked.snapshot))
            return {}
        with tempfile.TemporaryFile(dir=copy.side) as patch:
            await fork("diff", fds={PATCH_FD: patch.fileno()}, since=asked.snapshot)
            patch.seek(0)
            parcels = parcels_of(execution, self._settings, Store(self._settings))
            return {"patch": vars(await parcels.pack(read_from(patch)))}
