"""A log-triage agent that runs out of budget in three ways, under one budget.

    reprieve up                      # in another terminal, in this folder
    python examples/log_triage.py    # or name some of: healthy hung thrash large
    reprieve report

Then take the report's advice and run it again. Its tool limits go in reprieve.toml and its budget in BUDGET.
No setting cures the thrashing: add "Do not retry a failed call." to PROMPT.

The model is a script, so no API key is needed. `triage` is the loop that a real one would sit in.
"""

import os
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from reprieve import Budget, Client, Expired, Landing

BUDGET = Budget(wall=12, steps=8, tokens=40_000, step=3, calls_per_step=5, reserve=0.4)
PROMPT = "Find out why checkout is failing."


@dataclass
class Result:
    run: str
    answer: str
    landing: Landing | None = None


def triage(client, workspace, model, agent="triage"):
    with client.start_run(workspace, budget=BUDGET, agent=agent) as run:
        transcript = [PROMPT]
        try:
            while True:
                with run.step() as step:
                    run.spend(tokens=sum(map(len, transcript)) // 4)
                    reply = model.reply(transcript)
                    if isinstance(reply, str):
                        return Result(run.id, reply)
                    transcript += [str(run.call(tool, args)) for tool, args in reply]
                    # A model that asks for nothing is waiting for a job.
                    for job in run.completions(timeout=0 if reply else step.remaining().seconds):
                        transcript.append(str(job))
                        run.ack(job.id)
        except Expired:
            landing = run.land()
            answer = f"Partial. {model.sum_up(landing.prompt)}"
            run.conclude(answer)
            return Result(run.id, answer, landing)


class ScriptedModel:
    """Reads each log, then asks for the last deploy. `reply` gives tool calls or the answer."""

    def __init__(self, logs):
        self._unread = list(logs)
        self._asked = False

    def reply(self, transcript):
        if self._unread:
            return [("read_file", {"path": self._unread.pop(0)})]
        seen = "\n".join(transcript)
        if "deployed" in seen:
            return f"{self.sum_up(seen)} They began with the last deploy."
        missing = "No such file" in seen
        if "timed out" in seen or (missing and "Do not retry" in seen):
            return f"{self.sum_up(seen)} The list of deploys could not be read."
        if self._asked and not missing:
            return []
        # Like many a real model, it answers an error by trying the same thing harder.
        attempts, self._asked = 8 if self._asked else 1, True
        return [("shell", {"command": "cat deploys"})] * attempts

    def sum_up(self, evidence):
        errors = {line.partition("ERROR ")[2] for line in evidence.splitlines() if "ERROR " in line}
        return f"Errors seen: {'; '.join(sorted(errors)) or 'none'}."


def stage(scenario, folder):
    """Write the incident's files, and return the names of its logs."""
    count = 10 if scenario == "large" else 3
    text = "09:00:00 ERROR payments: pool exhausted\n" + "09:00:01 INFO checkout: request served\n" * 5
    logs = [f"checkout-{number}.log" for number in range(count)]
    for name in logs:
        (folder / name).write_text(text)
    if scenario == "hung":
        os.mkfifo(folder / "deploys")  # Reading it blocks for ever, as a dead network mount would.
    elif scenario != "thrash":
        (folder / "deploys").write_text("08:59:40 deployed payments v212\n")
    return logs


SCENARIOS = ("healthy", "hung", "thrash", "large")


def play(client, scenario, folder):
    return triage(client, folder, ScriptedModel(stage(scenario, folder)))


if __name__ == "__main__":
    if not set(sys.argv[1:]) <= set(SCENARIOS):
        sys.exit(f"choose from: {' '.join(SCENARIOS)}")
    with Client() as client:
        for scenario in sys.argv[1:] or SCENARIOS:
            # Under this folder, because workers accept only workspaces within their own.
            with tempfile.TemporaryDirectory(dir=".") as folder:
                result = play(client, scenario, Path(folder))
            landing = result.landing
            ending = (
                f"landed on {landing.expiry.clock}, {landing.seconds_left:.1f} s early"
                if landing
                else "finished"
            )
            print(f"{scenario}: run {result.run} {ending}\n  {result.answer}")
