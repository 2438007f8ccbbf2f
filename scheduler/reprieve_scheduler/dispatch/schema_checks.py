"""Checks a call's arguments against its tool's JSON schema."""

from typing import Any

from jsonschema import Draft202012Validator
from jsonschema.exceptions import ValidationError, best_match
from jsonschema.validators import validator_for
from referencing import Registry

from reprieve_scheduler.dispatch.arguments import BadArguments
from reprieve_scheduler.dispatch.toolspec import ToolSpec
from reprieve_scheduler.errors import did_you_mean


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
