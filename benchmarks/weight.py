"""What a call, a start and a job cost, in turn with release 0.1 and Taskiq."""

import asyncio
import subprocess
import tempfile
from collections import defaultdict
from contextlib import ExitStack
from statistics import median

from benchmarks.installation import installation, memory, private_stack
from benchmarks.measuring import cluster, ms, show
from benchmarks.peers import start_taskiq
from benchmarks.stopwatch import async_rate, async_timings, timings
from compat.versions import RELEASE, TODAY

VERSIONS = (RELEASE, TODAY)
CALLERS, CALLS, SECONDS, ROUNDS, JOBS = 32, 300, 2, 7, 50


def _row(label, figures, unit, target, against=None, at_least=False):
    """The target is for today's figure: as a multiple of `against` if that is given."""
    old, new = figures
    scaled, ratios = new, ""
    if against:
        scaled, ratios = new / against, f"   {old / against:.2f}× → {new / against:.2f}×"
    met = scaled >= target if at_least else scaled <= target
    show(label, f"{old:,.2f} → {new:,.2f} {unit}{ratios}", f"{target:g}{'×' if against else ' ' + unit}", met)


def _calls():
    samples = defaultdict(list)
    with ExitStack() as running:
        both = [running.enter_context(installation(version)) for version in VERSIONS]
        loop = running.enter_context(asyncio.Runner())
        on_taskiq = start_taskiq(running.enter_context(cluster()), running, loop)
        loop.run(async_rate(on_taskiq, CALLERS, 4))
        for each in both:
            each.ask("rate", CALLERS, 4)
        for _ in range(ROUNDS):  # In turn, so that a drift of the machine falls on all.
            samples["noop", "Taskiq"] += loop.run(async_timings(on_taskiq, CALLS))
            samples["rate", "Taskiq"].append(loop.run(async_rate(on_taskiq, CALLERS, SECONDS)))
            samples["shell", "bash"] += timings(
                lambda: subprocess.run(["bash", "-c", "true"], check=True), 100
            )
            for each in both:
                samples["noop", each] += each.ask("round_trips", "noop", {}, CALLS)
                before = each.redis_cpu()
                samples["rate", each].append(each.ask("rate", CALLERS, SECONDS))
                samples["redis", each].append(
                    (each.redis_cpu() - before) / samples["rate", each][-1] / SECONDS
                )
                samples["shell", each] += each.ask("round_trips", "shell", {"command": "true"}, 100)
                samples["command", each] += timings(
                    lambda each=each: each.stack.command("call", "shell", "command=true").check_returncode(),
                    3,
                )

    def medians(name, scale=1000):
        return [median(samples[name, each]) * scale for each in both]

    rate, round_trip, bash = (
        median(samples["rate", "Taskiq"]),
        ms(samples["noop", "Taskiq"]),
        ms(samples["shell", "bash"]),
    )
    _row(f"throughput, against Taskiq's {rate:,.0f}", medians("rate", 1), "calls/s", 0.8, rate, at_least=True)
    _row(f"median round trip, against Taskiq's {round_trip:.2f}", medians("noop"), "ms", 1, round_trip)
    _row("Redis's CPU for a call", medians("redis"), "ms", 0.5, medians("redis")[0])
    _row(f"a shell call, against bare bash's {bash:.2f}", medians("shell"), "ms", 3, bash)
    _row("`reprieve call`, whole process", medians("command"), "ms", 0.4, medians("command")[0])


def _starts():
    with tempfile.TemporaryDirectory() as folder:
        rounds = [[private_stack(version, folder) for version in VERSIONS] for _ in range(5)]
    seconds, sizes = zip(
        *(map(median, zip(*one, strict=True)) for one in zip(*rounds, strict=True)), strict=True
    )
    _row("local() to its first result", seconds, "s", 0.5, seconds[0])
    _row("local()'s idle memory", sizes, "MB", 0.5, sizes[0])


def _job_size(version, tool, args):
    with installation(version) as installed:
        installed.ask("start_jobs", tool, args, 2)
        before = memory(installed.worker, leaving_out=("bash", "sleep"))
        installed.ask("start_jobs", tool, args, JOBS)
        return (memory(installed.worker, leaving_out=("bash", "sleep")) - before) / JOBS


def _jobs():
    for kind, tool, args, target in (
        ("shell", "shell", {"command": "echo asleep; sleep 600"}, 1),
        ("Python", "nap", {"seconds": 600}, 8),
    ):
        _row(
            f"memory for a {kind} job", [_job_size(version, tool, args) for version in VERSIONS], "MB", target
        )


def _far_from_redis():
    with installation(RELEASE, round_trip=0.02) as old, installation(TODAY, round_trip=0.02) as new:
        rounds = [[each.ask("rate", CALLERS, 3) for each in (old, new)] for _ in range(4)]
    rates = [median(one[1:]) for one in zip(*rounds, strict=True)]
    _row("one worker's throughput, 20 ms from Redis", rates, "calls/s", 4, rates[0], at_least=True)


def main():
    for measure in (_calls, _starts, _jobs, _far_from_redis):
        measure()
