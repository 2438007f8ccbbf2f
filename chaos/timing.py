"""The measurements and checks that mean something only on a machine with time to spare."""

import math

from chaos.checker import planned_calls

_RESCUE_WITHIN = 10
_LEASE = 4
_MOST_PAST_SOFT = 2
# A frozen worker's guardian steps in 1 s after a hard limit, or 6 s into the freeze, and gives 1 s of grace.
_MOST_OVERSTAY = {"hard limit": 3, "worker": 2, "run": 8}


def rescues(evidence):
    """Seconds until a killed worker's last call ended: from the kill, and from Redis's last trouble."""
    killed_at = {entry["worker"]: entry["at"] for entry in evidence.events("worker_killed")}
    troubles = [entry["at"] for entry in evidence.events("connections_cut", "redis_back")]
    for entry in evidence.events("orphans"):
        if entry["ids"]:
            killed = killed_at[entry["worker"]]
            resolved = max(evidence.calls[id].get("finished", math.inf) for id in entry["ids"])
            yield resolved - killed, resolved - max([killed, *(at for at in troubles if at < resolved)])


def waits_past_soft(evidence):
    return [entry["past_soft"] for entry in evidence.events("answer", "unreachable")]


def overstays(evidence):
    """(what a process outlived, by how many seconds, its call)."""
    killed_at = {entry["worker"]: entry["at"] for entry in evidence.events("worker_killed")}
    for record, call in planned_calls(evidence):
        if call.name in evidence.last_seen:
            moments = {
                # Not from its claim: a worker that freezes just then starts the process much later.
                "hard limit": evidence.first_seen[call.name] + call.options.get("hard", math.inf),
                "worker": killed_at.get(record["worker"], math.inf),
                "run": evidence.runs[record["run"]].get("closed", math.inf),
            }
            for what, moment in moments.items():
                yield what, max(0, evidence.last_seen[call.name] - moment), record["id"]


def slow_rescues(evidence):
    return [f"{seconds:.1f} s" for _, seconds in rescues(evidence) if seconds > _RESCUE_WITHIN]


def callers_held_past_their_soft_limit(evidence):
    return [f"by {seconds:.1f} s" for seconds in waits_past_soft(evidence) if seconds > _MOST_PAST_SOFT]


def processes_that_overstayed(evidence):
    for what, seconds, id in overstays(evidence):
        if seconds > _MOST_OVERSTAY[what]:
            yield f"{id} outlived its {what} by {seconds:.1f} s"


def runs_closed_under_their_agents(evidence):
    deserted = {entry["run"] for entry in evidence.events("deserted")}
    for run in {entry["run"] for entry in evidence.events("opened")} - deserted:
        if evidence.runs[run].get("closed_why") == "abandoned":
            yield run


def endings_that_no_fault_explains(evidence):
    """Trouble with Redis explains none, and a drain only the loss of a job."""
    gone = {entry["worker"] for entry in evidence.events("worker_killed")}
    gone |= {entry["worker"] for entry in evidence.events("worker_thawed") if entry["seconds"] > _LEASE}
    drained = {entry["worker"] for entry in evidence.events("worker_drained")}
    for record, call in planned_calls(evidence):
        worker, closed = record.get("worker"), evidence.runs[record["run"]].get("closed", math.inf)
        explained = {
            "lost": worker in gone or (worker in drained and "promoted_by" in record),
            "cancelled": record.get("finished", 0) >= closed,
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
