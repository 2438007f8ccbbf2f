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
    soft: float
    hard: float | None
    """None: until the run ends."""
    reason: str
    hard_is_default: bool = False
    """Neither the call nor its tool states a hard limit."""


@dataclass(frozen=True, slots=True)
class InFlight:
    id: str
    tool: str
    key: str | None
    elapsed_s: float
    usual_s: float | None
    quiet_s: float | None


@dataclass(frozen=True, slots=True)
class Expiry:
    clock: str
    remaining: dict[str, float | None]
    """Seconds left to the `run`, `step` and `call`, and the run's `steps` and `tokens`. None: unlimited."""
    step: int | None
    tool: str | None
    in_flight: list[InFlight]


@dataclass(frozen=True, slots=True, kw_only=True)
class CallFacts:
    id: str
    call_id: str
    run: str
    tool: str
    category: str
    worker: str | None
    status: Status
    promoted: bool
    promoted_by: PromotedBy | None
    output: str
    """The head and the tail, of equal length, if anything was omitted."""
    omitted: int
    value: Any
    exit_code: int | None
    error: str | None
    limits: Limits
    expiry: Expiry | None
    queued_s: float
    ran_s: float | None
    label: str
    """The start of the arguments, to tell calls apart in a list."""
    attachments: list[dict[str, Any]]
    """Images and other content that is not text, as MCP content blocks."""
    usual_s: float | None
    quiet_s: float | None
    activity: Activity | None
    outlier: bool
    same_as: str | None
    """A job that was already doing this, or had done it and was not yet collected."""
    left_running: str | None
    """The job that holds what a command left running."""
    retry_after_s: float | None
    waiting_on: WaitingOn | None = None
    """What a job that has stopped working is waiting on."""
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
    """What a promoted or stopped command changed in the run's shell state. Before it ends: the directory."""
    printed: bool = False
    """It has printed a text that was waited for with `until`."""
    log_cut: str | None = None
    """Why some of what was omitted is not kept anywhere, such as a full disk."""
    result_left_out: bool = False
    """In an HTTP listing that had no room for its output and value. Read the call by itself for them."""

    @property
    def done(self) -> bool:
        return self.status not in ("queued", "running")

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


@dataclass(frozen=True, slots=True, kw_only=True)
class RunInfo:
    id: str
    state: Literal["open", "landed", "closed"]
    agent: str | None
    tenant: str | None
    name: str | None
    workspace: str
    parent: str | None
    priority: Literal["normal", "low"]
    steps: int
    tokens: int
    calls: int
    unfinished: int
    elapsed_s: float
    budget: Budget
    remaining: Remaining
    expiry: Expiry | None
    owned: OwnedWorkspace | None = None
    """If it, or its first ancestor, was started with a `source`."""
