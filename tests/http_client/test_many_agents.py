"""Every call runs once and every result arrives, whatever becomes of servers and connections."""

import asyncio
import random
import signal

import pytest

from reprieve import AsyncClient, Budget
from reprieve.adapters import call_tool
from tests.http_client.balancer import Balancer
from tests.support.api_server import TOKEN, serve
from tests.support.cluster import until

pytestmark = pytest.mark.anyio


async def agent(client, folder, number, midway):
    """Makes two calls and a job, and notes each result that it gets."""
    results = []

    def command(name):
        return {"command": f"echo {number}{name} | tee -a log"}

    async with (
        client,
        await client.start_run(folder, budget=Budget(steps=9, tokens=100, reserve=0)) as run,
    ):
        await run.call("noop")
        await midway()
        async with run.step():
            results.append(await run.call("shell", command("a"), soft=100))
            await run.spend(10)
            await run.call("shell", command("b"), background=True)
            results.append(await run.call("shell", command("c"), soft=100))
        results += (await call_tool(run, "job_wait", {"timeout": 100})).outcomes
        left = await run.remaining()
        assert (left.steps, left.tokens, await run.completions()) == (8, 90, [])
    return [outcome.output.strip() for outcome in results]


async def each_once(url, folder, agents, midway):
    clients = [AsyncClient(url=url, token=TOKEN) for _ in range(agents)]
    # A first connection gets one try. Fifty at once can hold a busy machine's event loop past its timeout.
    for client in clients:
        await client.tools()
    results = await asyncio.gather(*(agent(client, folder, n, midway) for n, client in enumerate(clients)))
    assert results == [[f"{number}{name}" for name in "acb"] for number in range(agents)]
    assert sorted((folder / "log").read_text().split()) == sorted(each for own in results for each in own)


async def test_a_server_is_killed_and_replaced_under_fifty_agents(shared, client, tmp_path):
    first, everyone, log = serve(shared), asyncio.Barrier(50), tmp_path / "log"

    def replace():
        until(lambda: log.exists() and len(log.read_text().split()) >= 30, 100, 0.002)
        first.stop(signal.SIGKILL)
        return shared.service("serve", "--port", first.url.rpartition(":")[2], api_tokens=TOKEN)

    _, second = await asyncio.gather(
        each_once(first.url, tmp_path, 50, everyone.wait), asyncio.to_thread(replace)
    )
    assert second.stop(signal.SIGTERM) == 0 and "Traceback" not in second.log
    assert not [run for run in client.runs() if run.workspace == str(tmp_path)]


async def test_two_servers_behind_a_balancer_that_cuts_connections(shared, server, client, tmp_path):
    other, dice = serve(shared), random.Random(1)
    with Balancer(
        server, other, fate=lambda _: dice.choice([None] * 6 + ["request", "reply", "midway"])
    ) as balancer:
        await each_once(balancer.url, tmp_path, 10, lambda: asyncio.sleep(0))
    assert min(balancer.fates.values()) > 5 and len(balancer.fates) == 4
    assert other.stop(signal.SIGTERM) == 0 and "Traceback" not in other.log
    assert not [run for run in client.runs() if run.workspace == str(tmp_path)]
