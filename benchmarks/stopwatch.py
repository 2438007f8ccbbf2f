"""Times calls. It imports nothing of ours, so that the release can run it too."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor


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
