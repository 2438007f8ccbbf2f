"""Schemas and `call_tool`, and the example that uses them."""

import asyncio
import json
import runpy

import httpx2
import pytest
from jsonschema import Draft202012Validator
from openai import OpenAI
from openai.types.chat import ChatCompletionFunctionToolParam
from openai.types.responses import FunctionToolParam
from pydantic import TypeAdapter

from reprieve.adapters import anthropic_tools, call_tool, openai_tools
from tests.adapters.scripts import RESULT, SLOW, Say, Script, Seen, use
from tests.support.cluster import ROOT


@pytest.mark.parametrize(
    ("api", "kind"), [("chat", ChatCompletionFunctionToolParam), ("responses", FunctionToolParam)]
)
def test_openai_schemas_fit_its_sdks_types(run, api, kind):
    tools = openai_tools(run.tools(), api=api)
    assert TypeAdapter(list[kind]).validate_python(tools) == tools
    assert {"shell", "job_wait"} <= {tool.get("function", tool)["name"] for tool in tools}


def test_anthropic_schemas_describe_objects(run):
    tools = {tool["name"]: tool for tool in anthropic_tools(run.tools())}
    for tool in tools.values():
        assert set(tool) == {"name", "description", "input_schema"}
        assert tool["input_schema"]["type"] == "object"
        Draft202012Validator.check_schema(tool["input_schema"])
    assert "background" in tools["shell"]["input_schema"]["properties"]
    assert "job_wait" in tools


@pytest.mark.parametrize("arguments", ['{"a": 2}', {"a": 2}, {"a": 2, "background": None}])
def test_arguments_are_text_or_a_mapping(run, arguments):
    reply = call_tool(run, "add", arguments)
    assert (reply.text, reply.is_error, reply.outcomes[0].value) == ("3", False, 3)


def test_an_async_run_is_awaited(run, shared):
    async def call():
        async with shared.async_client() as client, await client.attach(run.id) as attached:
            return await call_tool(attached, "job_list", "")

    assert asyncio.run(call()).text == "[You have no jobs.]"


@pytest.mark.parametrize(
    ("name", "arguments", "complaint"),
    [
        ("add", '{"a": ', "not valid JSON"),
        ("add", "[1]", "a JSON object"),
        ("add", {"a": 1, "background": "yes"}, "true or false"),
        ("shel", {}, "did you mean shell"),
        ("job_output", {}, "'id' is a required"),
    ],
)
def test_a_models_mistake_is_a_reply(run, name, arguments, complaint):
    reply = call_tool(run, name, arguments)
    assert reply.is_error
    assert complaint in reply.text


def test_a_completion_comes_once_with_a_later_reply(run, tmp_path):
    assert call_tool(run, "shell", SLOW).outcomes[0].promoted
    (tmp_path / "gate").touch()
    assert run.completions(timeout=30)
    assert [call_tool(run, "noop", {}).text.count(RESULT) for _ in range(2)] == [1, 0]


def test_job_wait_returns_by_the_steps_deadline(start):
    run = start(step=0.1)
    call_tool(run, "shell", SLOW | {"background": True})
    with run.step():
        assert "No job ended" in call_tool(run, "job_wait", {}).text


def run_example(run, script):
    def respond(request):
        body = json.loads(request.content)
        data = "\n".join(message["content"] for message in body["messages"] if message["role"] == "tool")
        say = script.next(Seen(body.get("tools"), "", "", data, None))
        calls = [
            {"id": "reused", "type": "function", "function": {"name": name, "arguments": json.dumps(args)}}
            for name, args in say.calls
        ]
        message = {"role": "assistant", "content": say.text, "tool_calls": calls or None}
        return httpx2.Response(200, json={"choices": [{"message": message}], "usage": {"total_tokens": 15}})

    llm = OpenAI(api_key="unused", http_client=httpx2.Client(transport=httpx2.MockTransport(respond)))
    return runpy.run_path(str(ROOT / "examples/hand_written_loop.py"))["work"](run, llm, "Do the task.")


def test_the_example_waits_for_its_job(run, gate_opens_when_awaited):
    script = Script(use("shell", **SLOW), Say("early"), Say("done"))
    assert run_example(run, script) == "done"
    assert [seen.data.count(RESULT) for seen in script.seen] == [0, 0, 1]


def test_the_example_lands(start):
    assert run_example(start(steps=2), Script(use("noop"))) == "partial answer"
