"""Reprieve for an agent of the OpenAI Agents SDK."""

from collections.abc import Coroutine, Iterable
from typing import Any, TypeVar, overload

from reprieve.adapters._agent_driver import AgentDriver, OnLanding
from reprieve.adapters._extras import needing_extra
from reprieve.client.async_run import AsyncRun
from reprieve.client.blocking import Run
from reprieve.client.either_run import result_or_awaitable
from reprieve.toolcalls.reply import images_in
from reprieve_scheduler.dispatch.toolspec import ToolInfo
from reprieve_scheduler.errors import UsageError

with needing_extra("openai-agents"):
    from agents import Agent, FunctionTool, Model, MultiProvider, ToolOutputImage, ToolOutputText

    from reprieve.adapters._openai_model import DrivenModel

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
    """Return a copy of `agent` that has the run's tools, gets its jobs' results, and keeps to its budget.

    Equip each agent that can be handed off to. Set the model on the agent, since `RunConfig(model=)` would
    replace the wrapper that keeps the budget. Pass `max_turns=None` to leave that limit to the budget, and
    keep history with `session=` or `to_input_list()`, not on OpenAI's side.

    run: a Run, or an AsyncRun, for which this is awaited. It serves one conversation at a time.
    tools: the names or globs to offer. By default all. The job tools are always offered, and a tool of the
      agent's own replaces one of the same name.
    on_landing: called with the Landing when the answer is a partial one.

    Raises UsageError if the agent is already equipped.
    """
    if isinstance(agent.model, DrivenModel):
        raise UsageError(f"agent {agent.name} is already equipped for a run: pass the original")
    return result_or_awaitable(run, _equipped(agent, AgentDriver(run, tools, on_landing)))


async def _equipped(agent: Agent[_Context], driver: AgentDriver) -> Agent[_Context]:
    own = {tool.name for tool in agent.tools}
    offered = [_as_tool(tool, driver) for tool in await driver.tools() if tool.name not in own]
    model = agent.model if isinstance(agent.model, Model) else MultiProvider().get_model(agent.model)
    return agent.clone(
        tools=[*agent.tools, *offered],
        model=DrivenModel(model, driver),
        # Without this, the clone would drop the default settings that came with the model's name.
        model_settings=agent.model_settings,
    )


def _as_tool(tool: ToolInfo, driver: AgentDriver) -> FunctionTool:
    async def call(_context: object, arguments: str) -> Any:
        reply = await driver.call(tool.name, arguments)
        urls = [f"data:{kind};base64,{data}" for kind, data in images_in(reply.outcomes)]
        images = [ToolOutputImage(image_url=url) for url in urls]
        return [ToolOutputText(text=reply.text), *images] if images else reply.text

    return FunctionTool(tool.name, tool.description, tool.parameters, call, strict_json_schema=False)
