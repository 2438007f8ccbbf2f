"""An agent that either version can run. Each line of input names a function, and each of output answers."""

import json
import sys
import time

from benchmarks.stopwatch import threaded_rate, timings
from reprieve import Client


def _call(tool, args):
    outcome = run.call(tool, args)
    assert outcome.status == "succeeded", outcome


def round_trips(tool, args, count):
    return timings(lambda: _call(tool, args), count)


def rate(callers, seconds):
    return threaded_rate(lambda: _call("noop", {}), callers, seconds)


def start_jobs(tool, args, count):
    for job in [run.call(tool, args, background=True) for _ in range(count)]:
        while "asleep" not in (outcome := run.get(job.id)).output:
            assert not outcome.done, outcome
            time.sleep(0.05)


with Client() as client, client.start_run() as run:
    for name, *arguments in map(json.loads, sys.stdin):
        print(json.dumps(globals()[name](*arguments)), flush=True)
