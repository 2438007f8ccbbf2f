"""What requests hold. The names are those of the Python client."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from reprieve.client.wire import ID_PATTERN, MOST_NOTES
from reprieve.stack.body_limits import MOST_OTHER_VALUES
from reprieve_policies.limits.budget import Budget
from reprieve_policies.quantities import parse_duration, parse_hard

LARGEST_COUNT = 10**13
LAST_POSITION = 2**53 - 1


def _parse_timeout(value: object) -> float:
    return 0 if value in (0, "0") else parse_duration(value)


def _few(value: object) -> object:
    if isinstance(value, dict) and len(value) > MOST_OTHER_VALUES:
        raise ValueError(f"it has over {MOST_OTHER_VALUES:,} names")
    return value


Duration = Annotated[float, BeforeValidator(parse_duration, json_schema_input_type=float | str)]
Hard = Annotated[float | str, BeforeValidator(parse_hard, json_schema_input_type=float | str)]
Timeout = Annotated[float, BeforeValidator(_parse_timeout, json_schema_input_type=float | str)]
Count = Annotated[int, Field(ge=1, le=LARGEST_COUNT)]
JobTool = Literal["job_list", "job_output", "job_wait", "job_send", "job_cancel"]
Texts = str | Annotated[list[str], Field(fail_fast=True)]
Until = Texts | None
Folder = Annotated[str, Field(pattern=r"^[^\x00]*$")]
Position = Annotated[int, Field(ge=0, le=LAST_POSITION)]
Ids = Annotated[list[Annotated[str, Field(pattern=ID_PATTERN)]], Field(max_length=MOST_NOTES, fail_fast=True)]


class _Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, use_attribute_docstrings=True)
    _few_fields = model_validator(mode="before")(_few)


def _example(**fields: Any) -> ConfigDict:
    return ConfigDict(json_schema_extra={"examples": [fields]})


class NewBudget(_Body):
    """A run's limits, each optional. Durations are seconds, or text such as "5m"."""

    wall: Duration | None = None
    steps: Count | None = None
    tokens: Count | None = None
    step: Duration | None = None
    """Each step's deadline."""
    calls_per_step: Count | None = None
    reserve: Annotated[float, Field(ge=0, lt=1)] | None = None
    """The share of `wall` and `tokens` held back for landing. By default a tenth."""


class NewChild(_Body):
    model_config = _example(agent="reviewer", budget={"steps": 10})

    budget: NewBudget | None = None
    agent: str | None = None

    def limits(self) -> Budget | None:
        return Budget(**self.budget.model_dump(exclude_none=True)) if self.budget else None


class Source(_Body):
    """One of `git`, `snapshot` and `empty`."""

    git: str | None = None
    """A URL, or a repository's folder as workers see it."""
    ref: str | None = None
    """With `git`: a branch, tag or commit."""
    snapshot: str | None = None
    empty: bool | None = None


class Restoring(_Body):
    model_config = _example(snapshot="snap-5f0c1e9a7b3d4c2e8a6f1b0d")

    snapshot: str


class NewRun(NewChild):
    model_config = _example(agent="builder", budget={"wall": "10m", "steps": 40})

    workspace: Folder | None = None
    """As workers see it. By default the tenant's first root, or with no tenant, the server's folder."""
    source: Source | None = None
    """Instead of `workspace`: what to make a fresh one from, which closing the run deletes."""
    lazily: bool | None = None
    """Answer at once, and leave it to the run's first call to make the workspace from `source`."""
    callers_folder: Annotated[Folder, Field(max_length=4096)] | None = None
    """If the token may work there, it is the default `workspace`, and where a relative one starts."""
    env: Annotated[dict[str, str], BeforeValidator(_few)] | None = None
    pin: bool | None = None
    priority: Literal["normal", "low"] | None = None
    resume: Annotated[str, Field(pattern=ID_PATTERN)] | None = None
    """A landed run to pick up from."""
    name: str | None = None
    """If an open run has this name, that one is returned, so the request is safe to repeat."""
    tenant: str | None = None
    """If it is given, it must be the token's."""
    abandon_after: Duration | None = None
    """Close the run after this long in which nothing uses it. At most, and by default, the server's own."""


class Command(_Body):
    model_config = _example(command=["git", "status", "--short"])

    command: str | Annotated[list[str], Field(min_length=1, fail_fast=True)]
    """A list is a program and its arguments, and a text goes to bash."""
    cwd: str | None = None
    env: Annotated[dict[str, str], BeforeValidator(_few)] | None = None
    input: str | None = None
    timeout: Duration | None = None
    """Stop it after this long. By default it may last as long as the run."""
    call_id: str | None = None
    """The same `call_id` in a run is the same call, executed once, so the request is safe to repeat."""


class NewCall(_Body):
    model_config = _example(tool="shell", args={"command": "git status"})

    tool: str
    args: dict[str, Any] | None = None
    call_id: str | None = None
    """The same `call_id` in a run is the same call, executed once, so the request is safe to repeat."""
    soft: Duration | None = None
    hard: Hard | None = None
    idle: Duration | None = None
    on_soft: Literal["promote", "kill"] | None = None
    max_soft: Duration | None = None
    """Promote the call after this long at the latest."""
    background: bool | None = None
    until: Until = None
    """Answer once the output holds this text, or one of these. The call goes on as a job."""
    by_model: bool | None = None
    """A model made the call, so `soft` says only how long to wait, and never kills."""
    receipt: bool | None = None
    """For the Python client: unless `/notes` says that the result has arrived, it becomes a completion."""
    refusal: Annotated[str, Field(min_length=1, max_length=1000)] | None = None
    """For the Python client: why the arguments could not be sent. The call is recorded as refused."""


class ToolCall(_Body):
    model_config = _example(name="shell", arguments={"command": "git status"})

    name: str
    arguments: dict[str, Any] | str | None = None
    """An object, or the JSON text of one."""
    call_id: Annotated[str, Field(min_length=1, max_length=256)] | None = None
    """A new one for each call. A request that repeats it runs nothing again, and loses no job's result."""
    max_wait: Duration | None = None
    """The longest to wait for the call or a job, which must be under a proxy's timeout. By default 50 s."""


class JobToolCall(_Body):
    model_config = _example(args={"timeout": 30})

    args: dict[str, Any] | None = None


class Wait(_Body):
    model_config = _example(timeout="30s")

    timeout: Timeout | None = None
    """By default, no limit."""
    until: Until = None
    cursor: Position | None = None
    """`until` looks only at the output after this."""


class Input(_Body):
    model_config = _example(text="yes", wait=10)

    text: str
    newline: bool | None = None
    """True unless stated."""
    eof: bool | None = None
    wait: Timeout | None = None
    """How long to wait for the job's answer."""


class Spending(_Body):
    model_config = _example(tokens=1200)

    tokens: int = Field(ge=0, le=LARGEST_COUNT)
    strict: bool | None = None
    """Refuse, and charge nothing, unless they fit the remainder."""


class Conclusion(_Body):
    model_config = _example(summary="Two of the three tests are fixed.")

    summary: str


class Notes(_Body):
    received: Ids = []
    """Calls with `receipt` whose results have arrived."""
    undelivered: Ids = []
    """The keys of requests that took completions in vain. Those are put back."""
    interrupted: Ids = []
    """Calls to cancel, because their caller was interrupted."""


class Taking(_Body):
    most: Annotated[int, Field(ge=1, le=10)]
    leave: str | None = None
    """Pass over jobs whose `call_id` starts with this, unless a model has been told of them."""


class Stretch(_Body):
    start: Position
    stop: Position


class Search(_Body):
    until: Texts
    cursor: Position | None = None
