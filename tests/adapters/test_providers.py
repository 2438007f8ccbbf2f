"""What model providers accept: tool names, schemas, and a last call with tool history."""

import re

import jsonschema
import pytest
from pydantic import BaseModel

from reprieve.adapters import anthropic_tools, call_tool
from reprieve_scheduler.dispatch.toolspec import ToolInfo
from tests.adapters.scripts import Say, Script, use

ACCEPTED_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")
TEXT, NUMBER = {"type": "string"}, {"type": "integer"}


def offered(name="tool", schema=None):
    return anthropic_tools([ToolInfo(name, "", schema or {}, "file", False, None, {})])[0]


def needing(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


def test_every_name_is_one_that_providers_accept():
    names = ["billing.lookup", "billing/lookup", "billing_lookup", "x" * 76, "x" * 77, "3d", "é", "a b"]
    given = [offered(name)["name"] for name in names]
    assert all(map(ACCEPTED_NAME.fullmatch, given))
    assert len(set(given)) == len(names) and "billing_lookup" in given


def test_a_tool_answers_to_its_own_name_and_the_offered_one(run):
    (name,) = [tool["name"] for tool in anthropic_tools(run.tools()) if tool["name"].startswith("billing")]
    assert ACCEPTED_NAME.fullmatch(name)
    for each in (name, "billing.lookup"):
        assert call_tool(run, each, {"span": [1, 3]}).outcomes[0].value == 2


@pytest.mark.parametrize(("word", "required"), [("oneOf", "k"), ("anyOf", "k"), ("allOf", "k id name")])
def test_choices_at_the_top_become_one_object(word, required):
    branches = [needing(k=TEXT, id=NUMBER), {"$ref": "#/$defs/named"}]
    schema = offered(schema={word: branches, "$defs": {"named": needing(k=TEXT, name=TEXT)}})["input_schema"]
    assert not schema.keys() & {"oneOf", "anyOf", "allOf"}
    assert schema["properties"] == {"k": TEXT, "id": NUMBER, "name": TEXT}
    assert schema["required"] == required.split()


def test_the_model_is_told_of_the_choices_that_the_schema_lost():
    choice = {"oneOf": [needing(kind={"const": "a"}, id=NUMBER), needing(kind={"const": "b"}, name=TEXT)]}
    tool = offered(schema=choice)
    assert "kind + id; kind + name" in tool["description"]
    for args in ({"kind": "a", "id": 1}, {"kind": "b", "name": "x"}):
        jsonschema.validate(args, tool["input_schema"])


def test_every_array_says_what_its_items_are():
    class Node(BaseModel):
        pair: tuple[int, int]
        mixed: list[tuple[int, str]] | None
        items: list["Node"]

    schema = offered(schema=Node.model_json_schema())["input_schema"]
    assert "$ref" not in schema and "prefixItems" not in str(schema)
    assert schema["properties"]["pair"]["items"] == NUMBER
    jsonschema.validate({"pair": [1, 2], "mixed": [[1, "a"]], "items": []}, schema)
    loose = {"bare": {"type": "array", "required": True}, "old": {"type": "array", "items": [TEXT]}}
    properties = offered(schema={"properties": loose})["input_schema"]["properties"]
    assert (properties["bare"], properties["old"]["items"]) == ({"type": "array", "items": {}}, TEXT)
    assert offered()["input_schema"] == {"type": "object", "properties": {}}


def test_a_provider_that_rejects_tool_history_without_tools_still_lands(play_each_way, start):
    def answer(seen):
        return Say("partial answer") if "final answer" in seen.instructions else use("noop")

    script = Script(answer, landing=RuntimeError("The toolConfig field must be defined"))
    assert play_each_way(start(steps=1), script) == "partial answer"
    assert list(script.seen[-1].tools) == ["job_wait"]
