"""The contract between the supervisor and whatever runs a tool."""

import math
import time
from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from reprieve_policies.limits.off_limits import OffLimits
from reprieve_scheduler.dispatch.toolspec import ToolSpec
from reprieve_scheduler.ledger.store import Ledger
from reprieve_scheduler.redis.notices import Notices
from reprieve_workers.processes.guardian import Tree
from reprieve_workers.processes.usage import Tally
from reprieve_workers.runtime.output_log import OutputLog


@dataclass(slots=True)
class Result:
    status: Literal["succeeded", "failed", "refused", "lost", "timed_out", "cancelled"] = "succeeded"
    value: Any = None
    value_json: bytes | None = None
    """Instead of `value`, and masked already. Unpacking a large one would hold the event loop for seconds."""
    error: str | None = None
    exit_code: int | None = None
    attachments: list[dict[str, Any]] | None = None
    sightings: list[str] | None = None
    transport: bool = False
    """The failure was in reaching a dependency, and counts towards its breaker."""
    clock: str | None = None
    is_whole: bool = False
    """A runner gave it before any signal to stop, so it stands even if that runner was killed afterwards."""
    leftover: Callable[["Execution"], Awaitable["Result"]] | None = None
    """Supervises what the call left running, as a job of its own."""


@dataclass(slots=True)
class Execution:
    run: str
    tool: str
    args: dict[str, Any]
    workspace: Path
    env: dict[str, str]
    """The run's own variables, to lay over the worker's."""
    output: OutputLog
    grace: float
    """Seconds between TERM and KILL. Read it when stopping: a landing shortens it."""
    tenant: str | None = None
    family: str = ""
    """Its run's first ancestor, or its run if that has no parent."""
    by_token: bool = False
    """The holder of a token made the call."""
    copy: int | None = None
    """As in AttemptSpec. None if the call needs no files of a workspace that its run owns."""
    deadline: float = math.inf
    memory: int | None = None
    low_priority: bool = False
    shell: dict[str, str] = field(default_factory=dict)
    shell_changes: dict[str, str] | None = None
    """Not part of the result, since a command that is stopped has changes too."""
    value_if_stopped: Any = None
    sightings: list[str] | None = None
    """What its model has seen of files, for authoring/sightings.py. None if a program made the call."""
    began: float = field(default_factory=time.monotonic)
    """Where the latency sample starts."""
    on_begin: Callable[[], object] = lambda: None
    active_at: float | None = None
    has_listened: bool = False
    """It has been seen to hold a port, even if it was busy."""
    on_listening: Callable[[], object] = lambda: None
    tree: Tree | None = None
    tally: Tally | None = None
    on_input: Callable[[str, bool], None] | None = None
    has_room_for_input: Callable[[], bool] = lambda: True
    moved_to: Callable[[], str | None] = lambda: None
    """The directory that a command has moved to, if it has, as the shell state stores it."""

    trace: dict[str, str] = field(default_factory=dict)
    """The W3C headers of its span. Apart from `env`, which also starts servers that outlive the call."""

    def variables(self) -> dict[str, str]:
        """For a process that works for this call alone."""
        return self.env | {name.upper(): value for name, value in self.trace.items()}

    def seconds_left(self) -> float | None:
        return None if self.deadline == math.inf else self.deadline - time.monotonic()

    def begin(self) -> None:
        """Any warm-up is over, and the tool itself is about to run."""
        self.began = time.monotonic()
        self.on_begin()

    def note_activity(self) -> None:
        self.active_at = time.monotonic()

    def occupy(self, tree: Tree) -> None:
        """The tree works for this call alone: its CPU use is activity, and it dies at the deadline."""
        self.tree = tree
        self.tally = tree.tally = tree.tally.next()
        tree.watch(self.deadline, self.note_activity)


class Executor:
    """Runs one family of tools, on the supervising event loop, which it must never block."""

    offer: Callable[[list[ToolSpec]], None]
    """Replaces the tools that `start` gave, when they become known later."""
    off_limits: OffLimits | None = None
    """Set on the one that belongs to the sandbox, for the worker to publish."""

    async def start(self, serves: Callable[[ToolSpec], bool]) -> list[ToolSpec]:
        """Its tools. `serves` says whether this worker will be sent a tool's calls."""
        return []

    async def execute(self, execution: Execution) -> Result:
        """At a limit or a cancel this task is cancelled, once, and must end the work before it returns.

        It may raise ToolError and its kinds, as a Python tool does.
        """
        raise NotImplementedError

    def runs(self) -> Collection[str]:
        """The runs that it keeps state for."""
        return ()

    async def end_run(self, run: str) -> None:
        """One of `runs` is over. It must leave that list before the first await."""

    async def close(self) -> None:
        """The worker is leaving. The guardian kills whatever this leaves running."""


class WorkspaceOwner(Executor):
    """The executor that looks after the workspaces that runs own."""

    async def join(self, ledger: Ledger, notices: Notices, worker: str) -> None:
        """Before any call."""

    async def look_after(self) -> None:
        """From the worker's first heartbeat, until it is cancelled."""

    async def prepare(self, execution: Execution) -> Result | None:
        """Sees that the call's files are on this disk. A result says why they are not."""

    def begin_leaving(self) -> None:
        """The worker has begun to drain."""

    async def leave(self) -> None:
        """Its last call has ended."""
