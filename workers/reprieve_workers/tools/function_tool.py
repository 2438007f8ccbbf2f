"""`@tool`: a typed function as a tool."""

import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, TypeVar, get_type_hints, overload

from pydantic import BaseModel, ConfigDict, Field, ValidationError, create_model
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema

from reprieve_policies.limits.latency_keys import KeyKind
from reprieve_policies.limits.rules import ToolRule
from reprieve_scheduler.dispatch.toolspec import ToolSpec
from reprieve_workers.tools.context import Context

Function = TypeVar("Function", bound=Callable[..., Any])
MARK = "__reprieve_tool__"


class _WithoutTitles(GenerateJsonSchema):
    """Titles repeat the field names, and models pay for them in tokens."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def schema_of(model: type[BaseModel]) -> dict[str, Any]:
    schema = model.model_json_schema(schema_generator=_WithoutTitles)
    return {word: value for word, value in schema.items() if word not in ("title", "description")}


def explain_invalid(tool: str, error: ValidationError) -> str:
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
    def _hints(self) -> dict[str, Any]:
        return get_type_hints(self.function, include_extras=True)

    @cached_property
    def _parameters(self) -> dict[str, inspect.Parameter]:
        return dict(inspect.signature(self.function).parameters)

    @cached_property
    def _context_names(self) -> list[str]:
        hints = self._hints.items()
        return [name for name, hint in hints if isinstance(hint, type) and issubclass(hint, Context)]

    @cached_property
    def _model(self) -> type[BaseModel]:
        fields: dict[str, Any] = {}
        for name, parameter in self._parameters.items():
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise TypeError(f"tool {self.name}: {parameter} must be a plain named parameter")
            if name not in self._context_names:
                hint, default = self._hints.get(name, Any), parameter.default
                if not isinstance(default, FieldInfo):
                    default = Field(... if default is parameter.empty else default)
                # Aliased, so that parameters may be called `schema`, `json` or `copy`.
                fields[f"arg_{name}"] = (hint, default)
        config = ConfigDict(extra="forbid", alias_generator=lambda name: name.removeprefix("arg_"))
        return create_model(self.name, __config__=config, **fields)

    def spec(self) -> ToolSpec:
        if self.key is not None and self.key not in self._parameters:
            raise TypeError(f"tool {self.name}: key={self.key!r} must name one of its parameters")
        return ToolSpec(
            name=self.name,
            description=inspect.getdoc(self.function) or "",
            parameters=schema_of(self._model),
            rule=self.rule,
            key_argument=self.key,
            key_kind=self.key_kind,
            unavailable=self.missing() if self.missing else None,
            hints=self.effects,
        )

    def bind(self, args: dict[str, Any], context: Context) -> dict[str, Any]:
        """The function's keyword arguments. Raises pydantic's ValidationError."""
        values = {name.removeprefix("arg_"): value for name, value in self._model.model_validate(args)}
        return values | dict.fromkeys(self._context_names, context)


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
    key: str | None = None,
) -> Callable[[Function], Function]: ...
def tool(
    function: Function | None = None, /, *, name: str | None = None, key: str | None = None, **rule: Any
) -> Function | Callable[[Function], Function]:
    """Make a typed sync or async function a tool. It stays an ordinary function.

    `key` names the parameter whose value the tool's latency is learned per.
    """

    def mark(function: Function) -> Function:
        tool_name = name or function.__name__
        if not re.fullmatch(r"[\w.-]{1,128}", tool_name, re.ASCII):
            raise ValueError(f"{tool_name!r} cannot name a tool: use letters, digits, '_', '-' and '.'")
        setattr(function, MARK, FunctionTool(function, tool_name, ToolRule(**rule), key))
        return function

    return mark(function) if function else mark


def built_in(
    *,
    read_only: bool = False,
    open_world: bool = False,
    key: str | None = None,
    key_kind: KeyKind = "value",
    missing: Callable[[], str | None] | None = None,
) -> Callable[[Function], Function]:
    def mark(function: Function) -> Function:
        rule = ToolRule(idempotent=read_only)
        effects = {"readOnlyHint": read_only, "openWorldHint": open_world}
        setattr(
            function, MARK, FunctionTool(function, function.__name__, rule, key, key_kind, missing, effects)
        )
        return function

    return mark
