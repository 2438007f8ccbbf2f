"""A no-op's round trip and throughput beside other task queues, on one Redis, one at a time."""

import asyncio
import os
import signal
import sys
from contextlib import contextmanager
from statistics import median

from benchmarks.measuring import (
    async_rate,
    async_timings,
    cluster,
    ms,
    show,
    succeeded,
    threaded_rate,
    timings,
)
from tests.support.cluster import Service, clean_environment

CALLERS, SLOTS, CALLS, SECONDS, ROUNDS = 32, 8, 1000, 3, 3
APPS = "benchmarks.peers_apps"


@contextmanager
def peer_worker(stack, *arguments):
    os.environ["PEER_REDIS"] = stack.url
    worker = Service([sys.executable, "-m", *map(str, arguments)], stack.folder, clean_environment())
    try:
        yield
    finally:
        os.killpg(worker.pid, signal.SIGKILL)
        worker.process.wait()


def _blocking(action):
    threaded_rate(action, CALLERS, 4)
    return [(timings(action, CALLS), threaded_rate(action, CALLERS, SECONDS)) for _ in range(ROUNDS)]


async def _awaited(action):
    await async_rate(action, CALLERS, 4)
    return [
        (await async_timings(action, CALLS), await async_rate(action, CALLERS, SECONDS))
        for _ in range(ROUNDS)
    ]


def _reprieve(stack):
    async def with_async_client():
        async with stack.async_client() as client, await client.start_run(stack.folder) as run:

            async def call():
                succeeded(await run.call("noop"))

            return await _awaited(call)

    worker = stack.worker("default", slots=SLOTS)
    with stack.client() as client, client.start_run(stack.folder) as run:
        yield "Reprieve, Client", _blocking(lambda: succeeded(run.call("noop")))
    yield "Reprieve, AsyncClient", asyncio.run(with_async_client())
    worker.stop()


def _celery(stack):
    with peer_worker(
        stack,
        "celery",
        "-A",
        f"{APPS}.stock_celery",
        "worker",
        "-c",
        SLOTS,
        "--without-mingle",
        "--without-gossip",
    ):
        from benchmarks.peers_apps.stock_celery import noop

        yield "Celery, prefork, events on", _blocking(lambda: noop.delay().get(timeout=60))


def _dramatiq(stack):
    with peer_worker(stack, "dramatiq", f"{APPS}.with_dramatiq", "--processes", 1, "--threads", SLOTS):
        from benchmarks.peers_apps.with_dramatiq import noop

        yield "Dramatiq", _blocking(lambda: noop.send().get_result(block=True, timeout=60_000))


def _taskiq(stack):
    async def measure():
        from benchmarks.peers_apps.with_taskiq import broker, noop

        async def call():
            await (await noop.kiq()).wait_result(check_interval=0.001, timeout=60)

        await broker.startup()
        try:
            return await _awaited(call)
        finally:
            await broker.shutdown()

    with peer_worker(
        stack, "taskiq", "worker", f"{APPS}.with_taskiq:broker", "--workers", 1, "--log-level", "WARNING"
    ):
        yield "Taskiq, polling every 1 ms", asyncio.run(measure())


def _floor(stack):
    with peer_worker(stack, f"{APPS}.list_echo"):
        from benchmarks.peers_apps.list_echo import echo

        yield "Redis list echo", _blocking(echo)


def main():
    results = {}
    with cluster() as stack:
        for contender in (_reprieve, _celery, _dramatiq, _taskiq, _floor):
            for name, rounds in contender(stack):
                samples = [sample for round_trips, _ in rounds for sample in round_trips]
                p50, rate = results[name] = ms(samples), median(rate for _, rate in rounds)
                show(name, f"p50 {p50:5.2f} ms   p99 {ms(samples, 0.99):6.2f} ms   {rate:6.0f} calls/s")
    (our_p50, our_rate), (their_p50, their_rate) = (
        results["Reprieve, Client"],
        results["Celery, prefork, events on"],
    )
    show("Client's p50 against Celery's", f"{our_p50 / their_p50:.2f}×", "0.8×", our_p50 <= 0.8 * their_p50)
    show(
        "Client's throughput against Celery's",
        f"{our_rate / their_rate:.2f}×",
        "1.3×",
        our_rate >= 1.3 * their_rate,
    )
