"""The interface under `Client` and `Run`. Nothing above it knows how runs are reached.

An operation that shares its name with a method of `AsyncClient` or `AsyncRun` is described there.
"""

import os
from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol

from reprieve_policies.limits.budget import Budget, Remaining
from reprieve_policies.limits.rules import Rules
from reprieve_policies.limits.tenants import Priority
from reprieve_scheduler.dispatch.sources import Source
from reprieve_scheduler.dispatch.toolspec import ToolInfo
from reprieve_scheduler.dispatch.until import Until
from reprieve_scheduler.results.facts import RunInfo
from reprieve_scheduler.results.landing import Landing
from reprieve_scheduler.results.outcome import Outcome, Output
from reprieve_scheduler.results.output_text import Shown
from reprieve_scheduler.storage.parcels import Contents, Parcel

if TYPE_CHECKING:
    from reprieve_scheduler.dispatch.listing import UnfinishedCall

Role = Literal["agent", "local", "operator", "token"]
"""A program; one that has a stack of its own; a person at the command line; the holder of a token."""


class Principal(NamedTuple):
    """Who is calling. With no tenant, a token reaches the runs that have none, and other roles all runs."""

    role: Role
    tenant: str | None = None


@dataclass(frozen=True)
class RunRequest:
    workspace: str | os.PathLike[str] | None = None
    budget: Budget | None = None
    agent: str | None = None
    env: Mapping[str, str] | None = None
    pin: bool | None = None
    resume: str | None = None
    name: str | None = None
    tenant: str | None = None
    priority: Priority | None = None
    abandon_after: float | None = None
    """At most the backend's own."""
    callers_folder: str | None = None
    """That of a caller far away. It counts as the current one if the caller may work there."""
    source: Source | None = None
    """The workspace is made by the run's first call."""


@dataclass(frozen=True)
class Dates:
    """A call's, in seconds since the epoch."""

    submitted: float
    updated: float
    kept_until: float
    told: bool
    """A model has been told of the call."""


class SnapshotBackend(Protocol):
    """The snapshots that a principal may reach, as archives."""

    async def put(self, archive: AsyncIterator[bytes]) -> str: ...
    def get(self, id: str) -> AsyncIterator[bytes]: ...
    async def delete(self, id: str) -> None: ...


class Backend(Protocol):
    async def start_run(self, request: RunRequest) -> "RunBackend": ...
    async def attach(self, run_id: str) -> "RunBackend": ...
    async def runs(self) -> list[RunInfo]: ...
    async def unfinished(self) -> list["UnfinishedCall"]: ...
    async def tools(self) -> list[ToolInfo]: ...
    async def snapshots(self, tenant: str | None = None) -> SnapshotBackend: ...
    async def close(self) -> None: ...

    def acting_for(self, principal: Principal) -> "Backend":
        """For a server's callers. It shares this one's connection, and needs no closing."""

    async def rules(self, *, fresh: bool = False) -> Rules:
        """The workers' limits, as they were last read unless `fresh`."""

    async def check_workspace(self, workspace: str, unread: Sequence[Path] = ()) -> None:
        """Raises UsageError if no command could run there. Warns of settings files that were passed over."""

    async def flush(self) -> None:
        """Send what is still owed, for a program that exits without closing."""


class RunBackend(Protocol):
    """One run, which its principal was found to have the right to."""

    id: str
    workspace: str
    agent: str | None
    name: str | None
    tenant: str | None
    abandon_after: float
    resumed: Landing | None

    async def call(
        self,
        tool: str,
        args: Mapping[str, Any],
        call_id: str | None,
        limits: Mapping[str, Any],
        *,
        background: bool = False,
        until: Until = None,
        by_model: bool = False,
        outlives_caller: bool = False,
    ) -> Outcome:
        """`limits` are `soft` and the like. With `outlives_caller`, an interruption ends only the wait."""

    async def get(self, id: str) -> Outcome: ...
    async def wait(self, id: str, seconds: float, until: Until = None, cursor: int = 0) -> Outcome: ...
    async def output(
        self, id: str, cursor: int, limit: int | None, pattern: str | None = None, tail: int | None = None
    ) -> Output: ...
    async def send(
        self, id: str, text: str, newline: bool, eof: bool, wait: float | None
    ) -> Output | None: ...
    async def cancel(self, id: str) -> Outcome: ...
    async def interrupt(self, id: str) -> Outcome: ...
    async def stacks(self, id: str) -> str: ...
    async def completions(self, seconds: float) -> list[Outcome]: ...
    async def ack(self, id: str) -> None: ...
    async def tools(self) -> list[ToolInfo]: ...
    async def info(self) -> RunInfo: ...
    async def begin_step(self) -> int: ...
    async def end_step(self, index: int) -> None: ...
    async def spend(self, tokens: int, strict: bool) -> None: ...
    async def child(self, budget: Budget | None, agent: str | None) -> "RunBackend": ...
    async def land(self) -> Landing: ...
    async def conclude(self, summary: str) -> None: ...
    async def close(self) -> None: ...
    async def detach(self) -> None: ...

    async def hold(self) -> None:
        """Keep the run from being abandoned until `detach`. Without this, only using it does."""

    async def jobs(self, *, brief: bool = False) -> list[Outcome]:
        """`brief` leaves large results out."""

    async def remaining(self, step: int | Literal["any"] | None = None) -> Remaining:
        """With `seconds` cut to the deadline of that step, if it is under way."""

    async def find_line(self, id: str, until: str | Sequence[str], cursor: int = 0) -> str | None:
        """The latest line after `cursor` at which a wait with this `until` would return."""

    async def collect(self, id: str) -> tuple[Outcome, Dates]:
        """The call as it stands, which is acknowledged if it is final and no model has been told of it."""

    def taking_completions(
        self, most: int, leave: str | None
    ) -> AbstractAsyncContextManager[tuple[list[Outcome], int]]:
        """Acknowledges the oldest, and gives them with the number left. An interruption puts them back.

        A job whose `call_id` starts with `leave` is passed over, unless a model has been told of it.
        """

    async def mark_shown(self, id: str, start: int, stop: int) -> Shown:
        """Notes that a model has read this part of a call's output. Returns how far it had read before."""

    async def require_fit(self, size: int) -> None:
        """Raises TooLarge for more bytes than a transfer may have."""

    async def pack(self, contents: Contents) -> Parcel:
        """For a call's arguments. Bytes that may not travel in the ledger are put in the store."""

    def fetch(self, name: str) -> AsyncIterator[bytes]:
        """The contents of a parcel that is in the store."""

    async def discard(self, name: str) -> None: ...


class ServedRun(RunBackend, Protocol):
    """What the HTTP API needs as well. Only a backend that has Redis can be served."""

    async def landing(self) -> Landing | None: ...

    async def new_completions(self, known: Collection[str], seconds: float) -> tuple[list[str], bool]:
        """The ids that are not `known`, as soon as there is one, and whether the run is closed."""

    async def take_notes(self, received: list[str], undelivered: list[str], interrupted: list[str]) -> None:
        """From a client: calls whose results it got, keys of takings to put back, and calls to cancel."""
