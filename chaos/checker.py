"""Holds a trial's evidence against the promises. Each check yields what breaks its promise."""

from collections import defaultdict
from itertools import pairwise
from math import inf

from chaos.workload import call_of

_FINAL = ("succeeded", "failed", "timed_out", "cancelled", "lost", "refused")


def planned_calls(evidence):
    """(record, plan) for each call of the workload. The other records are of processes left running."""
    return [
        (record, call_of(evidence.scenario.seed, *map(int, record["call_id"].split("."))))
        for record in evidence.calls.values()
        if record["call_id"] != record["id"]
    ]


def _deserted_runs(evidence):
    return {entry["run"] for entry in evidence.events("deserted")}


def _last_calls_of_deserters(evidence):
    """Their agents died at some point in making them."""
    latest = {}
    for entry in evidence.events("asked", "deserted"):
        if entry["event"] == "asked":
            latest[entry["agent"]] = entry["index"]
        else:
            yield f"{entry['agent']}.{latest.setdefault(entry['agent'], 0)}"
            latest[entry["agent"]] += 1


def _final_deliveries(evidence):
    deliveries = defaultdict(list)
    for entry in evidence.events("answer", "completion", "landed"):
        if entry["done"]:
            deliveries[entry["id"]].append(entry)
    return deliveries


def accepted_and_then_forgotten(evidence):
    yield from {entry["run"] for entry in evidence.events("opened")} - evidence.runs.keys()
    yield from {entry["id"] for entry in evidence.events("answer")} - evidence.calls.keys()


def calls_missing_from_the_ledger(evidence):
    scenario = evidence.scenario
    wanted = {f"{a}.{i}" for a in range(scenario.agents) for i in range(scenario.calls // scenario.agents)}
    recorded = {record["call_id"] for record in evidence.calls.values()}
    yield from wanted - recorded - set(_last_calls_of_deserters(evidence))


def calls_without_exactly_one_ending(evidence):
    for id, record in evidence.calls.items():
        if record["status"] not in _FINAL or evidence.endings[id] != 1:
            yield f"{id} is {record['status']}, and ended {evidence.endings[id]} times"


def outcomes_that_owners_could_not_get(evidence):
    delivered, deserted = _final_deliveries(evidence), _deserted_runs(evidence)
    interrupted = set(_last_calls_of_deserters(evidence))
    for id, record in evidence.calls.items():
        waits_for_owner = id in evidence.uncollected or record["call_id"] in interrupted
        waits_for_owner |= "landed" in evidence.runs[record["run"]]
        if id not in delivered and not (record["run"] in deserted and waits_for_owner):
            yield id


def outcomes_that_took_two_routes(evidence):
    """A completion may repeat until it is acknowledged, but never follows that, or an inline result.

    Starting a background job again shows its result if it has ended, and leaves its completion.
    """
    taken = set()
    for entry in evidence.events("answer", "completion", "landed", "acked"):
        if entry["event"] == "completion":
            if entry["id"] in taken or not entry["promoted"]:
                yield entry["id"]
        elif entry["event"] == "acked" or (entry["done"] and not entry.get("background")):
            taken.add(entry["id"])
    yield from taken & evidence.uncollected


def outcomes_that_changed(evidence):
    for id, deliveries in _final_deliveries(evidence).items():
        told = {(entry["status"], entry["output"]) for entry in deliveries}
        kept = evidence.calls.get(id, {}).get("status")
        if len(told) > 1 or deliveries[0]["status"] != kept:
            yield f"{id} is {kept}, and was reported as {told}"


def outcomes_that_the_disk_contradicts(evidence):
    deliveries = _final_deliveries(evidence)
    for record, call in planned_calls(evidence):
        outputs = {entry["output"] for entry in deliveries[record["id"]]}
        if record["status"] == "succeeded" and (not evidence.ends[call.name] or outputs - {f"{call.name}\n"}):
            yield f"{record['id']} succeeded with {evidence.ends[call.name]} ends and the output {outputs}"
        if evidence.starts[call.name] and "started" not in record and "retries" not in record:
            yield f"{record['id']} started, and is said not to have"


def tools_started_too_often(evidence):
    for name, starts in evidence.starts.items():
        call = call_of(evidence.scenario.seed, *map(int, name.split(".")))
        if starts > (2 if call.tool == "mark_idempotent" else 1):
            yield f"{name} ({call.kind}) started {starts} times"


def _workers_gone_by(evidence):
    """The moment from which each worker's calls may be lost. No other fault is a cause."""
    drained = {
        entry["worker"]: entry["at"] + evidence.scenario.drain for entry in evidence.events("worker_drained")
    }
    return drained | {entry["worker"]: entry["at"] for entry in evidence.events("worker_killed")}


def healthy_jobs_lost_without_cause(evidence):
    """Calls count too. One that was cancelled while its worker was silent was not wanted any more."""
    gone_by, planned = (
        _workers_gone_by(evidence),
        {record["id"]: call for record, call in planned_calls(evidence)},
    )
    for id, record in evidence.calls.items():
        if record["status"] == "lost" and "started" in record:
            run_ended = evidence.runs[record["run"]].get("closed", inf) <= record["finished"]
            cancelled = run_ended or (id in planned and "cancelled" in planned[id].ends)
            if record["finished"] < gone_by.get(record["worker"], inf) and not cancelled:
                yield f"{id}: {record['error']}"


def pinned_runs_that_strayed(evidence):
    """A pinned run's commands change worker only after that worker was killed or told to leave."""
    leaving = {entry["worker"]: entry["at"] for entry in evidence.events("worker_killed", "worker_drained")}
    commands = [each for each in evidence.calls.values() if each["tool"] == "shell" and "started" in each]
    for before, after in pairwise(sorted(commands, key=lambda each: (each["run"], each["started"]))):
        moved = before["run"] == after["run"] and before["worker"] != after["worker"]
        if (
            moved
            and evidence.runs[after["run"]]["pin"]
            and after["started"] < leaving.get(before["worker"], inf)
        ):
            yield f"{after['id']} left {before['worker']} for {after['worker']}"


def _sightings(evidence, kind):
    """(a call that looked, a call of its run that it looked for, whether it saw that one's name)."""
    planned = planned_calls(evidence)
    records = {(record["run"], call.name): record for record, call in planned}
    for record, call in planned:
        if call.kind == kind and record["status"] == "succeeded" and call.name in evidence.seen:
            for name in call.looks_for:
                if sought := records.get((record["run"], name)):
                    yield record, sought, name in evidence.seen[call.name]


def reads_after_writes(evidence):
    for read, write, saw in _sightings(evidence, "command"):
        if write["status"] == "succeeded" and write["finished"] < read["started"]:
            yield read, write, saw


def visits_to_live_servers(evidence):
    """A server that was reached was alive. For any other, the ledger and the process table must agree."""
    for visit, server, saw in _sightings(evidence, "visit"):
        alive_until = min(server.get("finished", inf), evidence.last_seen.get(server["call_id"], 0))
        if saw or alive_until > visit["finished"]:
            yield visit, server, saw


def _unseen(sightings):
    for looker, sought, saw in sightings:
        if not saw:
            yield f"{looker['id']} on {looker['worker']} missed {sought['id']} on {sought['worker']}"


def stale_reads(evidence):
    return _unseen(reads_after_writes(evidence))


def servers_missed(evidence):
    return _unseen(visits_to_live_servers(evidence))


def failovers_that_missed_the_traffic(evidence):
    last_call = max(entry["at"] for entry in evidence.events("asked"))
    return [entry for entry in evidence.events("redis_failed_over") if entry["at"] > last_call]


def budgets_overspent(evidence):
    for id, run in evidence.runs.items():
        budget = run["budget"]
        if run["steps"] > budget.get("steps", inf) or run["tokens"] > budget.get("tokens", inf):
            yield f"{id} took {run['steps']} steps and {run['tokens']} tokens of {budget}"
    for record, _ in planned_calls(evidence):
        run = evidence.runs[record["run"]]
        if record.get("started", 0) > run["started"] + run["budget"].get("wall", inf):
            yield f"{record['id']} started after its run's wall clock"


def runs_left_open(evidence):
    return [id for id, run in evidence.runs.items() if "closed" not in run]


def leftover_processes(evidence):
    return evidence.leftovers


def sandboxes_that_outlived_their_runs(evidence):
    return evidence.sandbox_remains


def events_that_the_webhook_missed(evidence):
    if not evidence.scenario.http:
        return
    heard = {
        (entry["type"], entry["data"].get("id", entry["data"]["run"]), entry["data"].get("status"))
        for entry in evidence.events("webhook")
    }
    jobs = [call for call in evidence.calls.values() if "promoted_by" in call]
    abandoned = [id for id, run in evidence.runs.items() if run.get("closed_why") == "abandoned"]
    yield from {("job.completed", job["id"], job["status"]) for job in jobs} - heard
    yield from {("run.closed", id, None) for id in abandoned} - heard


def events_with_bad_signatures(evidence):
    return evidence.events("webhook_forged")


def keys_without_a_ttl(evidence):
    return evidence.keys_without_ttl


def leftover_queue_and_lease_keys(evidence):
    return evidence.stale_keys


def crashes_and_logged_errors(evidence):
    return evidence.crashes


_CHECKS = (
    accepted_and_then_forgotten,
    calls_missing_from_the_ledger,
    calls_without_exactly_one_ending,
    outcomes_that_owners_could_not_get,
    outcomes_that_took_two_routes,
    outcomes_that_changed,
    outcomes_that_the_disk_contradicts,
    tools_started_too_often,
    healthy_jobs_lost_without_cause,
    pinned_runs_that_strayed,
    stale_reads,
    servers_missed,
    failovers_that_missed_the_traffic,
    budgets_overspent,
    runs_left_open,
    leftover_processes,
    sandboxes_that_outlived_their_runs,
    events_that_the_webhook_missed,
    events_with_bad_signatures,
    keys_without_a_ttl,
    leftover_queue_and_lease_keys,
    crashes_and_logged_errors,
)


def violations(evidence, checks=_CHECKS):
    """The cases found by each check that found any. The default checks hold however slow the machine is."""
    return {check.__name__: found for check in checks if (found := list(check(evidence)))}
