"""What is known of a call or a run. `Outcome` adds the text that a model reads."""

from dataclasses import asdict, dataclass
from typing import Any, Literal

from pydantic import ConfigDict, with_config

from reprieve_policies.activity.waits import WaitingOn
from reprieve_policies.limits.budget import Budget, Remaining
from reprieve_policies.limits.resources import Usage
from reprieve_scheduler.ledger.messages import OwnedWorkspace
from reprieve_scheduler.ledger.records import PromotedBy, ShellChanges, Status

Activity = Literal["working", "quiet", "unreachable"]

published = with_config(
    ConfigDict(use_attribute_docstrings=True, json_schema_serialization_defaults_required=True)
)
"""For the HTTP API's schema. A reply has every field, so generated types need mark none as optional."""


class JsonText:
    """A value with so many parts that a server passes it on unparsed."""

    def __init__(self, text: str) -> None:
        self.text = text

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True, slots=True)
class Limits:
    """The limits that a call was given, in seconds."""

    soft: float
    """When its caller stops waiting, counted from submission."""
    hard: float | None
    """When the work must stop, counted from its start. None: when the run ends."""
    reason: str
    """Where they came from, in words."""
    hard_is_default: bool = False
    """Neither the call nor its tool states a hard limit."""


@dataclass(frozen=True, slots=True)
class InFlight:
    """A call that was under way when a clock fired."""

    id: str
    """The call's id."""
    tool: str
    """Its tool's name."""
    key: str | None
    """What its latency is learned under, such as a command's program and subcommand."""
    elapsed_s: float
    """How long it had taken by then."""
    usual_s: float | None
    """The median time of like calls, if there were enough."""
    quiet_s: float | None
    """The time since its last output or CPU use, if it was running."""


@dataclass(frozen=True, slots=True)
class Expiry:
    """Which clock fired, and how the run stood then. A promotion is not an expiry."""

    clock: str
    """The clock's name.

    Of a run: `run_wall_clock`, `insufficient_budget`, `run_step_cap` or `run_token_cap`.
    Of a step: `step_deadline` or `step_call_cap`.
    Of a call: such as `tool:NAME` for its hard limit, `idle:NAME`, `queue:CATEGORY` or `breaker:DEPENDENCY`.
    """
    remaining: dict[str, float | None]
    """Seconds left to the `run`, `step` and `call`, and the run's `steps` and `tokens`. None: unlimited."""
    step: int | None
    """The index of the step that was under way, if any."""
    tool: str | None
    """The tool of the call that it stopped or refused, if any."""
    in_flight: list[InFlight]
    """Up to ten of the run's calls that were under way."""


@dataclass(frozen=True, slots=True, kw_only=True)
class CallFacts:
    id: str
    """What `wait`, `cancel` and the like take. It is also the Celery task's id."""
    call_id: str
    """The caller's own id for it, or one that was made up. Repeating it never runs the tool twice."""
    run: str
    """Its run's id."""
    tool: str
    """Its tool's name."""
    category: str
    """Its tool's category, which gives it its queue and default limits."""
    worker: str | None
    """The worker that took it, once one has."""
    status: Status
    """`queued`, `running`, or final: `succeeded`, `failed`, `timed_out`, `cancelled`, `lost` or `refused`."""
    promoted: bool
    """It became a job. That stays true once it has ended."""
    promoted_by: PromotedBy | None
    """`soft` at its soft limit or once it stopped working, `step` at the step's deadline, or `request`."""
    output: str
    """What it has printed. Past `output_chars`, only the head and the tail, of equal length."""
    omitted: int
    """How many characters lie between that head and tail. `run.output` reads them."""
    value: Any
    """What the tool returned, as JSON."""
    exit_code: int | None
    """A command's, once it has exited."""
    error: str | None
    """What went wrong, in words."""
    limits: Limits
    """Its soft and hard limits, and why."""
    expiry: Expiry | None
    """The clock that stopped or refused it, if one did."""
    queued_s: float
    """Seconds that it waited for a worker."""
    ran_s: float | None
    """Seconds that it has run. None if it has not started."""
    label: str
    """The start of the arguments, to tell calls apart in a list."""
    attachments: list[dict[str, Any]]
    """Images and other content that is not text, as MCP content blocks."""
    usual_s: float | None
    """The median time of like calls, if there were enough."""
    quiet_s: float | None
    """While running: seconds since its last output or CPU use."""
    activity: Activity | None
    """While running: `working`, `quiet`, or `unreachable` if its worker has gone silent."""
    outlier: bool
    """It took far longer than like calls do."""
    same_as: str | None
    """A job that was already doing this, or had done it and was not yet collected. This ran all the same."""
    left_running: str | None
    """The job that holds what a command left running."""
    retry_after_s: float | None
    """If an open breaker refused it: seconds until that lets a call through."""
    waiting_on: WaitingOn | None = None
    """What a call that has stopped working is waiting on."""
    where: str | None = None
    """The innermost frame in the workspace's own Python code, such as `tests/test_io.py:41 in test_read`.

    A job has it while it has a `waiting_on`, and a call that was cancelled or timed out keeps it.
    """
    in_test: str | None = None
    """The frame of the test that led to `where`, if that is another frame."""
    usage: Usage | None = None
    """Once it has ended, if it ran in a process of its own."""
    workers: int | None
    """While queued: how many workers could take it now."""
    queued_because: str | None = None
    """While queued: why, if it is waiting for particular workers or for its turn under a shared limit."""
    held_by_jobs: list[str] | None = None
    """While a shared limit holds it back: up to eight of its tenant's jobs that have the places."""
    shell_changes: ShellChanges | None = None
    """What a promoted or stopped command changed in the run's shell state. Before it ends: the directory.

    `applied` and `dropped` have up to eight names each. A change is dropped if a later command changed the
    same thing. Until the job is acknowledged, they say what acknowledging it would do.
    """
    printed: bool = False
    """It has printed a text that was waited for with `until`."""
    log_cut: str | None = None
    """Why some of what was omitted is not kept anywhere, such as a full disk."""
    result_left_out: bool = False
    """In an HTTP listing that had no room for its output and value. Read the call by itself for them."""

    @property
    def done(self) -> bool:
        """Whether its status is final."""
        return self.status not in ("queued", "running")

    def to_dict(self) -> dict[str, Any]:
        """Return its fields as plain data, as `--json` prints them."""
        return asdict(self)


@dataclass(frozen=True, slots=True, kw_only=True)
class RunInfo:
    """A run as it stands."""

    id: str
    """What `attach` takes."""
    state: Literal["open", "landed", "closed"]
    """A landed run refuses calls, and a closed one can only be read."""
    agent: str | None
    """The name that groups it with like runs."""
    tenant: str | None
    """Whose it is."""
    name: str | None
    """What finds it again while it is open."""
    workspace: str
    """Its folder, as workers see it."""
    parent: str | None
    """The id of the run whose child it is."""
    priority: Literal["normal", "low"]
    """A low run lets others go first."""
    steps: int
    """The steps that it and its descendants have begun."""
    tokens: int
    """The tokens that it and its descendants have spent."""
    calls: int
    """How many calls it has made."""
    unfinished: int
    """How many of those are queued or running."""
    elapsed_s: float
    """Seconds from its start until now, or until it closed."""
    budget: Budget
    """Its limits."""
    remaining: Remaining
    """What is left of them."""
    expiry: Expiry | None
    """The run clock that fired, if one has."""
    owned: OwnedWorkspace | None = None
    """If it, or its first ancestor, was started with a `source`."""
