"""Reprieve for an agent of the OpenAI Agents SDK."""

from collections.abc import Coroutine, Iterable
from typing import Any, TypeVar, overload

from reprieve.adapters._either_run import in_manner_of
from reprieve.adapters._extras import needing_extra
from reprieve.adapters._pilot import OnLanding, Pilot
from reprieve.adapters._tool_calls import images_in
from reprieve.client.async_run import AsyncRun
from reprieve.client.blocking import Run
from reprieve_scheduler.dispatch.toolspec import ToolInfo
from reprieve_scheduler.errors import UsageError

with needing_extra("openai-agents"):
    from agents import Agent, FunctionTool, Model, MultiProvider, ToolOutputImage, ToolOutputText

    from reprieve.adapters._openai_model import PilotedModel

__all__ = ["equip"]

_Context = TypeVar("_Context")


@overload
def equip(
    agent: Agent[_Context],
    run: Run,
    *,
    tools: Iterable[str] | None = None,
    on_landing: OnLanding | None = None,
) -> Agent[_Context]: ...
@overload
def equip(
    agent: Agent[_Context],
    run: AsyncRun,
    *,
    tools: Iterable[str] | None = None,
    on_landing: OnLanding | None = None,
) -> Coroutine[Any, Any, Agent[_Context]]: ...
def equip(
    agent: Agent[_Context],
    run: Run | AsyncRun,
    *,
    tools: Iterable[str] | None = None,
    on_landing: OnLanding | None = None,
) -> Agent[_Context] | Coroutine[Any, Any, Agent[_Context]]:
    """A copy of the agent that has the run's tools and keeps within its budget. Await it for an AsyncRun.

    `tools` are the names or globs to offer. `on_landing` is told when the answer is a partial one.
    """
    if isinstance(agent.model, PilotedModel):
        raise UsageError(f"agent {agent.name} is already equipped for a run: pass the original")
    return in_manner_of(run, _equipped(agent, Pilot(run, tools, on_landing)))


async def _equipped(agent: Agent[_Context], pilot: Pilot) -> Agent[_Context]:
    own = {tool.name for tool in agent.tools}
    offered = [_as_tool(tool, pilot) for tool in await pilot.tools() if tool.name not in own]
    model = agent.model if isinstance(agent.model, Model) else MultiProvider().get_model(agent.model)
    return agent.clone(
        tools=[*agent.tools, *offered],
        model=PilotedModel(model, pilot),
        # Or the clone would drop the defaults that came with the model's name.
        model_settings=agent.model_settings,
    )


def _as_tool(tool: ToolInfo, pilot: Pilot) -> FunctionTool:
    async def call(_context: object, arguments: str) -> Any:
        reply = await pilot.call(tool.name, arguments)
        urls = [f"data:{kind};base64,{data}" for kind, data in images_in(reply.outcomes)]
        images = [ToolOutputImage(image_url=url) for url in urls]
        return [ToolOutputText(text=reply.text), *images] if images else reply.text

    return FunctionTool(tool.name, tool.description, tool.parameters, call, strict_json_schema=False)
