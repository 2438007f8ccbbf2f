import asyncio
import subprocess
import time
from collections import Counter

import pytest

from reprieve import Unreachable
from reprieve_scheduler.ledger.store import Ledger
from reprieve_scheduler.settings.model import Settings
from tests.support.cluster import REPRIEVE, Cluster, until
from tests.support.gates import running, sh
from tests.support.proxy import Proxy

TEN_MEGABITS = 1_250_000


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    # A busy disk would make Redis silent, and these tests are about one that is only slow.
    folder, options = tmp_path_factory.mktemp("overload"), ["--appendonly", "no"]
    with Cluster(folder, redis_options=options, max_jobs=5000, max_queue_depth=5000) as stack:
        yield stack


def through(stack, link):
    return stack.url.replace(f":{stack.port}/", f":{link.port}/")


async def stall_after(turns):
    """Blocks the event loop for longer than a `redis_timeout` of 1."""
    for _ in range(turns):
        await asyncio.sleep(0)
    time.sleep(1.1)


def test_a_large_result_on_a_slow_link_is_only_a_delay(stack, tmp_path):
    with Proxy(stack.port) as link, stack.client().start_run(tmp_path) as run:
        worker = stack.worker("shell", "default", redis_url=through(stack, link), redis_timeout=2)
        assert run.wait(run.call("letters", {"count": 1}).id, 30).value == "x"
        link.rate, before = TEN_MEGABITS, stack.redis.info("stats")["total_net_input_bytes"]

        def megabytes_sent():
            return (stack.redis.info("stats")["total_net_input_bytes"] - before) / 1e6

        large = running(run, run.call("letters", {"count": 7_500_000}, background=True))
        until(lambda: megabytes_sent() > 1)
        assert sh(run, "echo meanwhile").output == "meanwhile\n"
        assert run.get(large.id).status == "running"
        assert len(run.wait(large.id, 40).value) == 7_500_000
        assert megabytes_sent() < 10 and "cannot reach" not in worker.log
        worker.stop()


@pytest.mark.anyio
async def test_a_burst_of_calls_that_redis_is_slow_to_answer_gives_outcomes(stack, tmp_path):
    with Proxy(stack.port) as link:
        async with stack.async_client(redis_url=through(stack, link)) as client:
            run = await client.start_run(tmp_path)
            link.rate = TEN_MEGABITS
            calls = [run.call("add", {"a": number}, soft=0.1) for number in range(2000)]
            outcomes = await asyncio.gather(*calls, return_exceptions=True)
    assert Counter(getattr(each, "status", type(each)) for each in outcomes) == {"queued": 2000}


@pytest.mark.anyio
async def test_a_burst_reaches_redis_only_as_fast_as_it_answers(stack):
    ledger = Ledger(Settings(redis_url=stack.url, redis_timeout=1))

    def burst():
        return [ledger.command("INCR", "arrived") for _ in range(2000)]

    await ledger.command("PING")
    assert await asyncio.gather(*burst()) == list(range(1, 2001))
    await asyncio.gather(ledger.command("CLIENT", "REPLY", "OFF"), *burst(), return_exceptions=True)
    assert until(lambda: int(stack.redis.get("arrived")) - 2000) < 300
    await ledger.link.close()


@pytest.mark.anyio
async def test_a_stall_of_our_own_is_not_blamed_on_redis_but_silence_is(stack):
    with Proxy(stack.port) as link:
        ledger = Ledger(Settings(redis_url=through(stack, link), redis_timeout=1))
        await ledger.command("PING")
        asking = asyncio.create_task(ledger.command("PING"))
        asyncio.get_running_loop().call_soon(time.sleep, 1.2)
        assert await asking == b"PONG"
        link.cut()
        with pytest.raises(Unreachable, match="no answer in time"):
            await ledger.command("PING")
        await ledger.link.close()


@pytest.mark.anyio
async def test_a_stall_of_our_own_while_a_batch_forms_takes_none_of_redis_time(stack):
    with Proxy(stack.port) as link:
        ledger = Ledger(Settings(redis_url=through(stack, link)))

        def claim():
            return ledger.with_timeout(1).claim("no-such-call", "queue", "token", "worker", 10, "host")

        await claim()
        link.delay = 0.15
        claims = asyncio.gather(claim(), claim())
        await stall_after(1)
        assert await claims == [None, None]
        await ledger.link.close()


@pytest.mark.anyio
@pytest.mark.parametrize("turns", [2, 8])
async def test_a_stall_of_our_own_while_connecting_is_not_blamed_on_redis(stack, turns):
    ledger = Ledger(Settings(redis_url=stack.url, redis_timeout=1))
    asking = asyncio.create_task(ledger.command("PING"))
    await stall_after(turns)
    assert await asking == b"PONG"
    await ledger.link.close()


@pytest.mark.parametrize("command", ["worker", "up"])
def test_a_low_limit_on_open_files_is_named(stack, command):
    limited = ["bash", "-c", 'ulimit -n 64; exec "$@"', "bash", *REPRIEVE, command]
    done = subprocess.run(limited, env=stack.environment(), capture_output=True, text=True, timeout=60)
    assert done.returncode == 2 and "open files is 64" in done.stderr
