"""A process of agents: `python -m chaos.agents SEED CALLS_EACH AGENTS`, in the trial's folder.

AGENTS is JSON: the settings of each one's client, by its number.
An agent remembers nothing but the journal, so a restarted process carries on from there.
"""

import asyncio
import json
import sys
import time
from contextlib import AsyncExitStack, suppress
from pathlib import Path

from chaos.journal import Journal
from chaos.workload import call_of, run_options
from reprieve import AsyncClient, Expired, RunClosed, Unreachable

_COLLECT_EVERY = 4


async def _retrying(attempt):
    while True:
        try:
            return await attempt()
        except Unreachable:
            await asyncio.sleep(0.1)


class Agent:
    def __init__(self, client, journal, seed, number):
        self._client, self._journal, self._seed, self._number = client, journal, seed, number
        self._run = None
        self._awaited = set()
        self._options, self._step, self._must_land = run_options(number), AsyncExitStack(), False
        self._options["workspace"] = Path.cwd() / self._options["workspace"]

    async def work(self, calls, past):
        run_id, first = self._recall([entry for entry in past if entry.get("agent") == self._number])
        await self._open(run_id)
        if self._must_land:
            await self._land()
        for index in range(first, calls):
            call = call_of(self._seed, self._number, index)
            await asyncio.sleep(call.pause)
            if "budget" in self._options and index > first:
                await self._take_a_step()
            self._note("asked", index=index)
            while not await self._make(call):
                await self._leave()
                await self._open(None)
            if index % _COLLECT_EVERY == 0:
                await self._collect()
        while self._awaited:
            await self._collect(timeout=5)
        await self._leave()

    def _recall(self, past):
        """The run to go back to, and the call to repeat."""
        run_id, index, made = None, 0, False
        for entry in past:
            if entry["event"] == "opened":
                run_id = entry["run"]
            elif entry["event"] == "asked":
                index, made = entry["index"], False
            elif entry["event"] in ("out_of_budget", "left"):
                self._must_land = entry["event"] == "out_of_budget"
                made |= self._must_land
            elif entry["event"] == "deserted":
                # A successor takes over the rest of the workload, in a run of its own.
                run_id, index, made, self._must_land = None, index + 1, False, False
                self._awaited.clear()
            elif entry["event"] in ("answer", "completion", "landed"):
                self._track(entry)
        return run_id, index + made

    async def _open(self, run_id):
        self._run = await _retrying(
            lambda: self._client.attach(run_id) if run_id else self._client.start_run(**self._options)
        )
        self._note("attached" if run_id else "opened")

    async def _take_a_step(self):
        await self._step.aclose()
        try:
            await _retrying(lambda: self._step.enter_async_context(self._run.step()))
            await _retrying(lambda: self._run.spend(100 + self._number, strict=True))
        except (Expired, RunClosed):
            self._note("out_of_budget")
            await self._land()

    async def _land(self):
        landing = await _retrying(self._run.land)
        for outcome in landing.finished + landing.unfinished + landing.refused:
            if outcome.promoted:
                self._receive("landed", outcome)
        await self._leave()
        await self._open(None)

    async def _leave(self):
        await _retrying(self._run.close)
        await self._collect()
        self._note("left")

    async def _make(self, call):
        """False if the run turned out to be closed."""
        try:
            if call.kind == "interrupted":
                with suppress(TimeoutError, Unreachable):
                    await asyncio.wait_for(self._ask(call), 0.1)
            outcome = await _retrying(lambda: self._ask(call))
        except RunClosed:
            self._note("evicted")
            return False
        if call.kind == "cancelled":
            await _retrying(lambda: self._run.cancel(outcome.id))
        return True

    async def _ask(self, call):
        began, soft = time.monotonic(), call.options["soft"]
        try:
            outcome = await self._run.call(call.tool, call.args, call_id=call.name, **call.options)
        except Unreachable:
            self._note("unreachable", soft=soft, past_soft=time.monotonic() - began - soft)
            raise
        past_soft = time.monotonic() - began - soft
        facts = {"ends_by_itself": bool(call.ends), "background": call.options.get("background", False)}
        self._receive("answer", outcome, soft=soft, past_soft=past_soft, **facts)
        return outcome

    async def _collect(self, timeout=0):
        for done in await _retrying(lambda: self._run.completions(timeout)):
            self._receive("completion", done)
            await _retrying(lambda id=done.id: self._run.ack(id))
            self._note("acked", id=done.id)

    def _receive(self, route, outcome, **facts):
        facts |= {name: getattr(outcome, name) for name in ("id", "status", "done", "promoted", "output")}
        self._note(route, **facts)
        self._track(facts)

    def _track(self, seen):
        if seen["done"]:
            self._awaited.discard(seen["id"])
        elif seen["ends_by_itself"]:
            self._awaited.add(seen["id"])

    def _note(self, event, **facts):
        self._journal.note(event, agent=self._number, run=self._run.id, **facts)


async def _main(seed, calls, settings):
    journal = Journal(Path.cwd())
    past = journal.entries()
    async with AsyncExitStack() as stack:
        clients = {}
        for each in settings.values():
            if str(each) not in clients:
                clients[str(each)] = await stack.enter_async_context(AsyncClient(**each))
        agents = [Agent(clients[str(each)], journal, seed, int(number)) for number, each in settings.items()]
        await asyncio.gather(*(agent.work(calls, past) for agent in agents))


if __name__ == "__main__":
    asyncio.run(_main(*map(json.loads, sys.argv[1:])))
