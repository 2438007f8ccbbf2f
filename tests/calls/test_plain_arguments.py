"""The quick check of arguments never passes what jsonschema would refuse."""

from itertools import combinations, product

import pytest
from jsonschema import Draft202012Validator

from reprieve_scheduler.dispatch.plain_arguments import plainly_fit

RULES = [
    *(("type", kind) for kind in ("string", "integer", "number", "boolean", "null", "array")),
    *[
        ("minimum", 1),
        ("maximum", 1),
        ("minLength", 1),
        ("enum", ["a", 1]),
        ("pattern", "^a"),
        ("default", 0),
    ],
    ("anyOf", [{"type": "integer", "minimum": 1}, {"type": "null"}]),
]
VALUES = ["", "a", "b", 0, 1, 2, 0.5, True, False, None, [], {}]
TOOL = {
    "type": "object",
    "properties": {"path": {"type": "string"}, "limit": dict(RULES[-1:])},
    "required": ["path"],
    "additionalProperties": False,
}


def test_a_value_that_passes_is_valid():
    passed = 0
    for rules, value in product(combinations(RULES, 2), VALUES):
        if plainly_fit({"it": value}, {"type": "object", "properties": {"it": dict(rules)}}):
            assert Draft202012Validator(dict(rules)).is_valid(value), (rules, value)
            passed += 1
    assert passed


@pytest.mark.parametrize("args", [{"path": "a"}, {"path": "a", "limit": 3}, {"path": "a", "limit": None}])
def test_a_usual_call_passes(args):
    assert plainly_fit(args, TOOL)


@pytest.mark.parametrize(
    ("args", "change"),
    [
        ({}, {}),
        ({"path": "a", "other": 1}, {}),
        ({"path": "a"}, {"minProperties": 2}),
        ({"path": "a"}, {"type": "array"}),
        ({"path": "a"}, {"required": True}),
        ({"path": "a"}, {"properties": {"path": False}}),
    ],
)
def test_the_rest_is_left_to_jsonschema(args, change):
    assert not plainly_fit(args, TOOL | change)
