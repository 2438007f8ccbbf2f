"""What the benchmarks share."""

import asyncio
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from reprieve_policies.limits.baseline import percentile
from tests.support.cluster import Cluster


@contextmanager
def cluster(**settings):
    with tempfile.TemporaryDirectory() as folder, Cluster(folder, **settings) as started:
        yield started


def ms(samples, fraction=0.5):
    return percentile(samples, fraction) * 1000


def show(label, figure, target="", met=None):
    verdict = "" if met is None else f"   (target {target}: {'met' if met else 'MISSED'})"
    print(f"{label:58} {figure}{verdict}", flush=True)


def succeeded(outcome):
    assert outcome.status == "succeeded", outcome
    return outcome


def timings(action, count, pause=0):
    samples = []
    for _ in range(count):
        began = time.perf_counter()
        action()
        samples.append(time.perf_counter() - began)
        if pause:
            time.sleep(pause)
    return samples


async def async_timings(action, count):
    samples = []
    for _ in range(count):
        began = time.perf_counter()
        await action()
        samples.append(time.perf_counter() - began)
    return samples


def threaded_rate(action, callers, seconds):
    began = time.perf_counter()

    def caller(_):
        count = 0
        while time.perf_counter() - began < seconds:
            action()
            count += 1
        return count

    with ThreadPoolExecutor(callers) as threads:
        return sum(threads.map(caller, range(callers))) / (time.perf_counter() - began)


async def async_rate(action, callers, seconds):
    began = time.perf_counter()

    async def caller():
        count = 0
        while time.perf_counter() - began < seconds:
            await action()
            count += 1
        return count

    return sum(await asyncio.gather(*(caller() for _ in range(callers)))) / (time.perf_counter() - began)
