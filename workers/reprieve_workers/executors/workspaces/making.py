"""Brings an owned workspace's files to this disk: from its source, or after a move, from the store."""

import os
import socket
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from reprieve_scheduler.dispatch.sources import local_path
from reprieve_scheduler.errors import NotFound, NotInStore, ReprieveError, UsageError
from reprieve_scheduler.ledger.records import OwnedRecord
from reprieve_scheduler.ledger.store import Ledger
from reprieve_scheduler.settings.roots import Roots
from reprieve_workers.executors.sandbox.sandbox import Sandbox
from reprieve_workers.executors.workspaces.copies import REPOSITORY_FD, Copy
from reprieve_workers.executors.workspaces.forks import Forks
from reprieve_workers.processes.guardian import Guardian
from reprieve_workers.runtime.execution import Execution
from reprieve_workers.tools.authoring.context import Refusal


@dataclass
class Maker:
    forks: Forks
    guardian: Guardian
    environment: dict[str, str]
    roots: Roots
    sandbox: Sandbox | None
    ledger: Ledger
    worker: str

    async def bring(self, copy: Copy, execution: Execution) -> dict[str, str] | None:
        """Returns the shell state of a snapshot that it has just started from. Raises ReprieveError."""
        async with copy.locked():
            found, shell = copy.number, None
            if not (state := await self.ledger.read_workspace(copy.run, found)):
                raise ReprieveError("Redis has no record of the run's workspace: start a new run")
            owned = state.owned
            if found and found == owned.copy and not owned.saved:
                return None  # Another call has seen to it.
            if not found or found < owned.copy:
                copy.disown()
                if owned.source:
                    shell = await self._make(copy, owned.source, execution)
                    if shell:
                        await self.ledger.replace_shell(copy.run, shell)
                else:
                    await self._move_here(copy, owned)
            copy.renumber(owned.last_copy)
            if not await self.ledger.adopt_workspace(copy.run, self.worker, owned.last_copy):
                raise ReprieveError("the run has closed, or its workspace has just moved: repeat the call")
            return shell

    async def _move_here(self, copy: Copy, owned: OwnedRecord) -> None:
        if not (owned.saved and owned.snapshot):
            latest = (
                f"from its latest snapshot, {owned.snapshot}" if owned.snapshot else "(it has no snapshot)"
            )
            raise ReprieveError(f"the run's workspace is gone from its disk: start a new run {latest}")
        try:
            source = {"snapshot": owned.snapshot, "with_source": "yes"}
            await self.forks.run("make", copy, owned.tenant, source=source, own_env=None)
        except ReprieveError as error:
            await self.ledger.adopt_workspace(copy.run, self.worker, None)
            host = (owned.saved_by or "").rpartition("@")[2]
            saved = f"the run's workspace was saved on {host} as snapshot {owned.snapshot}"
            if not isinstance(error, NotFound):
                raise type(error)(f"{saved}, and worker {self.worker} cannot restore it: {error}") from None
            raise NotInStore(
                f"{saved}, which worker {self.worker} does not find in its store. Unless it was deleted, "
                f"give the hosts one workspaces.store. The run can also go on once {host} has a worker again"
            ) from None

    async def _make(self, copy: Copy, source: dict[str, str], execution: Execution) -> dict[str, str]:
        has_logins = not (self.sandbox or execution.tenant)
        with ExitStack() as cleanup:
            path = local_path(source.get("git", ""))
            fds = {REPOSITORY_FD: await self._serve(path, execution, cleanup)} if path else {}
            own_env = self.environment if has_logins else None
            shell: dict[str, str] = await self.forks.run(
                "make", copy, execution.tenant, execution, fds, source=source, own_env=own_env
            )
        return shell

    async def _serve(self, path: str, execution: Execution, cleanup: ExitStack) -> int:
        """A repository can point anywhere, so it is read with no more rights than a run in it would have."""
        real = os.path.realpath(path)
        if problem := self.roots.objection(path, real, execution.tenant, execution.by_token):
            raise UsageError(f"cannot clone {path}: {problem}")
        if not any(Path(real, name).exists() for name in (".git", "HEAD")):
            raise UsageError(
                f"cannot clone {path}: worker {self.worker} sees no git repository's top folder there. "
                "For any folder on this side, start from upload_folder's snapshot"
            )
        try:
            there = replace(execution, workspace=Path(real))
            enclosure = self.sandbox and await self.sandbox.enclose(there, {})
        except Refusal as refusal:
            raise UsageError(f"cannot clone {path}: {refusal}") from None
        ours, theirs = socket.socketpair()
        with theirs:
            tree = self.guardian.spawn(
                ["git", "-c", "safe.directory=*", "upload-pack", "."],
                env=(enclosure.environment if enclosure else self.environment) | {"GIT_NO_LAZY_FETCH": "1"},
                cwd=real,
                fds=dict.fromkeys((0, 1), theirs.fileno()),
                low=execution.low_priority,
                confinement=enclosure.confinement if enclosure else None,
            )
        cleanup.callback(tree.begin_stop, 0)
        return cleanup.enter_context(ours).fileno()
