"""The measurements and checks that mean something only on a machine with time to spare."""

import math

from chaos.checker import planned_calls

_DEATH_KNOWN_WITHIN = 3
_MOST_PAST_SOFT = 2
_CLIENT_RETRIES_WITHIN = 1
_REDIS_TIMEOUT = 5
# A frozen worker's guardian steps in 1 s after a hard limit, and gives 1 s of grace.
# A worker hears that a run has closed only after a silence, and those last up to 12 s.
_MOST_OVERSTAY = {"hard limit": 3, "worker": 2, "run": 15}
_BUDGET_CLOCKS = ("run_", "step_", "insufficient_budget")


def rescues(evidence):
    """(how the death became known, seconds until the worker's last call ended, the most that is allowed)."""
    kills = {entry["worker"]: entry for entry in evidence.events("worker_killed")}
    troubles = [entry["at"] for entry in evidence.events("connections_cut", "redis_back")]
    by_silence = evidence.scenario.lost_after + evidence.scenario.lease
    for entry in evidence.events("orphans"):
        # A retry is queued as the others end. It then waits for its disk's worker, or behind normal calls.
        if ended := [evidence.calls[id] for id in entry["ids"] if "retries" not in evidence.calls[id]]:
            kill = kills[entry["worker"]]
            resolved = max(call.get("finished", math.inf) for call in ended)
            # After trouble with Redis, silence is counted afresh.
            if delay := max([0, *(at - kill["at"] for at in troubles if at < resolved)]):
                yield "across Redis trouble", resolved - kill["at"], delay + by_silence
            elif kill["with_guardian"]:
                yield "host lost", resolved - kill["at"], by_silence
            else:
                yield "worker killed", resolved - kill["at"], _DEATH_KNOWN_WITHIN


def _server_outages(evidence):
    pairs = zip(evidence.events("server_killed"), evidence.events("server_back"), strict=True)
    return [(killed["at"], back["at"]) for killed, back in pairs]


def waits_past_soft(evidence):
    """A client with a URL waits for its server to be replaced, so its soft limit counts from then.

    The server in turn waits for Redis, for up to `redis_timeout`, to find the run.
    """
    outages = _server_outages(evidence)
    troubles = [entry["at"] for entry in evidence.events("redis_frozen", "redis_killed", "redis_failed_over")]
    for entry in evidence.events("answer", "unreachable"):
        past_soft = entry["past_soft"]
        if evidence.scenario.is_far(entry["agent"]):
            returns = [back for killed, back in outages if killed < entry["at"]]
            placed_by = max(returns, default=-math.inf) + _CLIENT_RETRIES_WITHIN
            began = max(placed_by, entry["at"] - past_soft - entry["soft"])
            excused = _REDIS_TIMEOUT * any(began - _REDIS_TIMEOUT < at < entry["at"] for at in troubles)
            past_soft = entry["at"] - began - entry["soft"] - excused
        yield past_soft


def overstays(evidence):
    """(what a process outlived, by how many seconds, its call)."""
    killed_at = {entry["worker"]: entry["at"] for entry in evidence.events("worker_killed")}
    for record, call in planned_calls(evidence):
        if call.name in evidence.last_seen:
            hard = call.options.get("hard", "run")
            moments = {
                # Not from its claim: a worker that freezes just then starts the process much later.
                "hard limit": evidence.first_seen[call.name] + (math.inf if hard == "run" else hard),
                "worker": killed_at.get(record.get("worker"), math.inf),
                "run": evidence.runs[record["run"]].get("closed", math.inf),
            }
            for what, moment in moments.items():
                yield what, max(0, evidence.last_seen[call.name] - moment), record["id"]


def slow_rescues(evidence):
    return [f"{how}: {seconds:.1f} s" for how, seconds, most in rescues(evidence) if seconds > most]


def callers_held_past_their_soft_limit(evidence):
    return [f"by {seconds:.1f} s" for seconds in waits_past_soft(evidence) if seconds > _MOST_PAST_SOFT]


def processes_that_overstayed(evidence):
    for what, seconds, id in overstays(evidence):
        if seconds > _MOST_OVERSTAY[what]:
            yield f"{id} outlived its {what} by {seconds:.1f} s"


def runs_closed_under_their_agents(evidence):
    deserted = {entry["run"] for entry in evidence.events("deserted")}
    for run in {entry["run"] for entry in evidence.events("opened")} - deserted:
        if evidence.runs.get(run, {}).get("closed_why") == "abandoned":
            yield run


def endings_that_no_fault_explains(evidence):
    """Calls that started and were lost have a check of their own."""
    for record, call in planned_calls(evidence):
        run = evidence.runs[record["run"]]
        by_budget = record.get("expiry", {}).get("clock", "").startswith(_BUDGET_CLOCKS)
        explained = {
            "lost": "started" in record or run["pin"],
            "cancelled": record.get("finished", 0)
            >= min(run.get("closed", math.inf), run.get("landed", math.inf)),
            "timed_out": by_budget,
            "refused": by_budget,
        }
        if record["status"] not in call.ends and not explained.get(record["status"]):
            yield f"{record['id']} ({call.kind}) is {record['status']}: {record.get('error')}"


TIMED_CHECKS = (
    slow_rescues,
    callers_held_past_their_soft_limit,
    processes_that_overstayed,
    runs_closed_under_their_agents,
    endings_that_no_fault_explains,
)
