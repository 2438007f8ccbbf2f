"""What is remembered of calls, steps and runs once they are over. Times are Unix seconds."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

# An expiry knows of activity only from heartbeats, so a shorter silence in one proves nothing.
_TELLING_SILENCE = 10


class Stop(NamedTuple):
    """What a running call was doing when it was timed out or cancelled."""

    state: str
    """`hung`, `working`, or `waiting` with no sign of a fault, as a server does."""
    limit: str | None = None
    """The limit of its own that stopped it: `soft`, `hard` or `idle`."""
    by_caller: bool | None = None
    """The call itself set that limit."""
    idle: float | None = None
    """Seconds without output or CPU use, which is what an idle limit counts."""
    kind: str | None = None
    """These three are those of its `WaitingOn`."""
    process: str | None = None
    detail: str | None = None


class Hold(NamedTuple):
    """How long `rate`, `concurrency` or `max_running` kept a call from the workers."""

    until: float
    limits: str
    """In words."""


class Call(NamedTuple):
    """Between `ended` and `stop`, in the order of the stored row."""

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
    stop: Stop | None = None
    hold: Hold | None = None
    refusal: str | None = None
    """Why it was refused, unless that was for a budget."""

    @property
    def hung(self) -> bool:
        if self.stop:
            return self.stop.state == "hung"
        return self.hang or (self.clock is not None and self.clock.startswith("idle:"))

    @property
    def unexplained(self) -> bool:
        """Its limit stopped it under release 0.1, which did not record what it was doing."""
        return not self.stop and self.started is not None and (self.clock or "").startswith("tool:")

    @property
    def cut_short(self) -> bool:
        """It was still working when a limit of its own stopped it."""
        return self.stop is not None and self.stop.state == "working" and self.stop.limit is not None

    @property
    def let_through(self) -> float:
        return min(self.hold.until, self.left_queue) if self.hold else self.submitted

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
    run: str = ""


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
    tenant: str | None = None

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

    def explain_silent_timeouts(self) -> None:
        """For a call with no `stop`, its expiry may still show that it had long been silent."""
        silences = {
            call["id"]: call["quiet_s"]
            for event in self.events
            if event.kind == "expiry"
            for call in event.in_flight
            if call["id"] == event.call
            and call.get("quiet_s", 0) >= max(_TELLING_SILENCE, call["elapsed_s"] / 2)
        }
        for place, call in enumerate(self.calls):
            if call.id in silences and call.unexplained and call.promoted_by != "request":
                self.calls[place] = call._replace(stop=Stop("hung", idle=silences[call.id]))

    def assemble_runs(self) -> None:
        """Give each run its calls, steps and children."""
        calls, steps = defaultdict(list), defaultdict(list)
        for call in self.calls:
            calls[call.id.rpartition("-")[2]].append(call)
        for step in self.steps:
            steps[step.run].append(step)
        for id, own in calls.items():
            if id not in self.runs:  # Its own entries were dropped.
                self.runs[id] = Run(id, own[0].submitted, own[0].agent)
        for run in self.runs.values():
            run.calls, run.steps = calls[run.id], steps[run.id]
            if run.parent in self.runs:
                self.runs[run.parent].children.append(run)
        for event in self.events:
            if not event.call and event.run in self.runs and event.clock == self.runs[event.run].clock:
                self.runs[event.run].expiry = event
