"""What is remembered of calls, steps and runs once they are over. Times are Unix seconds."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple


class Call(NamedTuple):
    """After `ended`, in the order of the stored row."""

    ended: float
    id: str
    agent: str | None
    tool: str
    key: str | None
    category: str
    status: str
    step: int | None
    submitted: float
    started: float | None
    ran: float | None
    soft: float | None
    hard: float | None
    promoted_by: str | None
    clock: str | None
    hang: bool
    fingerprint: str

    @property
    def hung(self) -> bool:
        """Found quiet when its run stopped it, or started and then ended by a limit of its own."""
        if self.hang or not self.clock:
            return self.hang
        return self.started is not None and self.clock.startswith(("tool:", "idle:"))

    @property
    def left_queue(self) -> float:
        return self.ended if self.started is None else self.started

    @property
    def label(self) -> str:
        return f"{self.tool} {self.key}" if self.key else self.tool


class Step(NamedTuple):
    run: str
    number: int
    started: float
    seconds: float
    calls: int
    clock: str | None


class Fate(NamedTuple):
    agent: str | None
    tool: str
    fate: str


class Event(NamedTuple):
    kind: str
    at: float
    run: str
    agent: str | None
    clock: str | None
    call: str | None
    """None: the event is the run's or a step's own."""
    in_flight: list[dict[str, Any]]


@dataclass(slots=True)
class Run:
    id: str
    started: float
    agent: str | None = None
    parent: str | None = None
    closed: float | None = None
    landed: float | None = None
    clock: str | None = None
    budget: dict[str, Any] = field(default_factory=dict)
    step_count: int = 0
    tokens: int = 0
    calls: list[Call] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    expiry: Event | None = None
    children: list["Run"] = field(default_factory=list)

    @property
    def stopped(self) -> float:
        """When its work ended or, while it is open, when it was last heard of."""
        if moment := (self.expiry and self.expiry.at) or self.landed or self.closed:
            return moment
        steps = [step.started + step.seconds for step in self.steps[-1:]]
        return max([self.started, *steps, *(call.ended for call in self.calls[-1:])])

    def family(self) -> Iterator["Run"]:
        pending = [self]
        while pending:
            yield (run := pending.pop())
            pending += run.children


@dataclass
class Journal:
    """Each list is in the order of recording."""

    runs: dict[str, Run] = field(default_factory=dict)
    calls: list[Call] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    fates: list[Fate] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)

    def assemble_runs(self, earlier: "Journal") -> None:
        """Give each run its calls, steps and children, including those from an `earlier` stretch of time."""
        calls, steps = defaultdict(list), defaultdict(list)
        for call in (*earlier.calls, *self.calls):
            calls[call.id.rpartition("-")[2]].append(call)
        for step in (*earlier.steps, *self.steps):
            steps[step.run].append(step)
        for id, own in calls.items():
            # A run that is still open may have been recorded only at its start, long ago.
            if id not in self.runs and self.calls and own[-1].ended >= self.calls[0].ended:
                self.runs[id] = earlier.runs.get(id) or Run(id, own[0].submitted, own[0].agent)
        for run in self.runs.values():
            run.calls, run.steps = calls[run.id], steps[run.id]
            if run.parent in self.runs:
                self.runs[run.parent].children.append(run)
        for event in (*earlier.events, *self.events):
            if not event.call and event.run in self.runs and event.clock == self.runs[event.run].clock:
                self.runs[event.run].expiry = event
