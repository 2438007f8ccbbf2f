"""JSON as the ledger stores it."""

import json
from collections.abc import Sequence
from typing import Any

import pydantic_core


def to_json(value: Any) -> bytes:
    """Lone surrogates, which Redis's JSON parser rejects, become question marks."""
    try:
        return pydantic_core.to_json(value, inf_nan_mode="null")
    except pydantic_core.PydanticSerializationError:
        return json.dumps(value, ensure_ascii=False).encode(errors="replace")


def pairs(flat: Sequence[Any] | dict[Any, Any]) -> dict[Any, Any]:
    """A Redis hash, from its fields and values in turn. Lua encodes an empty list as {}."""
    items = iter(flat)
    return dict(zip(items, items, strict=True))
