"""What only one framework has."""

import asyncio
import json

import agents
import pydantic_ai
import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import wrap_tool_call
from langchain.agents.structured_output import ToolStrategy
from langchain_core.messages import ToolMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from pydantic import BaseModel
from pydantic_ai.messages import DataCapabilityPart, ModelMessagesTypeAdapter
from pydantic_ai.models.function import FunctionModel

from reprieve import UsageError
from reprieve.adapters.langchain import ReprieveMiddleware
from reprieve.adapters.openai_agents import equip
from reprieve.adapters.pydantic_ai import ReprieveCapability
from tests.adapters.frameworks import PROMPT, LangChain, OpenAIAgents, PydanticAI
from tests.adapters.scripts import HANG, RESULT, SLOW, Say, Script, use


class Verdict(BaseModel):
    words: str


def early_answer():
    return Script(use("shell", **SLOW), Say("early"), Say("done"))


def pydantic_verdict(run, script):
    agent = pydantic_ai.Agent(
        PydanticAI.model(script), output_type=pydantic_ai.ToolOutput(Verdict, name="Verdict")
    )
    return agent.run_sync(PROMPT, capabilities=[ReprieveCapability(run)]).output


def openai_verdict(run, script):
    agent = agents.Agent("test", model=OpenAIAgents.model(script), output_type=Verdict)
    return agents.Runner.run_sync(equip(agent, run), PROMPT).final_output


def langchain_verdict(run, script):
    agent = create_agent(
        LangChain.model(script), response_format=ToolStrategy(Verdict), middleware=[ReprieveMiddleware(run)]
    )
    return agent.invoke({"messages": PROMPT})["structured_response"]


structured = pytest.mark.parametrize(
    ("verdict_of", "say"),
    [
        (pydantic_verdict, lambda words: use("Verdict", words=words)),
        (openai_verdict, lambda words: Say(json.dumps({"words": words}))),
        (langchain_verdict, lambda words: use("Verdict", words=words)),
    ],
    ids=["pydantic_ai", "openai_agents", "langchain"],
)


@structured
def test_a_structured_answer_waits_for_the_job(verdict_of, say, run, gate_opens_when_awaited):
    script = Script(use("shell", **SLOW), say("early"), say("done"))
    assert verdict_of(run, script) == Verdict(words="done")
    assert script.seen[-1].data.count(RESULT) == 1


@structured
def test_a_landing_keeps_the_output_type(verdict_of, say, start):
    assert verdict_of(start(steps=1), Script(use("noop"), landing=say("partial"))) == Verdict(words="partial")


def test_pydantic_ai_keeps_a_completion_in_its_history_as_data(run, gate_opens_when_awaited):
    stored = PydanticAI().agent(run, early_answer()).run_sync(PROMPT).all_messages_json()
    parts = [part for message in ModelMessagesTypeAdapter.validate_json(stored) for part in message.parts]
    (carrier,) = [part for part in parts if RESULT in str(getattr(part, "content", ""))]
    assert isinstance(carrier, DataCapabilityPart)


def test_pydantic_ais_own_deadline_bounds_the_model_call(run):
    script = Script(Say("done"))
    PydanticAI().agent(run, script).run_sync(PROMPT, timeout=1000)
    assert 0 < script.seen[0].timeout <= 850


def test_the_run_lands_ahead_of_pydantic_ais_own_deadline(run, monkeypatch):
    monkeypatch.setattr("reprieve.adapters._agent_driver._WORKING_SHARE", 0.003)
    assert PydanticAI().agent(run, Script(HANG)).run_sync(PROMPT, timeout=60).output == "partial answer"


def test_a_pydantic_ai_stream_that_stalls_ends_in_a_landing(start):
    async def stream(_messages, info):
        yield "The answer i" if info.function_tools else "partial answer"
        if info.function_tools:
            await asyncio.Event().wait()

    async def drain(_ctx, events):
        async for _ in events:
            pass

    capability = ReprieveCapability(start(wall=60, reserve=0.995))
    agent = pydantic_ai.Agent(FunctionModel(stream_function=stream), capabilities=[capability])
    assert agent.run_sync(PROMPT, event_stream_handler=drain).output == "partial answer"


def test_run_stream_leaves_a_late_completion_on_the_channel(run, gate_opens_when_awaited):
    async def answer():
        async with PydanticAI().agent(run, early_answer()).run_stream(PROMPT) as result:
            return await result.get_output()

    assert asyncio.run(answer()) == "early"
    assert [job.output.strip() for job in run.completions(timeout=30)] == [RESULT]


def test_an_openai_session_keeps_a_completion(run, gate_opens_when_awaited):
    script, session = early_answer(), agents.SQLiteSession("conversation")
    agent = OpenAIAgents().agent(run, script)
    for prompt in (PROMPT, "Again?"):
        agents.Runner.run_sync(agent, prompt, session=session)
    session.close()
    assert [seen.data.count(RESULT) for seen in script.seen] == [0, 0, 1, 1]


def test_openai_handoffs_share_the_budget(start):
    run, script = start(steps=2), Script(use("transfer_to_second"), use("noop"))
    model = OpenAIAgents.model(script)
    second = equip(agents.Agent("second", model=model), run)
    first = equip(agents.Agent("first", model=model, handoffs=[second]), run)
    result = agents.Runner.run_sync(first, PROMPT)
    assert (result.last_agent.name, result.final_output, len(script.seen)) == ("second", "partial answer", 3)


def test_equipping_leaves_the_original_and_keeps_its_models_defaults(run, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "unused")
    original = agents.Agent("test", model="gpt-5")
    equipped = equip(original, run)
    assert (original.tools, original.model) == ([], "gpt-5")
    assert equipped.model_settings == original.model_settings != agents.ModelSettings()
    with pytest.raises(UsageError, match="already equipped"):
        equip(equipped, run)


def test_a_conversation_on_openais_servers_is_refused(run):
    with pytest.raises(UsageError, match="session="):
        agents.Runner.run_sync(
            OpenAIAgents().agent(run, early_answer()), PROMPT, previous_response_id="resp_1"
        )


def test_a_langgraph_checkpoint_keeps_a_completion(run, gate_opens_when_awaited):
    script = early_answer()
    agent = create_agent(
        LangChain.model(script), middleware=[ReprieveMiddleware(run)], checkpointer=InMemorySaver()
    )
    for prompt in (PROMPT, "Again?"):
        agent.invoke({"messages": prompt}, {"configurable": {"thread_id": "conversation"}})
    assert [seen.data.count(RESULT) for seen in script.seen] == [0, 0, 1, 1]


def test_langchain_prefers_the_agents_own_tool(run):
    @tool
    def shell(command: str) -> str:
        """The agent's own."""
        return "mine"

    script = Script(use("shell", command="echo theirs"), Say("done"))
    create_agent(LangChain.model(script), [shell], middleware=[ReprieveMiddleware(run)]).invoke(
        {"messages": PROMPT}
    )
    assert script.seen[-1].data == "mine"


def test_a_langchain_guard_that_blocks_job_wait_does_not_trap_the_agent(run, gate_opens_when_awaited):
    @wrap_tool_call
    def guard(request, handler):
        if request.tool.name == "job_wait":
            return ToolMessage("blocked", tool_call_id=request.tool_call["id"])
        return handler(request)

    script = early_answer()
    agent = create_agent(LangChain.model(script), middleware=[ReprieveMiddleware(run), guard])
    assert agent.invoke({"messages": PROMPT})["messages"][-1].text == "done"
    assert script.seen[-1].data.count("blocked") == 1


def test_a_blocking_invoke_with_an_async_run_names_the_fix(run, shared):
    async def invoke():
        async with shared.async_client() as client, await client.attach(run.id) as attached:
            LangChain().blocking(attached, early_answer())

    with pytest.raises(UsageError, match="await the agent"):
        asyncio.run(invoke())


def test_a_landed_pydantic_ai_history_can_go_on_in_a_new_run(start):
    landed, script = (
        PydanticAI().agent(start(steps=1), Script(use("noop"))).run_sync(PROMPT),
        Script(Say("done")),
    )
    PydanticAI().agent(start(), script).run_sync("Go on.", message_history=landed.all_messages())
    (seen,) = script.seen
    assert "shell" in seen.tools
    assert seen.instructions == "Be brief."
