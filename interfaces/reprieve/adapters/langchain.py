"""Reprieve as a middleware of a LangChain agent."""

import asyncio
import contextvars
import threading
from collections.abc import Awaitable, Callable, Iterable
from concurrent.futures import Future
from typing import Any, TypeVar

from reprieve.adapters._agent_driver import AgentDriver, OnLanding
from reprieve.adapters._extras import needing_extra
from reprieve.adapters._model_call import LANDING_INSTRUCTION, Allowance, Answer, new_tool_call_id
from reprieve.client.async_run import AsyncRun
from reprieve.client.blocking import Run
from reprieve.client.either_run import blocking
from reprieve.toolcalls.reply import ToolReply, attachments_in
from reprieve_scheduler.results.landing import Landing

with needing_extra("langchain"):
    from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse, ToolCallRequest
    from langchain_core.language_models import BaseChatModel
    from langchain_core.messages import AIMessage, SystemMessage, ToolCall, ToolMessage
    from langchain_core.tools import BaseTool, ToolException
    from langgraph.types import Command

    from reprieve.adapters._langchain_images import with_images

__all__ = ["ReprieveMiddleware"]

_T = TypeVar("_T")
_Request = ModelRequest[Any]
_Response = ModelResponse[Any]
_ToolResult = ToolMessage | Command[Any]

# Chat models do not agree on what the output cap is called.
_CAP_NAMES = ("max_tokens", "max_completion_tokens", "max_output_tokens", "num_predict")


class ReprieveMiddleware(AgentMiddleware[Any, Any, Any]):
    """Gives an agent the run's tools and its jobs' results, and keeps it within the run's budget.

    List it in `middleware=` before any that should see its tools, and leave `use_previous_response_id` off. A
    model call that times out is cancelled under `ainvoke`, and left to finish in its thread under `invoke`.

    run: a Run, or an AsyncRun if the agent is awaited. It serves one conversation at a time.
    tools: the names or globs to offer. By default all. The job tools are always offered, and a tool of the
      agent's own replaces one of the same name.
    on_landing: called with the Landing when the answer is a partial one.
    """

    def __init__(
        self, run: Run | AsyncRun, *, tools: Iterable[str] | None = None, on_landing: OnLanding | None = None
    ) -> None:
        self._landings: list[Landing] = []
        self._run, self._driver = run, AgentDriver(run, tools, self._landings.append)
        self._on_landing = on_landing or (lambda _: None)

    async def awrap_model_call(
        self, request: _Request, handler: Callable[[_Request], Awaitable[_Response]]
    ) -> _Response:
        return self._after_landing(await self._respond(request, handler))

    def wrap_model_call(self, request: _Request, handler: Callable[[_Request], _Response]) -> _Response:
        responding = self._respond(request, lambda each: _in_thread(handler, each))
        return self._after_landing(blocking(self._run, responding))

    def _after_landing(self, response: _Response) -> _Response:
        """Calls `on_landing` in the agent's thread. On the client's own loop, it could not use the client."""
        while self._landings:
            self._on_landing(self._landings.pop())
        return response

    async def _respond(
        self, request: _Request, handler: Callable[[_Request], Awaitable[_Response]]
    ) -> _Response:
        # The graph then runs job_wait itself, so completions are kept in its state as tool results.
        if await self._driver.has_completions():
            return ModelResponse([AIMessage("", tool_calls=[_job_wait()])])
        own = {tool.name for tool in request.tools if isinstance(tool, BaseTool)}
        offered = [tool for tool in await self._tools() if tool.name not in own]
        equipped = request.override(
            tools=[*request.tools, *offered], messages=with_images(request.messages, request.model)
        )

        async def ask(allowance: Allowance) -> Answer[_Response]:
            return _as_answer(await handler(_bounded(equipped, allowance)))

        response = await self._driver.ask(ask, lambda text: ModelResponse([AIMessage(text)]))
        if _is_final(response) and await self._driver.wait_for_jobs():
            return _reopened(response)
        return response

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[_ToolResult]]
    ) -> _ToolResult:
        return await handler(await self._with_tool(request))

    def wrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], _ToolResult]
    ) -> _ToolResult:
        return handler(blocking(self._run, self._with_tool(request)))

    async def aafter_agent(self, state: Any, runtime: Any) -> None:
        await self._driver.end_step()

    def after_agent(self, state: Any, runtime: Any) -> None:
        blocking(self._run, self._driver.end_step())

    async def _tools(self) -> list[BaseTool]:
        return [
            _WorkerTool(
                name=tool.name,
                description=tool.description,
                args_schema=tool.parameters,
                run_handle=self._run,
                driver=self._driver,
            )
            for tool in await self._driver.tools()
        ]

    async def _with_tool(self, request: ToolCallRequest) -> ToolCallRequest:
        """The graph was built before the workers' tools were known, so it cannot look them up."""
        if request.tool is None:
            for tool in await self._tools():
                if tool.name == request.tool_call["name"]:
                    return request.override(tool=tool)
        return request


class _WorkerTool(BaseTool):
    run_handle: Run | AsyncRun
    driver: AgentDriver
    handle_tool_error: bool = True
    response_format: Any = "content_and_artifact"

    def _run(self, /, **arguments: Any) -> tuple[str, Any]:
        return _content_and_artifact(blocking(self.run_handle, self.driver.call(self.name, arguments)))

    async def _arun(self, /, **arguments: Any) -> tuple[str, Any]:
        return _content_and_artifact(await self.driver.call(self.name, arguments))


def _content_and_artifact(reply: ToolReply) -> tuple[str, Any]:
    if reply.is_error:
        raise ToolException(reply.text)
    return reply.text, attachments_in(reply.outcomes) or None


def _job_wait() -> ToolCall:
    return ToolCall(name="job_wait", args={"timeout": 0}, id=new_tool_call_id(), type="tool_call")


def _bounded(request: _Request, allowance: Allowance) -> _Request:
    request = _capped(request, allowance)
    if not allowance.landing:
        return request
    call = _job_wait()
    report = AIMessage("", tool_calls=[call]), ToolMessage(allowance.landing.prompt, tool_call_id=call["id"])
    own = request.system_message.content if request.system_message else ""
    system = (
        f"{own}\n\n{LANDING_INSTRUCTION}".lstrip() if isinstance(own, str) else [*own, LANDING_INSTRUCTION]
    )
    return request.override(
        tools=[tool for tool in request.tools if getattr(tool, "name", None) in allowance.landing_tools],
        tool_choice=None,
        messages=[*request.messages, *report],
        system_message=SystemMessage(system),
    )


def _capped(request: _Request, allowance: Allowance) -> _Request:
    model, settings = request.model, request.model_settings
    own = {name: settings[name] for name in _CAP_NAMES if name in settings}
    own = own or {name: getattr(model, name) for name in _CAP_NAMES if hasattr(model, name)}
    name = next(iter(own), "max_tokens")
    # Ollama writes "no cap" as a negative number.
    allowance.output_cap(max(own.get(name) or 0, 0) or None)
    if allowance.imposed_cap is None:
        return request
    if name not in settings and isinstance(model, BaseChatModel) and name in type(model).model_fields:
        return request.override(model=model.model_copy(update={name: allowance.imposed_cap}))
    return request.override(model_settings=settings | {name: allowance.imposed_cap})


def _reply_in(response: _Response) -> AIMessage:
    return next(message for message in response.result if isinstance(message, AIMessage))


def _is_final(response: _Response) -> bool:
    return response.structured_response is not None or not _reply_in(response).tool_calls


def _as_answer(response: _Response) -> Answer[_Response]:
    reply = _reply_in(response)
    usage = reply.usage_metadata
    return Answer(
        response=response,
        text=reply.text if response.structured_response is None else str(response.structured_response),
        is_final=_is_final(response),
        input_tokens=usage["input_tokens"] if usage else 0,
        output_tokens=usage["output_tokens"] if usage else 0,
    )


def _reopened(response: _Response) -> _Response:
    """The call joins the model's own message, because some providers reject two in a row."""
    reply = _reply_in(response)
    # A structured answer that was accepted would end the graph.
    declined = {"status": "error", "content": "Read the result of job_wait, then answer again."}
    return ModelResponse(
        [
            reply.model_copy(update={"tool_calls": [*reply.tool_calls, _job_wait()]}),
            *(each.model_copy(update=declined) for each in response.result if isinstance(each, ToolMessage)),
        ]
    )


async def _in_thread(handler: Callable[[_Request], _T], request: _Request) -> _T:
    """A blocking model call cannot be cancelled, so it gets a daemon thread, which never delays the exit."""
    result: Future[_T] = Future()
    result.set_running_or_notify_cancel()

    def call() -> None:
        try:
            result.set_result(handler(request))
        except BaseException as error:
            result.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=[call], daemon=True).start()
    return await asyncio.wrap_future(result)
