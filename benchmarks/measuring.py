"""What the benchmarks share."""

import tempfile
from contextlib import contextmanager

from benchmarks.stopwatch import async_timings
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


async def show_added(label, direct, served, target_ms, rounds=10, calls=100):
    """What `served` adds to the median of `direct`."""
    await async_timings(served, calls)
    plain, through = [], []
    for _ in range(rounds):  # In turn, so that a drift of the machine falls on both.
        plain += await async_timings(direct, calls)
        through += await async_timings(served, calls)
    added = ms(through) - ms(plain)
    figure = f"{ms(through):.2f} ms against {ms(plain):.2f}: +{added:.2f}"
    show(label, figure, f"{target_ms} ms", added < target_ms)


def succeeded(outcome):
    assert outcome.status == "succeeded", outcome
    return outcome
