"""Checking arguments takes bounded work. The `heavy_requests` benchmark times it."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from reprieve.stack.body_limits import has_more_values
from reprieve_policies.limits.latency_keys import latency_key
from reprieve_scheduler.dispatch.arguments import BadArguments
from reprieve_scheduler.dispatch.schema_checks import ArgumentChecker
from reprieve_scheduler.dispatch.toolspec import ToolSpec
from tests.support.hard_schemas import HARD_CHECKS, taking

AHEAD = {"pattern": "^(?!b)"}


def objection(schema, value):
    try:
        ArgumentChecker(ToolSpec(name="t", parameters=schema)).check({"it": value})
    except BadArguments as error:
        return str(error).removeprefix("bad arguments for t: ")
    return None


def test_too_many_values_are_refused_and_many_are_not(run):
    assert "over 100,000 values" in run.call("multi_file_read", {"paths": [0] * 300_000}).error
    assert "is not of type 'string'" in run.call("multi_file_read", {"paths": [0] * 99_000}).error
    row = [0] * 1000
    assert "over 100,000 values" in run.call("add", {"a": [[row] * 1000] * 1000}).error
    assert "max_argument_size" in run.call("add", {"a": ["x" * 10**6] * 90_000}).error
    assert "over 2,000 digits" in run.call("add", {"a": 10**2100}).error
    assert run.call("add", {"a": 10**1999}).value == 10**1999 + 1


def test_the_tool_judges_what_was_too_long_to_check(run):
    outcome = run.call("multi_file_read", {"paths": ["a"] * 99_000 + [0]})
    assert outcome.status == "refused" and "paths" in outcome.error


@pytest.mark.parametrize("label", HARD_CHECKS)
def test_a_hard_check_ends_and_refuses_only_what_is_wrong(label):
    schema, value = HARD_CHECKS[label]
    certain = {
        "many wrong items in anyOf": "is not of type 'string'",
        "a pattern that backtracks": "does not match",
        "many unknown names": "unknown argument 'n0'",
    }
    found = objection(schema, value())
    if label in certain:
        assert certain[label] in found
    elif not label.startswith("500 branches"):  # A fast machine may get through them all.
        assert found is None


@pytest.mark.parametrize(
    ("schema", "good", "bad", "cause"),
    [
        ({"pattern": r"^\d{4}-\w+$"}, "2024-é", "24-a", "does not match"),
        ({"pattern": "b"}, "abc", "ac", "does not match"),
        ({"uniqueItems": True}, [1, True, "1"], [1, 1.0], "must be unique"),
        ({"uniqueItems": True}, [{"a": 1}, {"a": 2}], [{"a": 1, "b": 2}, {"b": 2, "a": 1}], "must be unique"),
        ({"patternProperties": {"^x": {"type": "null"}}}, {"x1": None, "y": 0}, {"x1": 0}, "it.x1: 0 is not"),
        ({"patternProperties": {"^x": {}}, "additionalProperties": False}, {"x": 0}, {"x": 0, "y": 0}, "'y'"),
        ({"additionalProperties": {"type": "null"}}, {"a": None}, {"a": 0}, "it.a: 0 is not"),
        ({"contains": {"const": 1}}, [0, 1], [0], "does not contain"),
        (AHEAD | {"maxLength": 1}, "a", "aa", "too long"),
    ],
)
def test_ordinary_values_are_checked_in_full(schema, good, bad, cause):
    assert objection(taking(schema), good) is None and cause in objection(taking(schema), bad)


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        ({"not": AHEAD}, "b"),
        ({"oneOf": [AHEAD, {"pattern": "^b"}]}, "b"),
        ({"if": AHEAD, "then": {"minLength": 2}}, "b"),
        ({"if": AHEAD, "then": False}, "b"),
        ({"anyOf": [{"not": AHEAD}, {"type": "null"}]}, "b"),
        ({"contains": AHEAD, "maxContains": 1}, ["a", "b"]),
        ({"pattern": r"^\<a\>$"}, "<a>"),
        ({"pattern": "^[a[]b]$"}, "[b]"),
    ],
)
def test_a_pattern_that_is_not_checked_never_refuses_a_valid_value(schema, value):
    assert objection(taking(schema), value) is None


TEXT = st.text('"\\,[]{} é', max_size=5)
JSON = st.recursive(
    TEXT | st.integers() | st.none(), lambda inner: st.lists(inner) | st.dictionaries(TEXT, inner)
)


def count(value):
    inside = list(value.values()) if isinstance(value, dict) else value if isinstance(value, list) else []
    return len(inside) + sum(map(count, inside))


@given(JSON, st.sampled_from([None, 1]))
def test_a_bodys_values_are_counted_as_a_parser_would(value, indent):
    body, values = json.dumps([value], indent=indent).encode(), count([value])
    assert has_more_values(body, values - 1) and not has_more_values(body, values)


def test_a_long_url_is_keyed_by_its_host_and_never_by_its_password():
    assert latency_key("host", "https://example.com/" + "a" * 10**6) == "example.com"
    assert latency_key("host", "https://user:" + "s" * 3000 + "@example.com/") == ""
