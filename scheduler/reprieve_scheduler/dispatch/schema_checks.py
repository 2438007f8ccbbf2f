"""Checks a call's arguments against its tool's JSON schema."""

from typing import Any

from jsonschema.exceptions import ValidationError, best_match

from reprieve_scheduler.dispatch.arguments import BadArguments
from reprieve_scheduler.dispatch.bounded_validator import BoundedValidator
from reprieve_scheduler.dispatch.toolspec import ToolSpec
from reprieve_scheduler.errors import did_you_mean


class ArgumentChecker:
    def __init__(self, spec: ToolSpec) -> None:
        self._tool = spec.name
        self._validator = BoundedValidator(spec.parameters)

    def check(self, args: dict[str, Any]) -> None:
        if errors := self._validator.first_errors(args):
            # A misspelt name also makes the right one missing, and is the more useful to hear of.
            unknown = [error for error in errors if error.validator == "additionalProperties"]
            raise BadArguments(f"bad arguments for {self._tool}: {_explain(best_match(unknown or errors))}")


def _explain(error: ValidationError) -> str:
    where = ".".join(str(step)[:80] for step in error.absolute_path)
    if error.validator == "additionalProperties" and isinstance(error.schema, dict):
        extra, known = error.message, list(error.schema.get("properties", ()))
        taken = ", ".join(known) or "none"
        text = f"unknown argument {extra[:80]!r}{did_you_mean(extra, known)}; it takes {taken}"
    else:
        text = error.message if len(error.message) <= 200 else f"{error.message[:80]}…{error.message[-120:]}"
    return f"{where}: {text}" if where else text
