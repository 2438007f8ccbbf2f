"""Recognises the usual call, whose arguments are plain values that fit, at a tenth of jsonschema's cost."""

from contextlib import suppress
from typing import Any

_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", type(None): "null"}
_NOTES = {"title", "description", "default"}
_OF_THE_OBJECT = {*_NOTES, "type", "properties", "required", "additionalProperties"}


def plainly_fit(args: dict[str, Any], schema: dict[str, Any]) -> bool:
    """False only means that jsonschema must decide."""
    with suppress(LookupError, TypeError, AttributeError):  # An unknown name, or a schema of another shape.
        return (
            schema.keys() <= _OF_THE_OBJECT
            and schema["type"] == "object"
            and args.keys() >= set(schema.get("required", ()))
            and all(_fits(value, schema["properties"][name]) for name, value in args.items())
        )
    return False


def _fits(value: Any, schema: dict[str, Any]) -> bool:
    kind = _TYPES[type(value)]
    for word, rule in schema.items():
        if not (
            (word == "type" and rule == kind)
            or word in _NOTES
            or (word == "anyOf" and any(_fits(value, each) for each in rule))
            or (word == "enum" and kind == "string" and value in rule)
            or (word == "minLength" and kind == "string" and len(value) >= rule)
            or (word == "minimum" and kind == "integer" and value >= rule)
            or (word == "maximum" and kind == "integer" and value <= rule)
        ):
            return False
    return True
