"""What a trial left on disk and in Redis, read without any of Reprieve's code."""

import json
import re
from collections import Counter
from dataclasses import dataclass

from chaos.scenario import Scenario

OURS = "reprieve:v1:"
# Indexes of work in progress.
_TRANSIENT = re.compile(
    rf"reprieve\..*|{OURS}(due|runs|workers|(waiting|queued|held|outbox|outbox-due):.*|run:\w+:(unfinished|backlog:.*))",
    re.S,
)


@dataclass
class Evidence:
    scenario: Scenario
    journal: list
    starts: Counter
    ends: Counter
    seen: dict
    """For each call that looked for others' names, those that it found."""
    runs: dict
    calls: dict
    endings: Counter
    """How many times each call was written to the history as ended."""
    uncollected: set
    keys_without_ttl: list
    stale_keys: list
    first_seen: dict
    last_seen: dict
    leftovers: list
    sandboxes: int
    """How many were seen."""
    sandbox_remains: list
    crashes: list

    def events(self, *kinds):
        return [entry for entry in self.journal if entry["event"] in kinds]


def read_effects(folder):
    marks = [line.split() for line in (folder / "marks/effects").read_text().splitlines()]
    return {
        "starts": Counter(name for mark, name, *_ in marks if mark == "start"),
        "ends": Counter(name for mark, name, *_ in marks if mark == "end"),
        "seen": {name: found for mark, name, *found in marks if mark == "saw"},
    }


def without_spent_queues(redis, keys):
    """A departed worker's queue keeps its ended calls' messages for a minute, until the sweep drops it."""
    spent = tuple(queue for queue in redis.zrange(f"{OURS}queues-in-use", 0, -1) if "@worker:" in queue)
    return [key for key in keys if not key.startswith(spent)]


def read_redis(redis):
    keys = redis.keys()
    runs = {
        match[1]: json.loads(redis.get(key))
        for key in keys
        if (match := re.fullmatch(rf"{OURS}run:(\w+)", key))
    }
    history = [fields for _, fields in redis.xrange(f"{OURS}history")]
    return {
        "runs": runs,
        "calls": {
            field: json.loads(value)
            for run in runs
            for field, value in redis.hgetall(f"{OURS}run:{run}:store").items()
            if re.fullmatch(rf"\w+-{run}", field)
        },
        "endings": Counter(json.loads(fields["call"])[0] for fields in history if "call" in fields),
        "uncollected": {id for run in runs for id in redis.zrange(f"{OURS}run:{run}:completions", 0, -1)},
        "keys_without_ttl": without_spent_queues(
            redis, [key for key in keys if redis.ttl(key) == -1 and not key.startswith("_kombu.")]
        ),
        "stale_keys": without_spent_queues(redis, filter(_TRANSIENT.fullmatch, keys)),
    }


def read_crashes(stage):
    """Any exit that no fault explains, and any error that Reprieve's own code logged."""
    killed = {entry["worker"] for entry in stage.journal.entries() if entry["event"] == "worker_killed"}
    crashed = [each for each in stage.every_worker if each.process.returncode and each.name not in killed]
    crashed += [
        each
        for each in (*stage.every_agent_process, *stage.every_server)
        if (each.process.returncode or 0) > 0
    ]
    logged = [line for each in stage.every_worker for line in re.findall(r"ERROR reprieve.*", each.log)]
    logged += [line for each in stage.every_server for line in re.findall(r"ERROR.*", each.log)]
    return logged + [f"exit code {each.process.returncode}: {each.log[-600:]}" for each in crashed]
