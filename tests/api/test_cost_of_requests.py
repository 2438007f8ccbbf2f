"""What a request asks of Redis and of the server, beside its own work."""

import asyncio
import json

import pytest

from reprieve.api.replies import encoded
from reprieve.client.backend import Principal
from reprieve_scheduler.ledger.store import Ledger
from reprieve_scheduler.redis.notices import Notices
from reprieve_scheduler.results.facts import JsonText
from tests.api.conftest import connect, ok
from tests.support.cluster import until

ROWS = [{"n": n, "name": 'a "row", é'} for n in range(5000)]


@pytest.mark.anyio
async def test_a_request_runs_no_sweep_and_subscribes_only_to_wait(shared, run, monkeypatch):
    job = run.call("shell", {"command": "sleep 100"}, background=True)
    sweepers, channels, listen = [], [], Notices.listen

    async def sweep(_ledger):
        sweepers.append(asyncio.current_task())

    async def noting(notices, channel, *others):
        channels.append(channel)
        await listen(notices, channel, *others)

    async with shared.async_client() as client:
        backend = client.backend.acting_for(Principal("token"))
        await backend.attach(run.id)  # A server's upkeep starts with its first request.
        monkeypatch.setattr(Ledger, "sweep", sweep)
        monkeypatch.setattr(Notices, "listen", noting)
        handle = await backend.attach(run.id)
        await handle.call("noop", {}, None, {}, background=True)
        await asyncio.gather(handle.info(), handle.jobs(), handle.wait(job.id, 0), handle.completions(0))
        assert not any(run.id in channel for channel in channels)
        await handle.wait(job.id, 0.01)
        assert sum(run.id in channel for channel in channels) == 1
        await asyncio.to_thread(until, lambda: sweepers)
    assert asyncio.current_task() not in sweepers


def test_a_value_of_very_many_parts_arrives_whole_by_every_route(server, run):
    job = run.wait(run.call("misbehave", {"how": "rows"}, background=True).id, 30)
    at = f"/runs/{run.id}"
    with connect(server) as api:
        replies = [
            ok(api.post(f"{at}/calls", json={"tool": "misbehave", "args": {"how": "rows"}})),
            ok(api.get(f"{at}/calls/{job.id}")),
            *ok(api.get(f"{at}/jobs")),
            *ok(api.post(f"{at}/landing"))["finished"],
            *ok(api.post("/runs", json={"resume": run.id}))["resumed"]["finished"],
        ]
    assert job.value == ROWS and len(replies) == 7
    for reply in replies:
        assert reply["value"] == ROWS and '"n":4999' in reply["text"] and len(reply["text"]) < 17_000


@pytest.mark.anyio
async def test_a_server_does_not_parse_it(shared, run):
    id = run.call("misbehave", {"how": "rows"}).id
    async with shared.async_client() as client:
        outcome = await (await client.backend.acting_for(Principal("token")).attach(run.id)).get(id)
    assert isinstance(outcome.value, JsonText) and json.loads(encoded(outcome))["value"] == ROWS
