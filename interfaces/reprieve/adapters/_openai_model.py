"""Wraps an OpenAI Agents SDK model: no hook of the SDK can bound a call, or reopen a final answer."""

import asyncio
import inspect
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import aclosing
from dataclasses import replace
from typing import Any

from agents import ItemHelpers, Model, ModelBehaviorError, ModelResponse, Usage
from agents.items import TResponseOutputItem, TResponseStreamEvent
from agents.models.fake_id import FAKE_RESPONSES_ID
from agents.retry import ModelRetryAdvice, ModelRetryAdviceRequest
from openai.types.responses import (
    Response,
    ResponseCompletedEvent,
    ResponseFunctionToolCall,
    ResponseOutputMessage,
    ResponseOutputText,
)

from reprieve.adapters._agent_driver import AgentDriver
from reprieve.adapters._model_call import LANDING_INSTRUCTION, Allowance, Answer, new_tool_call_id
from reprieve_scheduler.errors import UsageError

Request = dict[str, Any]
"""The arguments of `Model.get_response`, by name."""

_SIGNATURE = inspect.signature(Model.get_response)


class DrivenModel(Model):
    def __init__(self, model: Model, driver: AgentDriver) -> None:
        self._model, self._driver = model, driver

    def __getattr__(self, name: str) -> Any:
        # The runner probes models for optional features, such as prompt cache keys.
        return getattr(object.__getattribute__(self, "_model"), name)

    def get_retry_advice(self, request: ModelRetryAdviceRequest) -> ModelRetryAdvice | None:
        return self._model.get_retry_advice(request)

    async def close(self) -> None:
        await self._model.close()

    async def _cleanup_on_run_end(self, owner: object) -> None:
        await self._driver.end_step()
        await self._model._cleanup_on_run_end(owner)  # noqa: SLF001

    async def get_response(self, *args: Any, **kwargs: Any) -> ModelResponse:
        return await self._respond(_by_name(args, kwargs), lambda each: self._model.get_response(**each))

    async def stream_response(self, *args: Any, **kwargs: Any) -> AsyncIterator[TResponseStreamEvent]:
        events: asyncio.Queue[TResponseStreamEvent | None] = asyncio.Queue()
        completed: dict[str | None, ResponseCompletedEvent] = {}

        async def send(request: Request) -> ModelResponse:
            response = None
            stream: Any = self._model.stream_response(**request)
            async with aclosing(stream):
                async for event in stream:
                    if isinstance(event, ResponseCompletedEvent):
                        # The runner acts on this one, so it is held until the response is settled.
                        response = _as_model_response(event.response)
                        completed[response.response_id] = event
                    else:
                        events.put_nowait(event)
            if response is None:
                raise ModelBehaviorError("The model's stream ended without a complete response.")
            return response

        # The model call runs in its own task, so that a timeout does not cancel the stream's reader.
        responding = asyncio.create_task(self._respond(_by_name(args, kwargs), send))
        responding.add_done_callback(lambda _: events.put_nowait(None))
        try:
            while event := await events.get():
                yield event
        finally:
            responding.cancel()
        response = responding.result()
        last = completed.get(response.response_id) or _blank_completion()
        yield last.model_copy(
            update={"response": last.response.model_copy(update={"output": response.output})}
        )

    async def _respond(
        self, request: Request, send: Callable[[Request], Awaitable[ModelResponse]]
    ) -> ModelResponse:
        if request.get("previous_response_id") or request.get("conversation_id"):
            raise UsageError(
                "a conversation kept on OpenAI's servers cannot take job results: "
                "use session= or to_input_list() instead of previous_response_id or conversation_id"
            )
        # The runner then calls job_wait itself, so completions reach its history and sessions.
        if await self._driver.has_completions():
            return ModelResponse([_job_wait()], Usage(), None)

        async def ask(allowance: Allowance) -> Answer[ModelResponse]:
            return _as_answer(await send(_bounded(request, allowance)))

        response = await self._driver.ask(ask, lambda text: ModelResponse([_message(text)], Usage(), None))
        if _is_final(response) and await self._driver.wait_for_jobs():
            return replace(response, output=[*response.output, _job_wait()])
        return response


def _by_name(args: tuple[Any, ...], kwargs: Request) -> Request:
    # The first parameter is `self`.
    return dict(zip(list(_SIGNATURE.parameters)[1:], args, strict=False)) | kwargs


def _bounded(request: Request, allowance: Allowance) -> Request:
    own = request["model_settings"]
    settings = replace(
        own, max_tokens=allowance.output_cap(own.max_tokens), timeout=allowance.timeout(own.timeout)
    )
    if not allowance.landing:
        return request | {"model_settings": settings}
    call = _job_wait()
    report = {"type": "function_call_output", "call_id": call.call_id, "output": allowance.landing.prompt}
    history = ItemHelpers.input_to_new_input_list(request["input"])
    return request | {
        "system_instructions": f"{request['system_instructions'] or ''}\n\n{LANDING_INSTRUCTION}".lstrip(),
        "input": [*history, call.model_dump(exclude_unset=True), report],
        "model_settings": replace(settings, tool_choice=None, parallel_tool_calls=None),
        "tools": [tool for tool in request["tools"] if tool.name in allowance.landing_tools],
        "handoffs": [],
    }


def _is_final(response: ModelResponse) -> bool:
    kinds = [item.type for item in response.output]
    return kinds[-1:] == ["message"] and "function_call" not in kinds


def _as_answer(response: ModelResponse) -> Answer[ModelResponse]:
    return Answer(
        response=response,
        text="".join(ItemHelpers.extract_last_text(item) or "" for item in response.output),
        is_final=_is_final(response),
        input_tokens=response.usage.input_tokens,
        output_tokens=response.usage.output_tokens,
    )


def _as_model_response(response: Response) -> ModelResponse:
    used = response.usage
    usage = Usage(input_tokens=used.input_tokens, output_tokens=used.output_tokens) if used else Usage()
    return ModelResponse(response.output, usage, response.id)


def _job_wait() -> ResponseFunctionToolCall:
    return ResponseFunctionToolCall(
        type="function_call", name="job_wait", arguments='{"timeout": 0}', call_id=new_tool_call_id()
    )


def _message(text: str) -> TResponseOutputItem:
    content = ResponseOutputText(type="output_text", text=text, annotations=[])
    return ResponseOutputMessage(
        type="message", id=FAKE_RESPONSES_ID, role="assistant", status="completed", content=[content]
    )


def _blank_completion() -> ResponseCompletedEvent:
    response = Response(
        object="response",
        id=FAKE_RESPONSES_ID,
        created_at=time.time(),
        model="reprieve",
        output=[],
        tools=[],
        tool_choice="none",
        parallel_tool_calls=False,
    )
    return ResponseCompletedEvent(type="response.completed", response=response, sequence_number=0)
