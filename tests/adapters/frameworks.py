"""Plays a Script through each framework's own scripted model, by each of its entry points."""

import asyncio
import itertools
import json
import threading
from typing import Any

import agents
import pydantic_ai
from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call
from langchain.agents import create_agent
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from pydantic_ai import messages as pydantic_messages
from pydantic_ai.models.function import DeltaToolCall, FunctionModel
from pydantic_ai.usage import RequestUsage

from reprieve.adapters.langchain import ReprieveMiddleware
from reprieve.adapters.openai_agents import equip
from reprieve.adapters.pydantic_ai import ReprieveCapability
from tests.adapters.scripts import HANG, Seen

PROMPT = "Do the task."

agents.set_tracing_disabled(True)


async def _line(script, seen):
    if (say := script.next(seen)) is HANG:
        await asyncio.Event().wait()
    return say


class PydanticAI:
    @staticmethod
    def model(script):
        users_words = set()

        class Model(FunctionModel):
            def prepare_messages(self, messages, *others):
                """In the history that this is given, only the user's own words are user prompts."""
                parts = (part for message in messages for part in message.parts)
                users_words.update(str(part.content) for part in parts if part.part_kind == "user-prompt")
                return super().prepare_messages(messages, *others)

        async def line(messages, info):
            parts = [part for message in messages for part in message.parts]
            results = [part for part in parts if part.part_kind == "tool-return"]
            prompts = [str(part.content) for part in parts if part.part_kind == "user-prompt"]
            # Data reaches a model on the user's channel too, in a frame whose form may change.
            framed = [text for text in prompts if text not in users_words]
            settings = info.model_settings or {}
            seen = Seen(
                tools={tool.name: tool.parameters_json_schema for tool in info.function_tools},
                instructions=info.instructions or "",
                user="\n".join(text for text in prompts if text not in framed),
                data="\n".join([part.model_response_str() for part in results] + framed),
                max_tokens=settings.get("max_tokens"),
                timeout=settings.get("timeout"),
                images=sum(len(part.files) for part in results),
            )
            return await _line(script, seen)

        async def respond(messages, info):
            say = await line(messages, info)
            parts = [pydantic_messages.TextPart(say.text)] if say.text else []
            parts += [
                pydantic_messages.ToolCallPart(name, args, f"reused_{index}")
                for index, (name, args) in enumerate(say.calls)
            ]
            usage = RequestUsage(input_tokens=say.input_tokens, output_tokens=say.output_tokens)
            return pydantic_messages.ModelResponse(parts, usage=usage)

        async def stream(messages, info):
            say = await line(messages, info)
            if say.text:
                yield say.text
            for index, (name, args) in enumerate(say.calls):
                yield {index: DeltaToolCall(name, json.dumps(args))}

        return Model(respond, stream_function=stream)

    def agent(self, run, script, max_tokens=None, **options):
        return pydantic_ai.Agent(
            self.model(script),
            instructions="Be brief.",
            model_settings={"max_tokens": max_tokens} if max_tokens else None,
            capabilities=[ReprieveCapability(run, **options)],
        )

    def blocking(self, run, script, **options):
        return self.agent(run, script, **options).run_sync(PROMPT).output

    async def awaited(self, run, script, **options):
        return (await self.agent(run, script, **options).run(PROMPT)).output

    async def streamed(self, run, script, **options):
        async with self.agent(run, script, **options).run_stream_events(PROMPT) as events:
            return [event async for event in events][-1].result.output


class OpenAIAgents:
    @staticmethod
    def model(script):
        ids = itertools.count()  # The SDK itself refuses a reused id.

        async def respond(call):
            asked = [item["call_id"] for item in call.input if item.get("type") == "function_call"]
            results = [item for item in call.input if item.get("type") == "function_call_output"]
            assert asked == [item["call_id"] for item in results]
            seen = Seen(
                tools={tool.name: tool.params_json_schema for tool in call.tools},
                instructions=call.system_instructions or "",
                user="\n".join(item["content"] for item in call.input if item.get("role") == "user"),
                data="\n".join(str(item["output"]) for item in results),
                max_tokens=call.model_settings.max_tokens,
                timeout=call.model_settings.timeout,
                images=str(results).count("input_image"),
            )
            say = await _line(script, seen)
            output = [assistant_message(say.text)] if say.text else []
            output += [function_call(name, args, call_id=f"call_{next(ids)}") for name, args in say.calls]
            usage = agents.Usage(requests=1, input_tokens=say.input_tokens, output_tokens=say.output_tokens)
            return ModelStep(output=output, usage=usage)

        return ScriptedModel([ModelStep.respond(respond)] * 20)

    def agent(self, run, script, max_tokens=None, **options):
        settings = agents.ModelSettings(max_tokens=max_tokens)
        plain = agents.Agent(
            "test", instructions="Be brief.", model=self.model(script), model_settings=settings
        )
        return equip(plain, run, **options)

    def blocking(self, run, script, **options):
        return agents.Runner.run_sync(self.agent(run, script, **options), PROMPT).final_output

    async def awaited(self, run, script, **options):
        return (await agents.Runner.run(await self.agent(run, script, **options), PROMPT)).final_output

    async def streamed(self, run, script, **options):
        result = agents.Runner.run_streamed(await self.agent(run, script, **options), PROMPT)
        async for _ in result.stream_events():
            pass
        return result.final_output


class ScriptedChatModel(GenericFakeChatModel):
    script: Any
    max_tokens: int | None = None

    def bind_tools(self, tools, **settings):
        # The tool for structured output is how the model answers, and not work that it can ask for.
        schemas = {tool.name: tool.args_schema for tool in tools if tool.name != "Verdict"}
        return self.bind(tools=schemas, **settings)

    def _seen(self, messages, settings):
        asked = [call["id"] for each in messages if isinstance(each, AIMessage) for call in each.tool_calls]
        assert asked == [each.tool_call_id for each in messages if isinstance(each, ToolMessage)]
        assert ("ai", "ai") not in itertools.pairwise(each.type for each in messages)

        def text(kind):
            return "\n".join(each.text for each in messages if each.type == kind)

        seen = Seen(settings.get("tools", {}), text("system"), text("human"), text("tool"), self.max_tokens)
        seen.images = sum(block["type"] == "image" for each in messages for block in each.content_blocks)
        return seen

    def _generate(self, messages, stop=None, run_manager=None, **settings):
        if (say := self.script.next(self._seen(messages, settings))) is HANG:
            threading.Event().wait()
        return self._result(say)

    async def _agenerate(self, messages, stop=None, run_manager=None, **settings):
        return self._result(await _line(self.script, self._seen(messages, settings)))

    def _result(self, say):
        calls = [
            {"name": name, "args": args, "id": f"reused_{n}"} for n, (name, args) in enumerate(say.calls)
        ]
        usage = {"input_tokens": say.input_tokens, "output_tokens": say.output_tokens}
        usage["total_tokens"] = sum(usage.values())
        message = AIMessage(say.text, tool_calls=calls, usage_metadata=usage)
        return ChatResult(generations=[ChatGeneration(message=message)])


class LangChain:
    @staticmethod
    def model(script, **settings):
        settings.setdefault("profile", {"image_inputs": True, "image_tool_message": True})
        return ScriptedChatModel(messages=iter(()), script=script, disable_streaming=True, **settings)

    def agent(self, run, script, max_tokens=None, **options):
        model = self.model(script, max_tokens=max_tokens)
        return create_agent(model, system_prompt="Be brief.", middleware=[ReprieveMiddleware(run, **options)])

    def blocking(self, run, script, **options):
        return self.agent(run, script, **options).invoke({"messages": PROMPT})["messages"][-1].text

    async def awaited(self, run, script, **options):
        return (await self.agent(run, script, **options).ainvoke({"messages": PROMPT}))["messages"][-1].text

    async def streamed(self, run, script, **options):
        stream = self.agent(run, script, **options).astream({"messages": PROMPT}, stream_mode="messages")
        return [message async for message, _ in stream][-1].text


FRAMEWORKS = {"pydantic_ai": PydanticAI(), "openai_agents": OpenAIAgents(), "langchain": LangChain()}
