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

_PYTHON = shlex.quote(sys.executable)
_DEADLOCKED_TEST = """\
import threading, unittest

class Transfer(unittest.TestCase):
    def test_to_self(self):
        account = threading.Lock()
        with account:
            account.acquire()
"""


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
        say("runs a test suite that Reprieve has never seen")
        done = run.call("shell", {"command": f"{_PYTHON} -P -m unittest {suite.__name__}"})
        say(f"was left to wait, because it kept working, and reads:\n{done}")
        return done.status == "succeeded" and not done.promoted


def _hang(client: Client, say: Say) -> bool:
    with tempfile.TemporaryDirectory() as folder, client.start_run(folder, agent="searcher") as run:
        say("greps a pipe that nobody writes to")
        job = run.call("shell", {"command": "mkfifo app.log; grep ERROR app.log"})
        say(f"is back, and reads:\n{job}")
        return job.promoted and run.cancel(job.id).status == "cancelled"


def _deadlock(client: Client, say: Say) -> bool:
    with tempfile.TemporaryDirectory() as folder, client.start_run(folder, agent="debugger") as run:
        Path(folder, "test_bank.py").write_text(_DEADLOCKED_TEST)
        say("runs a test that deadlocks")
        job = run.call("shell", {"command": f"{_PYTHON} -m unittest"})
        say(f"is back, and reads:\n{job}")
        return job.promoted and run.interrupt(job.id).done


def _talk(client: Client, say: Say) -> bool:
    with tempfile.TemporaryDirectory() as folder, client.start_run(folder, agent="talker") as run:
        say("starts a server, and waits only until it is ready")
        server = run.call("shell", {"command": f"{_PYTHON} -m http.server 0 -b 127.0.0.1"}, until="serving")
        say(f"reads:\n{server.output}")
        prompt = run.call("shell", {"command": f"{_PYTHON} -q", "tty": True})
        answer = run.send(prompt.id, "6 * 7", wait=30)
        text = answer.text if answer else ""
        say(f"opens Python on a terminal, types a line, and reads:\n{text}")
        return server.status == "running" and "42" in text


def _carry_on(client: Client, say: Say) -> bool:
    with client.start_run(agent="hurried", budget=Budget(wall=120)) as run:
        say("will wait only 1 s for each of two commands, and gives the second a hard limit of 3 s")
        jobs = [
            run.call("shell", {"command": "sleep 3; echo deployed"}, soft=1),
            run.call("shell", {"command": "while :; do sleep 0.2; done"}, soft=1, hard=3),
        ]
        say(f"carries on: {_brief(run.call('list_directory', {'path': '.'}))}")
        endings = [run.wait(job.id, timeout=60) for job in jobs]
        say("\n".join(["gets the completions:", *map(str, endings)]))
        return [done.status for done in endings] == ["succeeded", "timed_out"]


def run_demo() -> bool:
    """Whether every part went as told."""
    print(f"Starting a private Redis and workers, for agents working in {Path.cwd()}", flush=True)
    # Its own few commands run in the current folder, which no sandbox accepts.
    stack = local(policy="activity", workspace_roots=[".", "/"], sandbox={"enabled": False})
    with stack as client, ThreadPoolExecutor() as agents:
        began = time.monotonic()

        def play(name: str, part: Callable[[Client, Say], bool]) -> bool:
            def say(text: str) -> None:
                indented = text.rstrip().replace("\n", "\n" + " " * 19 + "│ ")
                print(f"{time.monotonic() - began:5.1f} s  {name:9} {indented}\n", end="", flush=True)

            return part(client, say)

        print("\nQuick calls come back inline, and their limits are learned.")
        went_well = [play("learner", _learn), play("explorer", _explore)]
        print("\nA call that works is waited for. One that hangs is back in seconds, with the cause.")
        went_well += agents.map(play, ["tester", "searcher", "debugger"], [_test, _hang, _deadlock])
        print("\nJobs go on in the background. They can be talked to, and every expiry names its clock.")
        went_well += agents.map(play, ["talker", "hurried"], [_talk, _carry_on])
    print(
        "\nDone. Next: `reprieve up`, then `reprieve call`."
        if all(went_well)
        else "\nA part did not go as told."
    )
    return all(went_well)
