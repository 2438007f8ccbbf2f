"""What the ledger stores.

A moment is seconds since the epoch by Redis's clock, and a field that is None is left out.
A later release may add a field that defaults to None, and changes others only through migrate.lua.
"""

from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BeforeValidator, ConfigDict

from reprieve_policies.activity.waits import WaitKind
from reprieve_policies.limits.budget import Budget
from reprieve_policies.limits.gates import Gate
from reprieve_policies.limits.plan import Early

T = TypeVar("T")
LuaList = Annotated[list[T], BeforeValidator(list)]
"""Lua encodes an empty list as {}."""

Status = Literal["queued", "running", "succeeded", "failed", "timed_out", "cancelled", "lost", "refused"]
PromotedBy = Literal["soft", "step", "request"]


@dataclass(kw_only=True)
class InFlightRecord:
    id: str
    tool: str
    key: str | None = None
    elapsed_s: float
    usual_s: float | None = None
    quiet_s: float | None = None


@dataclass(kw_only=True)
class ExpiryRecord:
    """How things stood when a clock fired. `Expiry` gives the fields' meanings."""

    clock: str
    remaining: dict[str, int | float]
    step: int | None = None
    tool: str | None = None
    in_flight: LuaList[InFlightRecord]


@dataclass(kw_only=True)
class Ending:
    """How a call is to end."""

    status: Status
    error: str | None = None
    clock: str | None = None
    expiry: ExpiryRecord | None = None
    hang: bool | None = None
    hurry: bool | None = None  # A caller or a landing is waiting, so its processes get a short grace.
    by: str | None = None  # Who cancelled it, as in `CallRecord.cancelled_by`.


@dataclass(frozen=True, kw_only=True)
class ShellChanges:
    """Names such as "$PATH" or "function nvm". After eight, a list ends with one such as "3 more"."""

    applied: LuaList[str]
    dropped: LuaList[str]  # A later command changed the same thing.


@dataclass(frozen=True, kw_only=True)
class WhereRecord:
    """`Outcome.where` and `Outcome.in_test`."""

    frame: str
    test: str | None = None


@dataclass(kw_only=True)
class WaitRecord:
    """What a call is waiting on. `WaitingOn` gives the meanings of the first three fields."""

    kind: WaitKind
    process: str | None = None
    detail: str | None = None
    inputs: int = 0  # How many inputs and interrupts it had taken by then. One more makes this out of date.
    where: WhereRecord | None = None


@dataclass(kw_only=True)
class NewCall:
    """The part of a call's record that the dispatcher writes."""

    id: str  # A digest of `call_id`, then "-" and its run's id. Also the Celery task id.
    call_id: str  # The caller's name for it. Repeating it never runs the tool twice.
    caller: str | None = (
        None  # The client that waits for it, if its caller knows no `call_id` to ask again with.
    )
    fingerprint: str  # A digest of the tool and its arguments.
    tool: str
    category: str
    key: str | None = None  # Its latency key, such as "cargo test".
    label: str | None = None  # The start of its arguments.
    dependency: str | None = None  # The name of its breaker.
    affinity: str | None = None  # Names state that one worker holds for the run, which the call must go to.
    schema: str | None = (
        None  # Until it ends: a digest of the parameters that its arguments were found to fit.
    )
    unfit: dict[str, bool] | None = None  # Until it ends: the offers, or sets of disks, to avoid.
    anywhere: bool | None = None  # It touches no files, so it does not need its run's disk.
    gates: list[Gate] | None = None  # The limits that it shares with other calls.
    interactive: bool | None = None  # It can be sent input.
    by_model: bool | None = None  # A model made it, not a program.
    idempotent: bool | None = None  # It may be retried once if its worker is lost.
    memory: int | None = None  # Bytes that each of its processes may use.
    trace: dict[str, str] | None = None  # If it is traced: the W3C headers of its caller's span.
    soft: float  # Seconds from submission until its caller stops waiting.
    hard: float | None = None  # Seconds from its start until it must stop. None: until the run ends.
    idle: float | None = None  # Seconds without output or CPU use that stop it.
    on_soft: Literal["kill"] | None = None  # None: promote.
    own_soft: bool | None = None  # These three say that the caller, or the caller's budget, set that limit.
    own_hard: bool | None = None
    own_idle: bool | None = None
    default_hard: bool | None = None  # Neither the call nor its tool states a hard limit.
    by_token: bool | None = None  # The holder of a token made it, and not a client with Redis's password.
    reason: str  # Where the limits came from, in words.
    usual: float | None = None  # The median seconds of its history.
    outlier_after: float | None = None  # Seconds past which it is far slower than usual.
    early: Early | None = None  # Which waits promote it before its soft limit.
    usual_silence: float | None = None  # Seconds for which calls of its key usually do no work.
    usual_loop: float | None = None  # Seconds for which they usually spin or poll.


@dataclass(kw_only=True)
class CallRecord(NewCall):
    run: str
    tenant: str | None = None  # Its run's.
    order: int  # 1 for the run's first call.
    step: int | None = None  # The index of the step that made it.
    status: Status
    same_as: str | None = None  # An uncollected job with the same fingerprint.
    retry_after: float | None = None  # Seconds until the open breaker that refused it lets a call through.

    submitted: float
    soft_at: float  # The moment of its soft limit.
    soft_clock: Literal["step_deadline", "run_wall_clock"] | None = None  # The clock that cut `soft` short.
    start_by: float | None = None  # Until it ends: the moment at which it has queued too long.
    queue: str  # It names the call's needs: see needs.lua.
    pinned_to: str | None = None  # The worker that holds its state.
    low_until: float | None = None  # While its priority is low: the moment at which it has waited enough.
    unplanned: bool | None = None  # No worker had published its rules yet, so its claim adds its gates.
    turn: int | None = None  # Its place in the order of all calls that have gates.
    held_by: str | None = None  # While it is queued but has no message yet: the gate that stopped it.
    passed_at: str | None = None  # While held back: the last gate that had room when another had none.
    permits_kept: int | None = None  # While held back: at how many of its gates it already has a permit.
    admitted: float | None = None  # The moment at which it stopped being held back.
    missing: float | None = None  # While queued: the moment at which the sweep first found its message gone.

    started: float | None = None
    worker: str | None = None
    host: str | None = None  # While running: its worker's.
    counted_as: Literal["job", "backlog", "server"] | None = None  # In its family's `shell_jobs`.
    token: str | None = None  # While running: names the one attempt that may report on it.
    retries: int | None = None  # 1 once it has been retried.
    hard_at: float | None = None  # The moment of its hard limit, set by its first attempt.
    open_ended: bool | None = None  # It has no hard limit of its own: `hard` is only what its run had left.
    chars: int | None = None  # How many characters of output have been streamed.
    inputs: int | None = None  # How many inputs it has been sent.
    inputs_read: int | None = None  # How many of those its worker has had. They are deleted.
    unread_bytes: int | None = None  # The room that the others take.
    interrupts: int | None = None  # How many times it has been sent Ctrl-C.
    stop: Ending | None = None  # While its worker is stopping it: how it will end.
    promotion_asked: bool | None = None  # Its output held its caller's `until`, so it is to become a job.
    printed: bool | None = None  # Someone has waited for a text in its output, and found it.
    promoted_by: PromotedBy | None = None  # Set once it is a job.
    promoted_at: float | None = None
    lent_cwd: str | None = None  # The directory that its run's shell took from it at promotion, as JSON.
    waiting: WaitRecord | None = None  # While it is running, and has stopped working.
    reported_wait: str | None = None  # Names the wait that a `job.waiting` event has told of, while it lasts.

    finished: float | None = None
    ran: float | None = None  # Seconds, by its worker's clock if that reported.
    cpu: float | None = None  # These two are its `Usage`.
    peak_memory: int | None = None
    exit_code: int | None = None
    error: str | None = None
    expiry: ExpiryRecord | None = None
    hang: bool | None = None  # It had long done no work when its run's clock or a landing stopped it.
    where: WhereRecord | None = None  # Where it was when it was cancelled, timed out or just promoted.
    waited: WaitRecord | None = None  # What it was waiting on when it was cancelled or timed out.
    limit: Literal["soft", "hard", "idle"] | None = None  # Which of its own limits ended it.
    # "agent", "cli:USER", "flower:USER", "token:TENANT", "celery", "run_close" or "run_landing".
    cancelled_by: str | None = None
    left_running: str | None = None  # The job that holds the processes it left behind.
    shell_changes: ShellChanges | None = None  # Set once a promoted or stopped command's have been applied.
    fate: Literal["collected", "rerun", "abandoned", "cancelled"] | None = None  # What became of a job.


@dataclass(kw_only=True)
class LogRecord:
    """Where the start of a long output is kept on a worker's disk."""

    folder: str  # The name that the workers who have its folder answer to.
    name: str
    chars: int  # How long the whole output is so far, and how many line ends it has.
    lines: int
    cut: str | None = None  # Why it stops short, if Redis does not have all the rest.


@dataclass(kw_only=True)
class StoredResult:
    """What a call has produced so far. It is stored beside the record, and scripts never parse it."""

    output: str = ""  # The head and the tail of its output.
    omitted: int = 0  # The characters between them.
    head: int | None = None  # How many characters at the start of `output` are unbroken and final.
    log: LogRecord | None = None
    is_note: bool | None = None  # `output` is a note of ours, and the tool has not started.
    value: Any = None
    value_json: str | None = None  # In place of a `value` with very many parts, which is slow to parse.
    attachments: list[dict[str, Any]] | None = None


@dataclass(kw_only=True)
class View:
    """A call as clients read it."""

    now: float
    call: CallRecord
    result: StoredResult | None = None
    result_apart: bool | None = None  # `result` was left out for its size, and is beside the call's record.
    shell_changes: ShellChanges | None = None  # The record's, or what acknowledging the call now would do.
    quiet: float | None = None  # While running: seconds since its last output or CPU use.
    queued_because: str | None = None  # While queued: why, if `workers` would mislead.
    unreachable: bool | None = None  # While running: its worker has been silent for one and a half leases.
    held_by_jobs: list[str] | None = None  # While held back: some of the jobs that have the permits.
    workers: int | None = None  # While queued: how many workers could take it.


@dataclass(kw_only=True)
class EnforcedRules:
    """The settings of these names that scripts enforce. A run's copy follows the catalog."""

    min_useful: float
    max_queue: float
    max_jobs: int
    max_queue_depth: int
    history: int
    breaker_failures: int
    breaker_cooldown: float
    audit_size: int = 0  # 0: there is no audit trail.


@dataclass(kw_only=True)
class RunRules(EnforcedRules):
    """These two are fixed when the run starts."""

    abandon_after: float
    retention: float


@dataclass(kw_only=True)
class RunIdentity:
    __pydantic_config__ = ConfigDict(coerce_numbers_to_str=True)  # Callers may number their agents.

    workspace: str
    place: str  # A digest of `workspace`, which names its latency samples.
    pin: bool = False  # Its shell calls stay on one worker.
    priority: Literal["low"] | None = None
    agent: str | None = None
    tenant: str | None = None
    name: str | None = None  # Unique among its tenant's open runs.
    parent: str | None = None
    resumes: str | None = None  # The landed run that it picks up from.
    source: str | None = None  # If its family owns its workspace: what that was made from, in words.


@dataclass(kw_only=True)
class NewRun(RunIdentity):
    """The part of a run's record that the client writes."""

    id: str
    rules: RunRules


@dataclass(kw_only=True)
class StepRecord:
    index: int  # 1 for the run's first step.
    started: float
    calls: int
    deadline: float | None = None
    clock: str | None = None  # The step clock that fired first.


@dataclass(kw_only=True)
class RunRecord(NewRun):
    budget: Budget  # As it was asked for, with a parent's step limits filled in.
    catalog: str | None = None  # The version of the catalog that `rules` came from.
    started: float
    touched: float  # The moment at which a client last used or held it.
    expires: int  # The moment at which its keys expire.
    wall_at: float | None = None  # The moment at which its wall clock ends.
    deadline: float | None = None  # That moment less the reserve: the end of its working time.
    step_cap: int | None = None  # These two are its budget's, cut to what its parent had left.
    token_cap: int | None = None
    working_tokens: int | None = None  # `token_cap` less the reserve.
    steps: int  # Steps and tokens are counted with its descendants'.
    tokens: int
    calls: int
    step: StepRecord | None = None  # The step under way.
    pins: dict[str, str]  # The worker that holds its state, by affinity.
    # The home of a run that has no parent, which its descendants share. See needs.lua.
    disk: str | None = None
    settled_by: str | None = None  # The worker that named the disk.
    elsewhere: dict[str, bool] | None = (
        None  # Sets of disks that include it, but not at the workspace's path.
    )
    host: str | None = None
    shell_jobs: int | None = None  # Those under way.
    backlog: int | None = None  # Those that became jobs in a queue, one at a time.
    last_job: float | None = None  # The moment at which the latest became one.
    servers: dict[str, int] | None = None  # By host, those that have listened or hold leftover processes.
    spend_refused: bool | None = None  # A strict spend was refused, and it has not stepped or spent since.
    expiry: ExpiryRecord | None = None  # The run clock that fired first. No step begins after that.
    landed: float | None = None
    closed: float | None = None
    closed_why: str | None = None
    closed_by: str | None = None  # As in `CallRecord.cancelled_by`, or "abandonment".


@dataclass(kw_only=True)
class OwnedRecord:
    """A workspace that a family of runs owns. Each copy of it has a number, and the highest counts."""

    id: str = ""  # That of the family's first run.
    tenant: str | None = None
    source: dict[str, str] | None = None  # Until it is made. It may hold a login.
    categories: list[str]  # Those whose tools need its disk. The first has the tools that make it.
    unfit: dict[str, bool]  # The offers that cannot take its calls.
    folder: str | None = None  # The `workspaces.folder` that its path lies in.
    counted_on: str | None = None  # The disk in whose load it counts.
    copy: int = 0  # The one in use, or 0 until it is made.
    last_copy: int = 0  # The latest number given out.
    snapshot: str | None = None  # The latest.
    saving: bool | None = None  # A worker is saving it, and no call has used it since that began.
    saved: bool | None = None  # `snapshot` has all its files, so it can move or be deleted.
    saved_on: str | None = None  # The disk and the worker that it was saved from.
    saved_by: str | None = None
    discarded: bool | None = None  # Its run was closed on purpose, so it is deleted unsaved.


@dataclass(kw_only=True)
class Visit:
    run: str
    phase: Literal["jobs", "calls", "children"]
    ids: LuaList[str]  # What is left of the current page.
    cursor: str | None = None  # Where the next page starts, if there is one.


@dataclass(kw_only=True)
class Walk:
    """How far the closing or landing of a run and its descendants has got."""

    root: str
    how: Literal["close", "land"]
    why: str | None = None
    by: str | None = None
    force: bool
    path: list[Visit]  # From the root to the run at hand.
    stopping: int  # The calls so far that their workers are still stopping.
    driven: float  # The moment at which its owner last took it on.


@dataclass(kw_only=True)
class LandingRecord:
    """`Landing` gives the fields' meanings."""

    run: str
    expiry: ExpiryRecord | None = None
    seconds_left: float | None = None
    tokens_left: int | None = None
    calls: list[View]
    summary: Any = None  # Whatever `conclude` was given.


@dataclass(kw_only=True)
class WorkerRecord:
    """A worker that claims a call before its first heartbeat has only the fields without defaults."""

    name: str  # New at each start.
    serves: dict[str, str]  # A digest of its tools, for each category that it serves.
    lease: float  # Seconds for which a heartbeat holds.
    lease_until: float = 0  # Set by the ledger.
    lost_after: float | None = None  # Seconds of silence after which its calls are lost.
    rules: str = ""  # A digest of its rules.
    offer: str | None = None  # The id of its offer.
    has: dict[str, bool] | None = None  # Its host and disks. False marks a disk's name from before a restart.
    disks: str | None = None  # A digest of its disks and their paths.
    work_folder: str | None = None  # Where it keeps owned workspaces, and that folder's disk.
    work_disk: str | None = None
    slots: int = 0
    busy: dict[str, int] = field(default_factory=dict)  # Slots held, by category.
    jobs: dict[str, int] = field(default_factory=dict)  # Jobs running, by category.
    draining: bool = False
    paused: dict[str, bool] | None = None  # The categories whose queues an operator has told it to leave.
    suspected: float | None = None  # The moment from which the sweep counts its silence.
    cursor: str | None = None  # In this silence, how far the sweep has looked through its calls.
    worked_around: bool | None = None  # In this silence, its calls that can be retried have been.
    confirmed: float | None = None  # When a recently healthy sweeper last saw its lease lapsed.


@dataclass(kw_only=True)
class Manifest:
    """An offer's entry in the catalog's list of those that are active."""

    id: str  # A digest of the offer and its categories.
    categories: list[str]  # Those for which it stands.
    published: float
    ready: bool  # It has a worker that is not draining.
    left: float | None = None  # The moment since which it has had no worker.
    gates: dict[str, Gate]  # The shared limits in its rules, by name.
    webhooks: dict[str, str] | None = None  # A digest of each URL, by tenant. "" is the top-level one.
