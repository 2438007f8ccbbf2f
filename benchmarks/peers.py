"""A no-op's round trip and throughput beside other task queues, on one Redis, one at a time."""

import asyncio
import os
import signal
import sys
from collections import defaultdict
from contextlib import ExitStack, contextmanager
from functools import partial
from statistics import median

from benchmarks.measuring import cluster, ms, show, succeeded
from benchmarks.stopwatch import async_rate, async_timings, threaded_rate, timings
from tests.support.cluster import Service, clean_environment

CALLERS, SLOTS, CALLS, SECONDS, ROUNDS = 32, 8, 300, 2, 10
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
    return partial(timings, action), partial(threaded_rate, action, CALLERS)


def _awaited(loop, action):
    return (
        lambda count: loop.run(async_timings(action, count)),
        lambda seconds: loop.run(async_rate(action, CALLERS, seconds)),
    )


def start_taskiq(stack, running, loop):
    """Returns a function that makes one call."""
    command = f"taskiq worker {APPS}.with_taskiq:broker --workers 1 --log-level WARNING"
    running.enter_context(peer_worker(stack, *command.split()))
    from benchmarks.peers_apps import with_taskiq

    loop.run(with_taskiq.broker.startup())
    running.callback(lambda: loop.run(with_taskiq.broker.shutdown()))

    async def call():
        await (await with_taskiq.noop.kiq()).wait_result(check_interval=0.001, timeout=60)

    return call


def _contenders(stack, running):
    """For each, a function that times so many calls in a row, and one that gives the rate over so long."""
    stack.worker("default", slots=SLOTS)
    for command in (
        f"celery -A {APPS}.stock_celery worker -c {SLOTS} --without-mingle --without-gossip",
        f"dramatiq {APPS}.with_dramatiq --processes 1 --threads {SLOTS}",
        f"{APPS}.list_echo",
    ):
        running.enter_context(peer_worker(stack, *command.split()))
    from benchmarks.peers_apps import list_echo, stock_celery, with_dramatiq

    loop, async_client = running.enter_context(asyncio.Runner()), stack.async_client()
    running.callback(lambda: loop.run(async_client.close()))
    run, async_run = stack.client().start_run(stack.folder), loop.run(async_client.start_run(stack.folder))

    async def on_reprieve():
        succeeded(await async_run.call("noop"))

    return {
        "Reprieve, Client": _blocking(lambda: succeeded(run.call("noop"))),
        "Reprieve, AsyncClient": _awaited(loop, on_reprieve),
        "Celery, prefork, events on": _blocking(lambda: stock_celery.noop.delay().get(timeout=60)),
        "Dramatiq": _blocking(lambda: with_dramatiq.noop.send().get_result(block=True, timeout=60_000)),
        "Taskiq, polling every 1 ms": _awaited(loop, start_taskiq(stack, running, loop)),
        "Redis list echo": _blocking(list_echo.echo),
    }


def main():
    round_trips, rates, results = defaultdict(list), defaultdict(list), {}
    with cluster() as stack, ExitStack() as running:
        contenders = _contenders(stack, running)
        for _, rate_over in contenders.values():
            rate_over(4)
        for _ in range(ROUNDS):  # In turn, so that a drift of the machine falls on all.
            for name, (time_calls, rate_over) in contenders.items():
                time_calls(20)
                round_trips[name] += time_calls(CALLS)
                rates[name].append(rate_over(SECONDS))
    for name, samples in round_trips.items():
        p50, rate = results[name] = ms(samples), median(rates[name])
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
