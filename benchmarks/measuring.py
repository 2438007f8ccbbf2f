"""What the benchmarks share."""

import tempfile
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
