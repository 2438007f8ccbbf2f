"""Checks a call's arguments before anything is enqueued."""

import json
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

from jsonschema import Draft202012Validator
from jsonschema.exceptions import ValidationError, best_match
from jsonschema.validators import validator_for
from referencing import Registry

from reprieve_policies.limits.rules import Rules
from reprieve_scheduler.dispatch.toolspec import ToolSpec
from reprieve_scheduler.errors import did_you_mean


class BadArguments(Exception):
    pass


def _path_as_text(value: object) -> str:
    if isinstance(value, PurePath):
        return str(value)
    raise TypeError(f"a {type(value).__name__} is not JSON")


_encode = json.JSONEncoder(
    ensure_ascii=False, allow_nan=False, sort_keys=True, separators=(",", ":"), default=_path_as_text
).encode


def encode_arguments(args: Mapping[str, Any], rules: Rules) -> bytes:
    """Canonical JSON, so that equal arguments have equal bytes."""
    if not isinstance(args, Mapping):
        raise BadArguments(f"arguments must be an object of names and values, not a {type(args).__name__}")
    level: list[Any] = [args]
    for _ in range(rules.max_argument_depth):
        inner = (item for box in level for item in (box.values() if isinstance(box, Mapping) else box))
        # By identity, so that a structure that contains itself cannot multiply.
        level = list({id(item): item for item in inner if isinstance(item, dict | list | tuple)}.values())
        if not level:
            break
    else:
        raise BadArguments(
            f"arguments are nested over {rules.max_argument_depth} deep (max_argument_depth): flatten them"
        )
    try:
        encoded = _encode(dict(args)).encode()
    except (TypeError, ValueError) as error:
        raise BadArguments(f"arguments must be JSON with valid Unicode text: {error}") from None
    if len(encoded) > rules.max_argument_size:
        raise BadArguments(
            f"arguments are {len(encoded):,} bytes, over the limit of {rules.max_argument_size:,} "
            "(max_argument_size): put the data in a file and pass its path"
        )
    return encoded


class ArgumentChecker:
    def __init__(self, spec: ToolSpec) -> None:
        self._tool = spec.name
        # An empty registry, so that a schema from an MCP server cannot make us fetch a URL.
        kind = validator_for(spec.parameters, default=Draft202012Validator)
        self._validator = kind(spec.parameters, registry=Registry())

    def check(self, args: dict[str, Any]) -> None:
        try:
            errors = list(self._validator.iter_errors(args))
        except Exception:  # A broken schema is no fault of the call's. The tool itself will judge.
            return
        if errors:
            # A misspelt name also makes the right one missing, and is the more useful to hear of.
            unknown = [error for error in errors if error.validator == "additionalProperties"]
            raise BadArguments(f"bad arguments for {self._tool}: {_explain(best_match(unknown or errors))}")


def _explain(error: ValidationError) -> str:
    where = ".".join(map(str, error.absolute_path))
    if (
        error.validator == "additionalProperties"
        and isinstance(error.schema, dict)
        and isinstance(error.instance, dict)
    ):
        known = list(error.schema.get("properties", ()))
        extra = next(name for name in error.instance if name not in known)
        taken = ", ".join(known) or "none"
        text = f"unknown argument {extra[:80]!r}{did_you_mean(extra, known)}; it takes {taken}"
    else:
        text = error.message if len(error.message) <= 200 else f"{error.message[:80]}…{error.message[-120:]}"
    return f"{where}: {text}" if where else text
