"""Reads a callable's parameters as a schema, and turns a call's arguments into that callable's."""

import inspect
import sys
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace, UnionType
from typing import Annotated, Any, NotRequired, Required, Union, get_args, get_origin, get_type_hints

from pydantic import BaseModel, ConfigDict, Field, create_model
from pydantic.fields import FieldInfo

from reprieve_workers.tools.authoring.context import Context

_PREFIX = "arg_"  # Fields are aliased, so that parameters may be called `schema`, `json` or `copy`.
_OMITTED = object()


class Parameters:
    """Raises TypeError, or one of pydantic's errors, for a signature that JSON cannot fill."""

    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        self._signature = _signature(function)
        self._contexts: list[str] = []
        fields: dict[str, Any] = {}
        extra = None
        parameters = self._signature.parameters.values()
        if [each.kind for each in parameters] == [
            inspect.Parameter.VAR_POSITIONAL,
            inspect.Parameter.VAR_KEYWORD,
        ]:
            raise TypeError("it takes only *args and **kwargs: if a decorator made it, use functools.wraps")
        # What a partial has fixed, such as a key or a connection, is not the model's to see or change.
        self._fixed = function.keywords if isinstance(function, partial) else {}
        for parameter in parameters:
            if parameter.name in self._fixed:
                continue
            hint, default = _hint(function, parameter), parameter.default
            if _is_context(hint):
                self._contexts.append(parameter.name)
            elif parameter.kind is parameter.VAR_POSITIONAL:
                fields[parameter.name] = (list[hint], Field([]))  # type: ignore[valid-type]
            elif parameter.kind is not parameter.VAR_KEYWORD:
                if not isinstance(default, FieldInfo):
                    default = Field(... if default is parameter.empty else default)
                fields[parameter.name] = (hint, default)
            elif str(get_origin(hint)).endswith(".Unpack"):  # From typing or typing_extensions.
                fields |= _keys_of(get_args(hint)[0])
            else:
                extra = hint
        self.names = list(fields)
        config = ConfigDict(
            extra="forbid" if extra is None else "allow",
            alias_generator=lambda name: name.removeprefix(_PREFIX),
        )
        body = {"model_config": config, "__annotations__": {}}
        if extra is not None:
            body["__annotations__"] = {"__pydantic_extra__": dict[str, extra]}  # type: ignore[valid-type]
        base = type("Arguments", (BaseModel,), body)
        aliased = {_PREFIX + name: field for name, field in fields.items()}
        self.model: type[BaseModel] = create_model(name, __base__=base, **aliased)

    @property
    def takes_context(self) -> bool:
        return bool(self._contexts)

    def bind(self, valid: BaseModel, context: Context) -> tuple[list[Any], dict[str, Any]]:
        """The positional and keyword arguments."""
        named = {name: getattr(valid, _PREFIX + name) for name in self.names}
        named = (valid.model_extra or {}) | named | self._fixed | dict.fromkeys(self._contexts, context)
        parameters = self._signature.parameters.values()
        has_rest = any(each.kind is each.VAR_POSITIONAL for each in parameters)
        positional = []
        for each in parameters:
            if each.kind is each.VAR_POSITIONAL:
                positional += named.pop(each.name)
            elif each.kind is each.POSITIONAL_ONLY or (has_rest and each.kind is each.POSITIONAL_OR_KEYWORD):
                positional.append(named.pop(each.name))
        return positional, {name: value for name, value in named.items() if value is not _OMITTED}


def innermost(function: Callable[..., Any]) -> Any:
    """What is left under decorators and partials, which has the name, the docstring and the globals."""
    while isinstance(function := inspect.unwrap(function), partial):
        function = function.func
    return function


def _signature(function: Callable[..., Any]) -> inspect.Signature:
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        return inspect.signature(function, annotation_format=Format.FORWARDREF)
    return inspect.signature(function)


def _hint(function: Callable[..., Any], parameter: inspect.Parameter) -> Any:
    """One at a time, and never the return type, which is often imported only for type checkers."""
    if parameter.annotation is parameter.empty:
        return Any
    inner = innermost(function)
    scope = getattr(inner, "__globals__", None) or vars(sys.modules[inner.__module__])
    generics = {each.__name__: each for each in getattr(inner, "__type_params__", ())}
    holder = SimpleNamespace(__annotations__={"hint": parameter.annotation})
    try:
        return get_type_hints(holder, {"Context": Context} | scope, generics, include_extras=True)["hint"]
    except NameError as error:
        raise TypeError(
            f"the type of {parameter.name} needs {error.name}, which its module lacks when it runs: "
            "define or import it at the top level, outside `if TYPE_CHECKING`"
        ) from None


def _is_context(hint: Any) -> bool:
    if get_origin(hint) is Annotated:
        return _is_context(get_args(hint)[0])
    if get_origin(hint) in (Union, UnionType):
        return any(map(_is_context, get_args(hint)))
    return isinstance(hint, type) and issubclass(hint, Context)


def _keys_of(typed_dict: Any) -> dict[str, Any]:
    """The parameters that `**options: Unpack[Options]` stands for."""
    fields = {}
    for name, hint in get_type_hints(typed_dict, include_extras=True).items():
        required = name in typed_dict.__required_keys__
        if get_origin(hint) in (Required, NotRequired):
            required, hint = get_origin(hint) is Required, get_args(hint)[0]
        fields[name] = (hint, Field() if required else Field(default_factory=lambda: _OMITTED))
    return fields
