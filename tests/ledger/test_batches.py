"""Requests from one turn of the event loop share a script, and each is still answered as if it were alone."""

import asyncio
import json
import logging

import pytest

from reprieve_policies.limits.budget import Budget
from reprieve_policies.limits.rules import Rules
from reprieve_scheduler.dispatch.catalog import Catalog
from reprieve_scheduler.errors import NotFound, Unreachable
from reprieve_scheduler.ledger.batches import Batches
from reprieve_scheduler.ledger.keys import key
from reprieve_scheduler.ledger.messages import Queued, Report
from reprieve_scheduler.ledger.records import NewCall, NewRun, RunRules, StoredResult
from reprieve_scheduler.ledger.store import Ledger
from reprieve_scheduler.settings.model import Settings

RULES = Catalog(Rules(), {}).enforced


@pytest.fixture
def with_ledger(redis):
    async def play(scenario):
        url = "redis://:{password}@127.0.0.1:{port}".format(**redis.get_connection_kwargs())
        ledger = Ledger(Settings(redis_url=url))
        run = NewRun(
            id="run", rules=RunRules(**vars(RULES), abandon_after=60, retention=60), workspace="/", place="p"
        )
        try:
            await ledger.start_run(run, Budget(), {}, inherit_env=False, inherit_shell=False)
            return await scenario(ledger)
        finally:
            await ledger.link.close()

    redis.flushall()
    redis.config_resetstat()
    return lambda scenario: asyncio.run(play(scenario))


def submit(ledger, name, run="run", **options):
    names = dict.fromkeys(("call_id", "fingerprint", "dependency"), str(name))
    call = NewCall(id=f"{name}-{run}", tool="t", category="c", soft=5, reason="", **names)
    return ledger.submit(
        run, call, b'{"name": "%s"}' % str(name).encode(), rules=RULES, catalog="", **options
    )


def test_calls_made_together_share_scripts_and_keep_their_own_data(with_ledger, redis):
    async def live(ledger, n):
        await submit(ledger, n)
        claim = await ledger.claim(f"{n}-run", "reprieve.c@", f"{n}-run/1", "w", 5, "host:a")
        await ledger.finish(f"{n}-run/1", Report(status="succeeded", ran=1), StoredResult(value=claim.args))

    async def scenario(ledger):
        await asyncio.gather(*(live(ledger, n) for n in range(40)))
        scripts = redis.info("commandstats")["cmdstat_time"]["calls"]
        views = [await ledger.read_call("run", f"{n}-run") for n in range(40)]
        return scripts, views, await ledger.read_run("run"), await ledger.read_fleet([])

    scripts, views, state, fleet = with_ledger(scenario)
    assert scripts < 30
    assert [view.result.value for view in views] == [{"name": str(n)} for n in range(40)]
    assert sorted(view.call.order for view in views) == list(range(1, 41))
    assert (state.run.calls, state.unfinished) == (40, 0)
    assert (fleet.counters["calls|c|succeeded"], fleet.counters["latency_us|c|"]) == (40, 40_000_000)
    assert [name for name in redis.scan_iter() if redis.ttl(name) < 0] == []


def test_after_a_burst_a_request_waits_for_others_and_a_lone_caller_soon_does_not():
    async def sizes(batches, *turns):
        async def send(arguments):
            sent.append(len(arguments))
            return [b"1"] * len(arguments)

        async def ask(after):
            for _ in range(after):
                await asyncio.sleep(0)
            await batches.answer("kind", ("request",), send)

        sent = []
        await asyncio.gather(*map(ask, turns))
        return sent

    async def scenario():
        batches = Batches()
        turns = [(0, 0, 0), (0, 3, 6), (0,), (0,), (0, 3, 6)]
        return [await sizes(batches, *each) for each in turns]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("reprieve_scheduler.ledger.batches._LONGEST_WAIT", 0.2)
        assert asyncio.run(scenario()) == [[3], [3], [1], [1], [1, 1, 1]]


def test_after_a_lone_request_the_next_goes_at_once_and_those_behind_it_together():
    async def send(arguments):
        sent.append(len(arguments))
        await asyncio.sleep(0)
        return [b"1"] * len(arguments)

    async def scenario():
        batches = Batches()
        for count in (1, 4, 4):
            await asyncio.gather(*(batches.answer("kind", ("request",), send) for _ in range(count)))

    sent = []
    asyncio.run(scenario())
    assert sent == [1, 1, 3, 4]


def test_requests_with_different_payloads_do_not_share_a_script(with_ledger, redis):
    async def scenario(ledger):
        await asyncio.gather(submit(ledger, 0), submit(ledger, 1, audited=b'"kept"'), submit(ledger, 2))

    with_ledger(scenario)
    assert redis.hget(key("store", "run"), "1-run:audited") == '"kept"'


@pytest.mark.parametrize("place", range(3))
def test_an_error_reaches_only_the_request_that_caused_it(with_ledger, redis, caplog, place):
    async def scenario(ledger):
        requests = [submit(ledger, n, refusal="no") for n in range(2)]
        requests.insert(place, submit(ledger, "stray", run="gone"))
        return await asyncio.gather(*requests, return_exceptions=True)

    with caplog.at_level(logging.INFO, "reprieve.events"):
        answers = with_ledger(scenario)
    assert isinstance(answers.pop(place), NotFound)
    assert [(view.call.id, view.call.order) for view in answers] == [("0-run", 1), ("1-run", 2)]
    assert [json.loads(message)["id"] for message in caplog.messages] == ["0-run", "1-run"]


@pytest.mark.parametrize("place", range(3))
def test_a_request_that_is_cancelled_is_not_sent_and_the_others_are(with_ledger, redis, place):
    async def scenario(ledger):
        tasks = [asyncio.create_task(submit(ledger, n)) for n in range(3)]
        cancelled = tasks.pop(place)
        asyncio.get_running_loop().call_soon(cancelled.cancel)
        return await asyncio.gather(*tasks)

    assert with_ledger(scenario) == [Queued(soft=5)] * 2
    assert [redis.hexists(key("store", "run"), f"{n}-run") for n in range(3)] == [
        n != place for n in range(3)
    ]


def test_each_request_gets_an_error_of_its_own_from_a_full_redis(with_ledger, redis):
    async def scenario(ledger):
        redis.config_set("maxmemory", 1)
        try:
            requests = (submit(ledger.with_timeout(0.1), n) for n in range(3))
            return await asyncio.gather(*requests, return_exceptions=True)
        finally:
            redis.config_set("maxmemory", 0)

    errors = with_ledger(scenario)
    assert all(isinstance(error, Unreachable) and "out of memory" in str(error) for error in errors)
    assert len(set(errors)) == 3
