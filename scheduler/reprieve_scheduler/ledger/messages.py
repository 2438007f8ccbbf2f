"""What scripts are given and what they answer, beside the records. None of it is stored in this form."""

from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from pydantic import Field

from reprieve_policies.limits.budget import Remaining
from reprieve_policies.limits.plan import Early
from reprieve_scheduler.ledger.records import (
    Ending,
    LogRecord,
    LuaList,
    OwnedRecord,
    PromotedBy,
    RunRecord,
    Status,
    StoredResult,
    View,
    WaitRecord,
    WhereRecord,
    WorkerRecord,
)


@dataclass(kw_only=True)
class StartedRun:
    run: RunRecord
    env: dict[str, str] | None = None  # Given only if the run was open already.


@dataclass(frozen=True, kw_only=True)
class OwnedWorkspace:
    """What a run's own workspace was made from, its latest snapshot, and where its files are."""

    source: str
    snapshot: str | None = None
    state: Literal["unmade", "on_disk", "saved", "deleted"]


@dataclass(kw_only=True)
class RunState:
    now: float
    run: RunRecord
    remaining: Remaining
    unfinished: int
    owned: OwnedWorkspace | None = None


@dataclass(kw_only=True)
class RunPage:
    runs: list[RunState]
    rest: LuaList[str]  # The ids of runs that did not fit.


@dataclass(kw_only=True)
class Queued:
    """All that a foreground caller needs until its call ends or is promoted."""

    soft: float
    soft_clock: str | None = None


@dataclass(kw_only=True)
class Changed:
    """A notice without a view: the call's was too large, or with no id, any call may have changed."""

    id: str | None = None


Impatience = Literal["soft_limit", "printed", "gone"]
"""Why a caller stops waiting for a call."""
Submitted = Annotated[Queued | View | None, Field(union_mode="left_to_right")]
Notice = Annotated[View | Changed, Field(union_mode="left_to_right")]


@dataclass(kw_only=True)
class Page:
    calls: list[View]
    rest: LuaList[str]  # The ids of calls that did not fit.


@dataclass(kw_only=True)
class CallList(Page):
    closed: bool


@dataclass(kw_only=True)
class Owner:
    agent: str | None = None
    tenant: str | None = None


@dataclass(kw_only=True)
class Unfinished(Page):
    owners: dict[str, Owner]  # By run.


@dataclass(kw_only=True)
class TaskEvents:
    events: LuaList[dict[str, object]]  # In Celery's format.
    rest: LuaList[str]  # The ids of calls that did not fit.


@dataclass(kw_only=True)
class Taken(Page):
    more: int  # How many completions are still waiting.


@dataclass(kw_only=True)
class StoredOutput:
    done: bool
    result: StoredResult | None
    result_apart: bool = False
    chars: int  # The offset at which the output ends so far.
    chunks: LuaList[tuple[int, str]]  # Each text, after the offset at which it ends.

    @property
    def head(self) -> str:
        return self.result.output[: self.result.head] if self.result else ""

    @property
    def log(self) -> LogRecord | None:
        return self.result.log if self.result else None

    @property
    def start(self) -> int:
        """The offset of the first chunk."""
        return self.chunks[0][0] - len(self.chunks[0][1]) if self.chunks else 0

    @property
    def end(self) -> int:
        """An output that the result shows in full may never have been streamed."""
        return max(self.chars, len(self.head))

    @property
    def text(self) -> str:
        return "".join(chunk for _, chunk in self.chunks)


@dataclass(kw_only=True)
class AttemptSpec:
    """How a worker is to run a call. Fields that end in `_in` are seconds from now."""

    tool: str
    schema: str | None = None
    workspace: str
    tenant: str | None = None
    family: str | None = None  # Its run's first ancestor.
    by_token: bool = False
    anywhere: bool = False
    disk: str | None = None  # Its run's, if that has one yet and the call needs it.
    copy: int | None = None  # If its run owns its workspace: the copy in use, or 0 if the worker must ask.
    unsettled: bool = False  # Its run has yet to get the host or the pinned worker that the call needs.
    low: bool = False
    promoted_by: PromotedBy | None = None
    soft: float = 0
    soft_in: float = 0
    killing_clock: str | None = None  # Set if the soft limit kills.
    early: Early | None = None
    usual_silence: float = 0
    usual_loop: float = 0
    hard_in: float | None = None
    hard_clock: str
    default_hard: bool = False  # Neither the call nor its tool states a hard limit.
    run_in: float | None = None
    idle: float | None = None
    memory: int | None = None
    trace: dict[str, str] | None = None
    period: float | None = None  # The seconds of its `rate`.
    inputs: int = 0  # How many were sent while it was queued.
    shell: dict[str, str] = field(default_factory=dict)  # The run's shell state.
    sightings: LuaList[str] | None = None  # None for a program's call. Empty unless it overwrites files.


@dataclass(kw_only=True)
class Claim:
    attempt: AttemptSpec
    args: dict[str, Any]
    env: dict[str, str]


@dataclass(kw_only=True)
class Input:
    text: str
    eof: bool


@dataclass(kw_only=True)
class Instructions:
    count: int  # How many times the worker has been told to read them.
    inputs: list[Input]
    more: bool  # There are further inputs.
    stop: Ending | None = None
    promote: bool = False
    interrupts: int = 0  # How many times it has been sent Ctrl-C.


@dataclass(kw_only=True)
class Piece:
    """Where newly sent text belongs in a call's output."""

    ends_at: int
    kept: int  # How many of the latest characters to keep.


@dataclass(kw_only=True)
class Promotion:
    early: bool = False  # It has stopped working, so its soft limit is not waited for.
    cwd: str | None = None  # The directory that a command has moved to, as the shell state stores it.
    cwd_before: str | None = None  # The one that it started from.
    where: WhereRecord | None = None  # If it has stalled too lately for its wait to be named.


@dataclass(kw_only=True)
class Report:
    """A worker's account of how an attempt ended."""

    status: Status
    error: str | None = None
    clock: str | None = None
    instructed: bool = False  # It stopped because the ledger said so, and the ledger has the reason.
    exit_code: int | None = None
    ran: float | None = None
    cpu: float | None = None
    peak_memory: int | None = None
    sample: float | None = None  # Its latency, if that says how long the tool takes.
    silence: float = 0  # Its longest, if that is one to expect of it again.
    loop: float | None = None  # The same for spinning or polling. None if it ended too soon to show any.
    quiet: float | None = None  # If it was stopped: for how many seconds it had done no work.
    waiting: WaitRecord | None = None  # If it was stopped: what it was waiting on.
    where: WhereRecord | None = None  # If it was stopped: where it was.
    transport: bool = False  # It could not reach its dependency.
    shell: dict[str, str] | None = None  # What it changed in the shell state.
    sightings: list[str] | None = None  # The versions of files that it showed a model, or made for one.
    label: str | None = None  # A new one, if its arguments held a secret of the worker's.
    audited: str | None = None  # The same for its arguments in the audit trail.
    leftover: str | None = None  # The token for a new job, which holds what the call left running.


@dataclass(kw_only=True)
class Beat:
    held: dict[str, int]  # For each token that the worker holds, the count of its instructions.
    ended_runs: LuaList[str]
    has_catalog: bool  # It holds this worker's offer.


Chore = Literal["save", "delete", "wait"]
"""What a worker is to do with its copy of an owned workspace. It waits while calls still use it."""


@dataclass(kw_only=True)
class OwnedState:
    owned: OwnedRecord
    shell: dict[str, str]


@dataclass(kw_only=True)
class QueueState:
    depth: int  # Calls that wait for a worker.
    oldest: float | None = None  # The moment since which the oldest of those has.
    because: str | None = None  # Why that one waits, unless it is only the number of workers.
    held_back: int = 0  # Calls that wait at a gate.
    held_since: float | None = None  # When the oldest of those was submitted, and why it waits.
    held_because: str | None = None


@dataclass(kw_only=True)
class FleetState:
    now: float
    workers: LuaList[WorkerRecord]
    queues: dict[str, QueueState]
    counters: dict[str, int]
    runs: int
