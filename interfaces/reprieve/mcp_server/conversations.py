"""Which run a request belongs to, and which runs it may reach.

A run's name includes its owner, so any server on the stack can tell whose a job is without a record.
"""

import asyncio
import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from reprieve.client.async_run import AsyncRun, held
from reprieve.client.backend import Backend, Principal, RunRequest
from reprieve_scheduler import ids
from reprieve_scheduler.errors import NotFound, UsageError

_CALL_ID = re.compile(r"\w{1,40}-\w{1,40}", re.ASCII)


@dataclass(frozen=True)
class Caller:
    owner: str
    conversation: str
    tenant: str | None = None
    """The one that its token names."""

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[\w.-]{1,64}", self.conversation, re.ASCII):
            raise UsageError("a conversation's name must be 1 to 64 letters, digits, dots, - and _")


class Conversations:
    """Holds each run until `linger` seconds after its last request, so that an idle one can be abandoned."""

    def __init__(self, backend: Backend, workspace: str, linger: float | None) -> None:
        """`backend` acts for a caller with no tenant."""
        self._backend, self._workspace, self._linger = backend, workspace, linger
        self._workspace_hash = ids.workspace_hash(str(Path(workspace).absolute()))
        self.held: dict[Caller, AsyncRun] = {}
        self._timers: dict[Caller, asyncio.TimerHandle] = {}
        self._detaching: set[asyncio.Task[None]] = set()

    def _prefix(self, caller: Caller) -> str:
        return f"mcp:{caller.owner}:{self._workspace_hash}:"

    def backend_of(self, caller: Caller) -> Backend:
        return self._backend.acting_for(Principal("token", caller.tenant)) if caller.tenant else self._backend

    async def _workspace_of(self, caller: Caller) -> str:
        """The server's, unless that is outside the caller's roots. For a tenant, "." is the first of them."""
        if not caller.tenant:
            return self._workspace
        rule = (await self._backend.rules(fresh=True)).tenant_rules.get(caller.tenant)
        return "." if rule and not rule.has_workspace(os.path.realpath(self._workspace)) else self._workspace

    async def run_of(self, caller: Caller, *, fresh: bool = False) -> AsyncRun:
        """With `fresh`, look the run up in Redis again, which replaces one that has been closed."""
        if fresh or caller not in self.held:
            name = self._prefix(caller) + caller.conversation
            request = RunRequest(await self._workspace_of(caller), agent="mcp", name=name)
            run = await held(await self.backend_of(caller).start_run(request), owner=True)
            self._release(caller)
            self.held[caller] = run
        if self._linger:
            if caller in self._timers:
                self._timers[caller].cancel()
            self._timers[caller] = asyncio.get_running_loop().call_later(self._linger, self._release, caller)
        return self.held[caller]

    def _release(self, caller: Caller) -> None:
        if timer := self._timers.pop(caller, None):
            timer.cancel()
        if run := self.held.pop(caller, None):
            task = asyncio.create_task(run.detach())
            self._detaching.add(task)
            task.add_done_callback(self._detaching.discard)

    async def run_holding(self, caller: Caller, id: object) -> AsyncRun | None:
        """The run of the call `id`, in any of the caller's conversations. None if it is someone else's."""
        if not (isinstance(id, str) and _CALL_ID.fullmatch(id)):
            return None
        if (run := self.held.get(caller)) and run.id == ids.run_of(id):
            return run
        with suppress(NotFound):
            found = await self.backend_of(caller).attach(ids.run_of(id))
            if (found.name or "").startswith(self._prefix(caller)):
                return AsyncRun(found)
        return None
