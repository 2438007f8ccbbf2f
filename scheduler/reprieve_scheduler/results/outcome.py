"""What became of a call."""

import json
from dataclasses import asdict, dataclass
from typing import Any, Literal

from reprieve_scheduler.results import phrasing

Status = Literal["queued", "running", "succeeded", "failed", "timed_out", "cancelled", "lost", "refused"]
View = dict[str, Any]

_QUIET_AFTER = 1.5


def _seconds(value: float | None) -> float | None:
    return None if value is None else round(max(0, value), 4)


@dataclass(frozen=True, slots=True)
class Limits:
    soft: float
    hard: float | None
    """None: until the run ends."""
    reason: str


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
class Outcome:
    """`str(outcome)` is what a model should read."""

    id: str
    call_id: str
    run: str
    tool: str
    category: str
    worker: str | None
    status: Status
    promoted: bool
    promoted_by: Literal["soft", "step", "request"] | None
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
    activity: Literal["working", "quiet"] | None
    outlier: bool
    same_as: str | None
    """A job that was already doing this, or had done it and was not yet collected."""
    left_running: str | None
    """The job that holds what a command left running."""
    retry_after_s: float | None
    workers: int | None
    """While queued: how many workers serve its category."""

    @property
    def done(self) -> bool:
        return self.status not in ("queued", "running")

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def __str__(self) -> str:
        return phrasing.describe(self)


@dataclass(frozen=True, slots=True)
class Output:
    text: str
    cursor: int
    """Pass this to the next read."""
    omitted: int
    """Characters after the old cursor that are no longer kept."""
    done: bool
    """The call has ended and this is the last of its output."""


class Expired(Exception):
    """A run clock is out. Land the run."""

    def __init__(self, expiry: Expiry) -> None:
        super().__init__(expiry)
        self.expiry = expiry

    def __str__(self) -> str:
        return f"the run's budget is spent: {self.expiry.clock}"


def expiry_from(record: dict[str, Any]) -> Expiry:
    in_flight = [
        InFlight(
            id=call["id"],
            tool=call["tool"],
            key=call.get("key"),
            elapsed_s=round(call["elapsed_s"], 4),
            usual_s=call.get("usual_s"),
            quiet_s=_seconds(call.get("quiet_s")),
        )
        for call in record["in_flight"]
    ]
    scopes = ("run", "step", "call", "steps", "tokens")
    remaining = {scope: _seconds(record["remaining"].get(scope)) for scope in scopes}
    return Expiry(record["clock"], remaining, record.get("step"), record.get("tool"), in_flight)


def outcome_from(view: View) -> Outcome:
    call, result, quiet = view["call"], view["result"] or {}, view["quiet"]
    started, until = call.get("started"), call.get("finished", view["now"])
    ran = call.get("ran", None if started is None else until - started)
    # A call that has done nothing at all is not working, however young it is.
    working = quiet is not None and quiet < min(_QUIET_AFTER, ran - 0.001)
    return Outcome(
        id=call["id"],
        call_id=call["call_id"],
        run=call["run"],
        tool=call["tool"],
        category=call["category"],
        worker=call.get("worker"),
        status=call["status"],
        promoted="promoted_by" in call,
        promoted_by=call.get("promoted_by"),
        output=result.get("output", ""),
        omitted=result.get("omitted", 0),
        value=result.get("value"),
        exit_code=call.get("exit_code"),
        error=call.get("error"),
        limits=Limits(round(call["soft"], 4), _seconds(call.get("hard")), call["reason"]),
        expiry=expiry_from(call["expiry"]) if "expiry" in call else None,
        queued_s=round((started or until) - call["submitted"], 4),
        ran_s=_seconds(ran),
        label=call.get("label", ""),
        attachments=result.get("attachments", []),
        usual_s=call.get("usual"),
        quiet_s=_seconds(quiet),
        activity=None if quiet is None else "working" if working else "quiet",
        outlier=ran is not None and ran > call.get("outlier_after", ran),
        same_as=call.get("same_as"),
        left_running=call.get("left_running"),
        retry_after_s=_seconds(call.get("retry_after")),
        workers=view["workers"],
    )


def output_from(stored: dict[str, Any], cursor: int, limit: int | None) -> Output:
    """The kept text is the head in the result, then the streamed chunks. There may be gaps between them."""
    result = json.loads(stored.get("result", "null")) or {}
    head = result.get("output", "")[: result.get("head")]
    chunks = [(len(head), head), *stored.get("chunks", ())]
    text, position, omitted = "", cursor, 0
    for end, chunk in chunks:
        start = end - len(chunk)
        if end <= position:
            continue
        if start > position:
            omitted += start - position
            text += phrasing.gap(start - position)
            position = start
        taken = chunk[position - start :][: None if limit is None else max(1, limit - len(text))]
        text, position = text + taken, position + len(taken)
        if limit is not None and len(text) >= limit:
            break
    return Output(text, position, omitted, stored["done"] and position >= max(end for end, _ in chunks))
