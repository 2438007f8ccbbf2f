"""JSON as the ledger stores it."""

import json
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, Any, TypeVar, cast

import pydantic_core
from pydantic import TypeAdapter

if TYPE_CHECKING:
    from typing_extensions import TypeForm

T = TypeVar("T")

_SCALARS = {str, int, float, bool}
_PARSER_DEPTH = 200
MAX_RESULT_DEPTH = 180  # The rest is for the records and messages that carry a result.
TOO_DEEP = f"the tool ran, but its result is nested over {MAX_RESULT_DEPTH} deep: flatten it"

_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)


def present(**fields: Any) -> dict[str, Any]:
    """The fields that are not None, and the same within any record. In Lua, a JSON null counts as true."""
    return {
        name: value if type(value) in _SCALARS else sparse(value)
        for name, value in fields.items()
        if value is not None
    }


def sparse(value: Any) -> Any:
    """A record, or a list of them, as plain data without the fields that are None."""
    if hasattr(value, "__dataclass_fields__"):
        return present(**vars(value))
    if type(value) is list and value and hasattr(value[0], "__dataclass_fields__"):
        return [sparse(each) for each in value]
    return value


def to_json(value: Any) -> bytes:
    """Lone surrogates, which Redis's JSON parser rejects, become question marks."""
    try:
        return pydantic_core.to_json(value, inf_nan_mode="null")
    except pydantic_core.PydanticSerializationError:
        return json.dumps(value, ensure_ascii=False).encode(errors="replace")


def parse(kind: "TypeForm[T]", text: bytes) -> T:
    """Unknown fields are ignored: a later release may have added them."""
    return cast(T, _adapter(kind).validator.validate_json(text))


def prepare_to_parse(*kinds: object) -> None:
    """The first `parse` of each kind builds its validator, which holds the event loop meanwhile."""
    for kind in kinds:
        _adapter(kind)


def why_unreadable(result: bytes) -> str | None:
    """A result that `parse` cannot read back would break every listing of its run."""
    around = _PARSER_DEPTH - MAX_RESULT_DEPTH
    try:
        pydantic_core.from_json(b"[" * around + result + b"]" * around)
    except ValueError as error:
        cause = str(error).partition(" at line")[0]
        return TOO_DEEP if "recursion" in cause else f"the tool ran, but its result cannot be stored: {cause}"
    return None
