"""The whole story, with real calls on a private stack."""

import shlex
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from reprieve.client.blocking import Client
from reprieve.demo import suite
from reprieve.stack.private import local
from reprieve_policies.limits.budget import Budget
from reprieve_policies.quantities import format_duration
from reprieve_scheduler.results.outcome import Outcome

Say = Callable[[str], None]


def _brief(outcome: Outcome) -> str:
    lines = len(outcome.output.splitlines())
    took = format_duration(outcome.queued_s + (outcome.ran_s or 0))
    return f"{outcome.tool} {outcome.label} → {outcome.status} in {took}, {lines} line{'s' * (lines != 1)}"


def _explore(client: Client, say: Say) -> bool:
    with client.start_run(agent="explorer") as run:
        looks = [run.call("list_directory", {"path": "."}), run.call("shell", {"command": "uname -s"})]
        for outcome in looks:
            say(_brief(outcome))
        return all(outcome.status == "succeeded" for outcome in looks)


def _learn(client: Client, say: Say) -> bool:
    with client.start_run(agent="learner") as run:
        limits = []
        for _ in range(4):
            limits.append(run.call("shell", {"command": "ls"}).limits)
            reason = limits[-1].reason.partition(";")[0].removeprefix("soft: ")
            say(f"shell ls: soft limit {format_duration(limits[-1].soft)} ({reason})")
        return limits[-1].soft < limits[0].soft


def _test(client: Client, say: Say) -> bool:
    with client.start_run(agent="tester") as run:
        command = f"{shlex.quote(sys.executable)} -P -m unittest -v {suite.__name__}"
        say("runs a test suite, under the soft limit just learned")
        job = run.call("shell", {"command": command})
        say(f"is back after {format_duration(job.queued_s + (job.ran_s or 0))}, and its model reads:\n{job}")
        say(f"carries on: {_brief(run.call('list_directory', {'path': '.'}))}")
        completions = run.completions(timeout=45)
        for done in completions:
            run.ack(done.id)
            ending = done.output.strip().splitlines()[-3:]
            say("\n".join(["gets the completion:", str(done).splitlines()[0], *filter(None, ending)]))
        return job.promoted and [done.status for done in completions] == ["succeeded"]


def _hang(client: Client, say: Say) -> bool:
    with (
        tempfile.TemporaryDirectory() as folder,
        client.start_run(folder, agent="searcher", budget=Budget(wall=60)) as run,
    ):
        say("greps a pipe that nobody writes to, with a hard limit of 4 s")
        job = run.call("shell", {"command": "mkfifo app.log; grep ERROR app.log"}, hard=4)
        say(f"is back, and is told: {job.status}, {job.activity} for {format_duration(job.quiet_s or 0)}")
        done = run.wait(job.id, timeout=30)
        say(f"gets the completion:\n{done}")
        return done.expiry is not None and done.expiry.clock == "tool:shell"


def run_demo() -> bool:
    """Whether every part went as told."""
    print(f"Starting a private Redis and workers, for agents working in {Path.cwd()}", flush=True)
    with local(policy="quantile", workspace_roots=["/"]) as client, ThreadPoolExecutor() as agents:
        began = time.monotonic()

        def play(name: str, part: Callable[[Client, Say], bool]) -> bool:
            def say(text: str) -> None:
                indented = text.replace("\n", "\n" + " " * 19 + "│ ")
                print(f"{time.monotonic() - began:5.1f} s  {name:9} {indented}\n", end="", flush=True)

            return part(client, say)

        print("\nQuick calls come back inline, and their limits are learned.")
        went_well = [play("learner", _learn), play("explorer", _explore)]
        print("\nA slow call is promoted and goes on. A hung one is stopped, and its clock is named.")
        went_well += agents.map(play, ["tester", "searcher"], [_test, _hang])
    print(
        "\nDone. Next: `reprieve up`, then `reprieve call`."
        if all(went_well)
        else "\nA part did not go as told."
    )
    return all(went_well)
