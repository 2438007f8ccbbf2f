"""`@tool`: a typed function as a tool."""

import inspect
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, Literal, TypeVar, cast, overload

from pydantic import BaseModel, ValidationError
from pydantic.json_schema import GenerateJsonSchema

from reprieve_policies.limits.latency_keys import KeyKind
from reprieve_policies.limits.rules import ONLY_IN_SETTINGS, ToolRule
from reprieve_scheduler.dispatch.toolspec import ToolSpec
from reprieve_workers.tools.authoring.context import Refusal
from reprieve_workers.tools.authoring.parameters import Parameters, innermost

Function = TypeVar("Function", bound=Callable[..., Any])
Model = TypeVar("Model", bound=BaseModel)
MARK = "__reprieve_tool__"
DECLARED = "__reprieve_tools__"  # In a module: the tools that its top level made, assigned to a name or not.
_UNMARKABLE: dict[int, tuple[object, "FunctionTool"]] = {}  # By id, which holding the object keeps valid.


class _WithoutTitles(GenerateJsonSchema):
    """Titles repeat the field names, and models pay for them in tokens."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def schema_of(model: type[BaseModel]) -> dict[str, Any]:
    schema = model.model_json_schema(schema_generator=_WithoutTitles)
    return {word: value for word, value in schema.items() if word not in ("title", "description")}


def validated(model: type[Model], tool: str, args: dict[str, Any]) -> Model:
    try:
        return model.model_validate(args)
    except ValidationError as error:
        raise Refusal(_explain_invalid(tool, error)) from None


def _explain_invalid(tool: str, error: ValidationError) -> str:
    problems = (f"{'.'.join(map(str, found['loc']))}: {found['msg']}" for found in error.errors()[:5])
    return f"bad arguments for {tool}: {'; '.join(problems)}"


@dataclass
class FunctionTool:
    function: Callable[..., Any]
    name: str
    rule: ToolRule
    key: str | None
    key_kind: KeyKind = "value"
    missing: Callable[[], str | None] | None = None  # Says what must be installed, if anything.
    effects: dict[str, bool] = field(default_factory=dict)

    @cached_property
    def parameters(self) -> Parameters:
        return Parameters(self.name, self.function)

    def spec(self) -> ToolSpec:
        try:
            schema = schema_of(self.parameters.model)
        except Exception as error:
            raise TypeError(f"tool {self.name}: {error}") from None
        if self.key is not None and self.key not in self.parameters.names:
            raise TypeError(f"tool {self.name}: key={self.key!r} must name one of its parameters")
        return ToolSpec(
            name=self.name,
            description=_description(self.function),
            parameters=schema,
            rule=self.rule,
            key_argument=self.key,
            key_kind=self.key_kind,
            unavailable=self.missing() if self.missing else None,
            hints=self.effects,
        )


def tool_of(member: object) -> FunctionTool | None:
    """It runs none of the member's code: a module may hold lazy proxies."""
    mark = (
        _UNMARKABLE[id(member)][1]
        if id(member) in _UNMARKABLE
        else inspect.getattr_static(member, MARK, None)
    )
    return mark if isinstance(mark, FunctionTool) else None


def _description(function: Callable[..., Any]) -> str:
    if isinstance(function, partial) and "__doc__" not in vars(function):
        function = function.func
    if not function.__doc__ and inspect.isfunction(call := type(function).__call__):
        return inspect.cleandoc(call.__doc__ or "")
    return inspect.getdoc(function) or ""


@overload
def tool(function: Function, /) -> Function: ...
@overload
def tool(
    *,
    name: str | None = None,
    category: str | None = None,
    soft: float | str | None = None,
    hard: float | str | None = None,
    idle: float | str | None = None,
    on_soft: Literal["promote", "kill"] | None = None,
    memory: int | str | None = None,
    idempotent: bool = False,
    files: bool = True,
    key: str | None = None,
) -> Callable[[Function], Function]: ...
def tool(
    function: Function | None = None, /, *, name: str | None = None, key: str | None = None, **rule: Any
) -> Function | Callable[[Function], Function]:
    """Make a typed `function` a tool, and return it as it was. Name its module in `tool_modules`.

    It may be sync or async, a generator, a method, a partial, another callable or a Celery task. Workers
    publish its docstring and the schema of its parameters. What it prints is the call's `output`, and what it
    returns, as JSON, is the `value`. A generator's is the list of what it yields. If it raises, the call ends
    `failed`.

    When its call must stop, an async tool is cancelled, a Context's `cancelled` is set, and a sync tool
    without a Context gets SystemExit. Module-level state lasts between calls, whichever runs make them.

    name: by default the function's. It replaces a built-in tool of that name.
    key: the parameter for each value of which it has its own latency and circuit breaker.
    rule: any of those below. The settings and a call's own options outrank them.
    category: what gives it its queue and default limits.
    soft, hard, idle, on_soft: its limits, as for `Run.call`.
    memory: such as "512MB", past which allocations fail. It counts the runner's own, and needs Linux.
    idempotent: it may be started a second time if its worker dies.
    files: False if it touches no file in the workspace, and so may run on a worker with another disk.

    Raises TypeError if `function` is not callable, and ValueError for a bad name or option.
    """

    caller = sys._getframe(1)  # noqa: SLF001
    declared = caller.f_globals.setdefault(DECLARED, {}) if caller.f_code.co_name == "<module>" else {}

    def mark(given: Function) -> Function:
        if not callable(given):
            raise TypeError(f"@tool takes a function, not {given!r}: name a tool with @tool(name=...)")
        is_task = hasattr(given, "apply_async") and hasattr(given, "run")
        tool_name = name or getattr(given, "__name__", None) or _name_of(innermost(given))
        if not re.fullmatch(r"[\w.-]{1,128}", tool_name, re.ASCII):
            raise ValueError(
                f"{tool_name!r} cannot name a tool: give it a name= of letters, digits, '_', '-' and '.'"
            )
        if misplaced := next((each for each in ONLY_IN_SETTINGS if each in rule), None):
            raise ValueError(
                f'@tool takes no {misplaced}: set it under [tools."{tool_name}"] in the settings'
            )
        try:
            made = FunctionTool(cast(Any, given).run if is_task else given, tool_name, ToolRule(**rule), key)
        except ValidationError as error:
            raise ValueError(_explain_invalid(f"@tool on {tool_name}", error)) from None
        declared[tool_name] = made
        if is_task or not hasattr(given, "__dict__") or inspect.ismethod(given):
            _UNMARKABLE[id(given)] = given, made
        else:
            setattr(given, MARK, made)
        return given

    return mark if function is None else mark(function)


def _name_of(function: object) -> str:
    return getattr(function, "__name__", type(function).__name__)


def built_in(
    *,
    read_only: bool = False,
    open_world: bool = False,
    files: bool | None = None,
    key: str | None = None,
    key_kind: KeyKind = "value",
    missing: Callable[[], str | None] | None = None,
) -> Callable[[Function], Function]:
    def mark(function: Function) -> Function:
        rule = ToolRule(idempotent=read_only, files=files)
        effects = {"readOnlyHint": read_only, "openWorldHint": open_world}
        setattr(
            function, MARK, FunctionTool(function, function.__name__, rule, key, key_kind, missing, effects)
        )
        return function

    return mark
