"""What a call, a start and a job cost, in turn with the last release.

`python -m benchmarks.weight PART` runs one part. `calls` is then brief.
"""

import subprocess
import sys
import tempfile
from collections import defaultdict
from contextlib import ExitStack
from functools import partial
from statistics import median

from benchmarks.installation import installation, memory, private_stack
from benchmarks.measuring import ms, show
from benchmarks.stopwatch import timings
from compat.versions import RELEASE, TODAY

VERSIONS = (RELEASE, TODAY)
CALLERS, CALLS, TURNS, JOBS = 32, 300, 10, 50
NO_WORSE = 1.1  # Two runs of the same code can differ by this much.


def _row(label, figures, unit, target, against=None, at_least=False):
    """The target is for today's figure: as a multiple of `against` if that is given."""
    old, new = figures
    scaled, ratios = new, ""
    if against:
        scaled, ratios = new / against, f"   {old / against:.2f}× → {new / against:.2f}×"
    met = scaled >= target if at_least else scaled <= target
    show(label, f"{old:,.3f} → {new:,.3f} {unit}{ratios}", f"{target:g}{'×' if against else ' ' + unit}", met)


def _against_release(label, figures, unit, target=NO_WORSE, at_least=False):
    _row(label, figures, unit, target, figures[0], at_least)


def _sample_lone_calls(both, samples):
    """In short turns, since the machine's speed can change within a second."""
    for tool, args, count in (("noop", {}, CALLS), ("shell", {"command": "true"}, 100)):
        for _ in range(TURNS):
            for each in both:
                samples[each][tool] += each.ask("round_trips", tool, args, count // TURNS)


def _sample_load(installed, seconds, samples):
    before = installed.redis_cpu()
    samples["rate"].append(installed.ask("rate", CALLERS, seconds))
    samples["redis"].append((installed.redis_cpu() - before) / samples["rate"][-1] / seconds)


def _sample_processes(both, samples):
    samples["bash"]["shell"] += timings(lambda: subprocess.run(["bash", "-c", "true"], check=True), 100)
    for each in both:
        samples[each]["command"] += timings(
            lambda each=each: each.stack.command("call", "shell", "command=true").check_returncode(), 3
        )


def _calls(brief=False):
    rounds, seconds = (5, 0.75) if brief else (7, 2)
    samples = defaultdict(partial(defaultdict, list))
    with ExitStack() as running:
        both = [running.enter_context(installation(version)) for version in VERSIONS]
        for each in both:
            each.ask("rate", CALLERS, 2 * seconds)
        for _ in range(rounds):  # In turn, so that a drift of the machine falls on all.
            if not brief:
                _sample_processes(both, samples)
            _sample_lone_calls(both, samples)
            for each in both:
                _sample_load(each, seconds, samples[each])

    def medians(name, scale=1000):
        return [median(samples[each][name]) * scale for each in both]

    _against_release("Redis's CPU for a call", medians("redis"), "ms", 0.7)
    _against_release("median round trip", medians("noop"), "ms", 0.85)
    _against_release("a shell call", medians("shell"), "ms", 0.75)
    _against_release("throughput", medians("rate", 1), "calls/s", 1, at_least=True)
    if brief:
        return
    _against_release("`reprieve call`, whole process", medians("command"), "ms")
    show("bare bash", f"{ms(samples['bash']['shell']):.3f} ms")


def _starts():
    with tempfile.TemporaryDirectory() as folder:
        rounds = [[private_stack(version, folder) for version in VERSIONS] for _ in range(5)]
    seconds, sizes = zip(
        *(map(median, zip(*one, strict=True)) for one in zip(*rounds, strict=True)), strict=True
    )
    _against_release("local() to its first result", seconds, "s")
    _against_release("local()'s idle memory", sizes, "MB")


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
    _against_release("one worker's throughput, 20 ms from Redis", rates, "calls/s", 0.9, at_least=True)


def main():
    for measure in (_calls, _starts, _jobs, _far_from_redis):
        measure()


if __name__ == "__main__":
    parts = {"calls": partial(_calls, brief=True), "starts": _starts, "jobs": _jobs, "far": _far_from_redis}
    if len(sys.argv) != 2 or sys.argv[1] not in parts:
        sys.exit(f"name one part: {', '.join(parts)}")
    parts[sys.argv[1]]()
