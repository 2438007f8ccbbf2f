"""Replies of the HTTP API that are not the client's own results. A server writes them, and a client reads."""

from dataclasses import dataclass

from reprieve.client.backend import Dates
from reprieve_policies.limits.budget import Remaining
from reprieve_scheduler.results.facts import Expiry, RunInfo, published
from reprieve_scheduler.results.landing import Landing
from reprieve_scheduler.results.outcome import Outcome

ID_PATTERN = r"^[0-9A-Za-z_-]{1,64}$"
MOST_NOTES = 1000
MOST_OUTPUT = 1_000_000
"""Characters in one reply."""


@published
@dataclass(frozen=True, kw_only=True)
class Run(RunInfo):
    abandon_after: float
    """It is closed after this many seconds in which nothing uses it."""
    resumed: Landing | None
    """In the reply that starts a run with `resume`: the landing that it starts from."""


@published
@dataclass(frozen=True)
class Step:
    index: int
    remaining: Remaining
    """The run's remainder, with `seconds` cut to this step's deadline."""


@published
@dataclass(frozen=True)
class ServerLimits:
    max_argument_size: int
    """Of a call's arguments, in bytes of JSON."""
    max_argument_depth: int
    max_size: int
    """Of a transfer or a snapshot, in bytes."""


@published
@dataclass(frozen=True)
class Taken:
    outcomes: list[Outcome]
    more: int
    """How many completions are left."""


@published
@dataclass(frozen=True)
class Collected:
    outcome: Outcome
    dates: Dates


@published
@dataclass(frozen=True)
class Problem:
    error: str
    """A fixed word, such as `not_found`, `expired` or `unreachable`."""
    detail: str
    call_id: str | None = None
    """From a call: repeating it with this `call_id` never runs the tool twice."""
    expiry: Expiry | None = None
    """With `expired`: the clock that is out."""


@dataclass(frozen=True)
class Stacks:
    text: str


@published
@dataclass(frozen=True)
class Stream:
    """A command's output is in exactly one of `text`, `base64` and `url`."""

    size: int
    text: str | None = None
    base64: str | None = None
    """If it is not UTF-8."""
    url: str | None = None
    """If it is long: the path to GET it from, and then DELETE."""


@published
@dataclass(frozen=True)
class Executed:
    exit_code: int | None
    """Null if it was stopped or never ran: `outcome` says why."""
    stdout: Stream
    stderr: Stream
    masked: bool
    """A secret in the output was replaced with its name."""
    outcome: Outcome


@published
@dataclass(frozen=True)
class Packed:
    size: int
    stored: str | None
    """Null if the bytes may travel in the call's arguments."""


@published
@dataclass(frozen=True)
class Snapshot:
    id: str
