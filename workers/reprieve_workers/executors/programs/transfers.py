"""`upload` and `download`. The worker talks to the store, and a confined process touches the file."""

import json
import os
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, asynccontextmanager, suppress
from io import FileIO
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

from reprieve_policies.limits.program_calls import DOWNLOAD, UPLOAD
from reprieve_scheduler.dispatch.toolspec import ToolSpec
from reprieve_scheduler.errors import StoreError, TooLarge
from reprieve_scheduler.settings.model import Settings
from reprieve_scheduler.storage.parcels import Parcel, Parcels
from reprieve_scheduler.storage.store import Store
from reprieve_workers.executors.programs import mover
from reprieve_workers.executors.programs.failures import failure
from reprieve_workers.executors.programs.flow import drawn_from, open_pipe, parcels_of, pour
from reprieve_workers.executors.sandbox.sandbox import Sandbox
from reprieve_workers.processes.confinement import Confinement, make_ruleset
from reprieve_workers.processes.guardian import Guardian
from reprieve_workers.runtime.execution import Execution, Executor, Result
from reprieve_workers.tools.authoring.function_tool import validated


class _Download(BaseModel):
    model_config = ConfigDict(extra="forbid")

    path: Annotated[str, Field(pattern=r"^[^\x00]+$", max_length=4096)]


class _Upload(_Download):
    data: Parcel


class TransferExecutor(Executor):
    def __init__(
        self, guardian: Guardian, environment: dict[str, str], settings: Settings, sandbox: Sandbox | None
    ) -> None:
        self._guardian, self._environment, self._sandbox = guardian, environment, sandbox
        self._settings, self._store = settings, Store(settings)
        self._settings_files = [str(file) for file in settings.own_files()]
        tenants = settings.rules().tenant_rules
        self._without_shell = {name for name, rule in tenants.items() if not rule.has_tool("shell")}

    async def start(self, serves: Callable[[ToolSpec], bool]) -> list[ToolSpec]:
        if not self._settings.workspaces.store:
            with suppress(OSError):  # It tells a client on this machine where to put its data.
                Path(self._store.location).mkdir(0o700, parents=True, exist_ok=True)
        return [ToolSpec(name=name) for name in (UPLOAD, DOWNLOAD)]

    async def execute(self, execution: Execution) -> Result:
        parcels = parcels_of(execution, self._settings, self._store)
        try:
            if execution.tool == UPLOAD:
                return await self._upload(execution, validated(_Upload, UPLOAD, execution.args), parcels)
            path = validated(_Download, DOWNLOAD, execution.args).path
            return await self._download(execution, path, parcels)
        except (OSError, StoreError, TooLarge) as error:
            return failure(error)

    async def _upload(self, execution: Execution, asked: _Upload, parcels: Parcels) -> Result:
        try:
            self._store.require_fit(asked.data.size)
            async with self._moving(execution, asked.path, size=asked.data.size) as pipe:
                await pour(parcels.unpack(asked.data), pipe, execution)
        finally:
            if asked.data.stored:
                await parcels.discard(asked.data.stored)
        return Result()

    async def _download(self, execution: Execution, path: str, parcels: Parcels) -> Result:
        parcel = None
        try:
            async with self._moving(execution, path, max_size=self._store.max_size) as pipe:
                parcel = await parcels.pack(drawn_from(pipe, execution))
        except BaseException:
            if parcel and parcel.stored:
                await parcels.discard(parcel.stored)
            raise
        return Result(value={"data": vars(parcel)})

    @asynccontextmanager
    async def _moving(self, execution: Execution, path: str, **sizes: int) -> AsyncIterator[FileIO]:
        """Gives our end of the mover's pipe, and afterwards raises whatever the mover met."""
        enclosure = self._sandbox and await self._sandbox.enclose(execution, {})
        confinement = enclosure.confinement if enclosure else None
        request: dict[str, Any] = {
            "path": path,
            "within": execution.tenant in self._without_shell and str(execution.workspace),
            "settings": self._settings_files,
            "has_ruleset": isinstance(confinement, Confinement),
            **sizes,
        }
        (outlet, inlet), (complaints, stderr) = open_pipe(), open_pipe()
        number, theirs, ours = (0, outlet, inlet) if "size" in sizes else (1, inlet, outlet)
        with ours, complaints:
            with theirs, stderr, ExitStack() as cleanup:
                fds = {number: theirs.fileno(), 2: stderr.fileno()}
                if isinstance(confinement, Confinement):
                    fds[mover.RULESET_FD] = make_ruleset(confinement.grants)
                    cleanup.callback(os.close, fds[mover.RULESET_FD])
                execution.begin()
                tree = self._guardian.spawn(
                    [json.dumps(request)],
                    module=mover.__name__,
                    env={
                        "HOME": (enclosure.environment if enclosure else self._environment).get("HOME", "/")
                    },
                    cwd=execution.workspace,
                    fds=fds,
                    low=execution.low_priority,
                    confinement=enclosure.namespaces if enclosure else None,
                )
            execution.occupy(tree)
            try:
                yield ours
                await tree.gone.wait()
            finally:
                await tree.stop(max(1, execution.grace))
            if tree.start_error or tree.exit_code:
                if tree.exit_code == mover.TOO_LARGE:
                    self._store.require_fit(self._store.max_size + 1, path)
                os.set_blocking(complaints.fileno(), False)
                raise _error_in(complaints.read(4096), f"The transfer {tree.describe_end()}", path)


def _error_in(complaint: bytes | None, otherwise: str, path: str | Path) -> OSError:
    try:
        number, cause = json.loads(complaint or b"")
    except ValueError:
        number, cause = None, otherwise
    return OSError(number, cause, path)
