"""jsonschema's validators, within a bound on their work. An MCP server's schema may ask for any amount."""

import json
import re
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import islice
from typing import Any

from jsonschema import Draft202012Validator
from jsonschema.exceptions import ValidationError
from jsonschema.validators import extend, validator_for
from pydantic_core import SchemaError, SchemaValidator, core_schema
from referencing import Registry

Errors = Iterator[ValidationError]
Keyword = Callable[[Any, Any, Any, Any], Errors]

_CPU_SECONDS = 0.1
_MOST_ERRORS = 5
_LONGEST_MATCHED = 10_000
# jsonschema's loops for these cannot be interrupted, and two are quadratic.
_ONLY_FOR_FEW, _FEW = ("contains", "unevaluatedItems", "unevaluatedProperties"), 1000
# Under these, letting a value pass can make the whole fail.
_INVERTING = ("not", "oneOf", "if", "contains")
# In Rust's patterns these are word boundaries, operations on classes, and a class within a class.
_RUST_SYNTAX = re.compile(r"\\[<>]|&&|--|~~|(?<!\\)\[(?:\\.|[^]\\])*\[")

_canonical = json.JSONEncoder(sort_keys=True).encode


class _GiveUp(Exception):
    pass


@dataclass
class _Check:
    ends_at: float
    has_named_patterns: bool
    skipped: int = 0
    """How many values were let pass unseen."""


_check: ContextVar[_Check] = ContextVar("check")


class BoundedValidator:
    def __init__(self, schema: dict[str, Any]) -> None:
        kind = _bounded(validator_for(schema, default=Draft202012Validator))
        # An empty registry, so that a schema from an MCP server cannot make us fetch a URL.
        self._validator = kind(schema, registry=Registry())
        self._has_named_patterns = "patternProperties" in str(schema)

    def first_errors(self, instance: object) -> list[ValidationError]:
        """Each is certain. What cannot be checked quickly, or by a broken schema, is left to the tool."""
        check, errors = _Check(time.thread_time() + _CPU_SECONDS, self._has_named_patterns), []
        token = _check.set(check)
        with suppress(Exception):
            for error in self._validator.iter_errors(instance):
                errors.append(error)
        _check.reset(token)
        return errors


@cache
def _bounded(stock: Any) -> Any:
    own = {
        "pattern": _pattern,
        "patternProperties": _pattern_properties,
        "additionalProperties": _additional_properties,
        "uniqueItems": _unique_items,
    }
    keywords = {name: _within_bounds(name, each) for name, each in (stock.VALIDATORS | own).items()}
    kind = extend(stock, keywords)  # type: ignore[no-untyped-call]
    evolve = kind.evolve

    def evolve_within_bounds(validator: Any, **changes: Any) -> Any:
        """For a part that names its dialect, as the root may, jsonschema would go back to its own class."""
        _keep_time()
        if isinstance(schema := changes.get("schema"), dict) and "$schema" in schema:
            changes["schema"] = {word: value for word, value in schema.items() if word != "$schema"}
        return evolve(validator, **changes)

    kind.evolve = evolve_within_bounds
    return kind


def _keep_time() -> None:
    if time.thread_time() > _check.get().ends_at:
        raise _GiveUp


def _within_bounds(name: str, keyword: Keyword) -> Keyword:
    def bounded(validator: Any, value: Any, instance: Any, schema: Any) -> Errors:
        _keep_time()
        check = _check.get()
        is_many = isinstance(instance, list | dict) and len(instance) > _FEW
        if name in _ONLY_FOR_FEW and (is_many or check.has_named_patterns):
            check.skipped += 1
            return
        skipped_before = check.skipped
        for error in islice(keyword(validator, value, instance, schema) or (), _MOST_ERRORS):
            if name not in _INVERTING or check.skipped == skipped_before:
                yield error

    return bounded


@lru_cache(1024)
def _matcher(pattern: str) -> SchemaValidator | None:
    """Rust's engine takes linear time and has no look-around. Python's can take years over 50 characters."""
    with suppress(SchemaError):
        if not _RUST_SYNTAX.search(pattern):
            return SchemaValidator(core_schema.str_schema(pattern=pattern, regex_engine="rust-regex"))
    return None


def _matches(pattern: str, text: str) -> bool | None:
    """None if there is no quick way to tell."""
    _keep_time()
    matcher = _matcher(pattern) if len(text) <= _LONGEST_MATCHED else None
    return matcher.isinstance_python(text) if matcher else None


def _pattern(_validator: Any, pattern: str, instance: Any, _schema: Any) -> Errors:
    if isinstance(instance, str) and not (found := _matches(pattern, instance)):
        if found is None:
            _check.get().skipped += 1
        else:
            yield ValidationError(f"{instance!r} does not match {pattern!r}")


def _name_matches(pattern: str, name: str) -> bool:
    if (found := _matches(pattern, name)) is None:
        raise _GiveUp  # There is no telling which schema its value must meet.
    return found


def _pattern_properties(validator: Any, schemas: dict[str, Any], instance: Any, _schema: Any) -> Errors:
    for name in instance if isinstance(instance, dict) else ():
        for pattern, schema in schemas.items():
            if _name_matches(pattern, name):
                yield from validator.descend(instance[name], schema, path=name, schema_path=pattern)


def _additional_properties(validator: Any, allowed: Any, instance: Any, schema: Any) -> Errors:
    """An error's message is the name that is not allowed."""
    known, patterns = schema.get("properties", ()), schema.get("patternProperties", ())
    for name in instance if isinstance(instance, dict) and allowed is not True else ():
        if name not in known and not any(_name_matches(pattern, name) for pattern in patterns):
            if allowed is False:
                yield ValidationError(name)
                return
            yield from validator.descend(instance[name], allowed, path=name)


def _unique_items(_validator: Any, wanted: bool, instance: Any, _schema: Any) -> Errors:
    """jsonschema's own compares every pair of objects."""
    seen = set()
    for item in instance if wanted and isinstance(instance, list) else ():
        _keep_time()
        if (text := _canonical(int(item) if isinstance(item, float) and item % 1 == 0 else item)) in seen:
            yield ValidationError(f"{item!r} is there twice, and the items must be unique")
            return
        seen.add(text)
