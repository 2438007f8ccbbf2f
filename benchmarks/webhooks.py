"""How soon a webhook hears of a job, how fast a backlog drains, and what a bad receiver costs calls."""

import time

from benchmarks.measuring import cluster, ms, show, succeeded
from benchmarks.stopwatch import timings
from tests.support.cluster import until
from tests.support.receiver import Receiver, hang, reply

BACKLOG = 1000


def main():
    with Receiver() as receiver, cluster() as stack:
        stack.worker(webhook=receiver.settings)
        run = stack.client().start_run(stack.folder)

        def call_times(label):
            samples = timings(lambda: succeeded(run.call("noop")), 300)
            show(f"Python call {label}, p50 (p99)", f"{ms(samples):.2f} ms ({ms(samples, 0.99):.1f})")

        samples = []
        for heard in range(20):
            time.sleep(0.12)
            began = time.perf_counter()
            run.call("noop", background=True)
            until(lambda: receiver.accepted[heard:], every=0.001)  # noqa: B023
            samples.append(time.perf_counter() - began)
        show("from starting an empty job to its event, median", f"{ms(samples):.1f} ms")
        call_times("with nothing to deliver")

        receiver.answer, before = reply(503), len(receiver.accepted)
        for _ in range(BACKLOG):
            run.call("noop", background=True)
        until(lambda: len({each.id for each in list(receiver.attempts)}) >= before + BACKLOG)
        receiver.answer = reply(204)
        until(lambda: len(receiver.accepted) > before, 60)
        began = time.perf_counter()
        call_times("while a backlog drains")
        until(lambda: len(receiver.accepted) >= before + BACKLOG, 60)
        show("events a second, from one worker's backlog", f"{BACKLOG / (time.perf_counter() - began):.0f}")

        receiver.answer, tried = hang, len(receiver.attempts)
        for _ in range(50):
            run.call("noop", background=True)
        until(lambda: len(receiver.attempts) >= tried + 16)
        call_times("while the receiver hangs")
