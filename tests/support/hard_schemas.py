"""Schemas that an MCP server might have, each with a value for its argument `it` that is slow to check."""

import json

MANY = 99_000
_TEXTS = {"type": "array", "items": {"type": "string"}}
_BRANCH = {"type": "array", "items": {"$ref": "#/properties/it"}}


def taking(it):
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", "properties": {"it": it}}


def _names():
    return {f"n{n}": n for n in range(MANY)}


HARD_CHECKS = {
    label: (taking(it), value)
    for label, it, value in [
        ("many valid items", _TEXTS, lambda: ["a"] * MANY),
        ("many wrong items in anyOf", {"anyOf": [_TEXTS, {"type": "null"}]}, lambda: [0] * MANY),
        ("500 branches that quote 4 MB", {"anyOf": [{"type": "null"}] * 500}, lambda: "a" * 4_000_000),
        ("branches in branches", {"anyOf": [_BRANCH] * 3}, lambda: json.loads("[" * 30 + "0" + "]" * 30)),
        ("unique objects", {"uniqueItems": True}, lambda: [{"n": n} for n in range(MANY // 2)]),
        ("a pattern that backtracks", {"pattern": "^(a+)+$"}, lambda: "a" * 60 + "!"),
        ("the same, with look-ahead", {"pattern": "^(?!b)(a+)+$"}, lambda: "a" * 60 + "!"),
        ("the same, for a name", {"patternProperties": {"^(a+)+$": {}}}, lambda: {"a" * 60 + "!": 0}),
        (
            "the same, for unevaluated names",
            {"unevaluatedProperties": False, "patternProperties": {"^(a+)+$": {}}},
            lambda: {"a" * 60 + "!": 0},
        ),
        ("a plain pattern on 4 MB", {"pattern": "[a-z]+@"}, lambda: "a" * 4_000_000),
        ("unevaluated items", {"unevaluatedItems": True}, lambda: [0] * MANY),
        ("unevaluated names", {"additionalProperties": True, "unevaluatedProperties": False}, _names),
        ("many unknown names", {"additionalProperties": False}, _names),
        ("a reference to the root", {"items": {"$ref": "#"}}, lambda: [{"it": [{}] * MANY}]),
        ("a long enum", {"items": {"enum": list(range(5000))}}, lambda: [4999] * MANY),
    ]
}
