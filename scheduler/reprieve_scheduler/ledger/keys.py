"""Every Redis key and channel. Scripts write them as `key.store(run.id)` and `field.env`."""

FORMAT = 2
_OURS = "reprieve:v1:"  # It stays as it is, whatever the format.

TEMPLATES = {
    # The format of the data on this Redis. Only migrate.lua raises it.
    "format": "reprieve:format",
    # Hash: workers' offers, their `manifests` and `webhooks`, and a `version` that each change makes anew.
    "catalog": _OURS + "catalog",
    # Set of the names in the masks that any worker shows. Never their values.
    "masks": _OURS + "masks",
    # Sorted set of open runs, by when the sweep should next look at each.
    "runs": _OURS + "runs",
    # Bounded sorted set of the runs that closed last, by when. Their records may have expired.
    "closed_runs": _OURS + "closed-runs",
    # Hashes of work that takes several scripts: each Walk; a run's cursor in `owned`; why a worker left.
    "walks": _OURS + "walks",
    "renewing": _OURS + "renewing",
    "retiring": _OURS + "retiring",
    "run_named": _OURS + "run-named:%s",
    "tenant_run_named": _OURS + "tenant:%s:run-named:%s",
    # A run's keys share one lifetime. `run` is its JSON record.
    "run": _OURS + "run:%s",
    # Hash: call records under their ids, and beside them the bulky parts listed in FIELDS.
    "store": _OURS + "run:%s:store",
    "unfinished": _OURS + "run:%s:unfinished",
    "recent": _OURS + "run:%s:recent",
    "jobs": _OURS + "run:%s:jobs",
    "completions": _OURS + "run:%s:completions",
    # Set of the unfinished jobs, its own and its descendants', that keep it from being abandoned.
    "limited_jobs": _OURS + "run:%s:limited-jobs",
    "children": _OURS + "run:%s:children",
    "shell": _OURS + "run:%s:shell",
    # Bounded list: the versions of files that its model has read or made. See authoring/sightings.py.
    "sightings": _OURS + "run:%s:sightings",
    # Set of the run's output keys, whose lifetime is renewed with it.
    "owned": _OURS + "run:%s:owned",
    # List of the run's calls that wait in one queue, oldest first.
    "backlog": _OURS + "run:%s:backlog:%s",
    # Stream of a call's output. An entry's id is the offset at which its text ends.
    "output": _OURS + "output:%s",
    # The OwnedRecord of a run's own workspace. It outlasts the run, for a worker that has been away.
    "workspace": _OURS + "workspace:%s",
    # For a disk: the open runs that own a workspace there, and a key while its worker may be restarting.
    "workspaces_on": _OURS + "workspaces-on:%s",
    "awaited": _OURS + "awaited:%s",
    # A category's queue as Celery knows it. Calls wait in one for each need: see needs.lua.
    "queue": "reprieve.%s",
    # Where a worker is told which of those to read.
    "own_queue": "reprieve.worker.%s",
    # Sorted sets: the queues, by their last use; one queue's calls, by their places (see lanes.lua); and by
    # ticks, a category's since they were queued, and all for their next look.
    "queues": _OURS + "queues-in-use",
    "waiting": _OURS + "waiting:%s",
    "queued": _OURS + "queued:%s",
    "due": _OURS + "due",
    # Sorted set of ended calls whose `caller` has yet to say that it got the result.
    "unreceived": _OURS + "unreceived",
    # For each gate: a set of the calls that hold its permits, a list of its latest starts, and its lines.
    "gate_permits": _OURS + "gate-places:%s",
    "gate_starts": _OURS + "gate-starts:%s",
    "gate_lines": _OURS + "gate-lines:%s",
    # The set of gates that have lines, and the count of turns given out.
    "gates": _OURS + "gates",
    "turns": _OURS + "turns",
    # Sorted sets of the calls that gates hold back: in one line, by turn, and in one category.
    "line": _OURS + "line:%s",
    "held_back": _OURS + "held-back:%s",
    # Hash of worker records, and for each worker a hash of attempt token to its count of instructions.
    "workers": _OURS + "workers",
    "held": _OURS + "held:%s",
    # The moment of the latest sweep, negative if its sweeper was not recently healthy.
    "swept": _OURS + "sweep-turn",
    # It exists while a monitor such as Flower is known to hear Celery's events.
    "monitored": _OURS + "monitored",
    "latency": _OURS + "latency:%s",
    "latency_index": _OURS + "latency-index",
    "breaker": _OURS + "breaker:%s",
    "tenant_breaker": _OURS + "tenant:%s:breaker:%s",
    # A channel, to learn how far the replicas have got. `nothing` is never written: see scripts.py.
    "replicated": _OURS + "replicated",
    "nothing": _OURS + "nothing",
    "once": _OURS + "once:%s",
    # Bounded streams behind the report, and the hash behind the metrics.
    "history": _OURS + "history",
    "events": _OURS + "events",
    "counters": _OURS + "counters",
    # The stream of the audit trail, and how many bytes its entries hold.
    "audit": _OURS + "audit",
    "audit_bytes": _OURS + "audit-bytes",
    # Bounded list of traced calls that have ended, for a worker to export.
    "spans": _OURS + "spans",
    # Sorted sets of a tenant's events for its webhook: by when each was raised, and by when it is next due.
    "outbox": _OURS + "outbox:%s",
    "outbox_due": _OURS + "outbox-due:%s",
    # The set of tenants that have such events, and a hash of each one's ReceiverRecord.
    "outboxes": _OURS + "outboxes",
    "receivers": _OURS + "receivers",
    "outbox_channel": _OURS + "notices:outbox",
    "workspaces_channel": _OURS + "notices:workspaces",
    "run_channel": _OURS + "notices:run:%s",
    # Nothing is published here. A client listens for as long as it lives.
    "caller_channel": _OURS + "notices:caller:%s",
    # What each run holds on each worker of a host: see neighbours.py.
    "host_channel": _OURS + "notices:%s",
    "worker_channel": _OURS + "notices:worker:%s",
}

FIELDS = {
    "args": "%s:args",
    "audited": "%s:audited",  # Until it ends: its arguments as the audit trail is to keep them.
    "result": "%s:result",
    "active": "%s:active",
    "input": "%s:input:%s",
    "shown": "%s:shown",  # How much of a job's output a model has read.
    "read_to": "%s:read-to",  # The furthest that it has read, whatever it skipped.
    # A promoted command's changes to the shell state, until its result is acknowledged.
    "shell_changes": "%s:shell-changes",
    # The `order` of the latest command that changed the directory, or one variable, function or alias.
    "changed_by": "changed-by:%s",
    "taken": "taken:%s",  # The completions that one request took.
    "job_like": "job-like:%s",
    "env": "env",
    "landing": "landing",
    # In the catalog.
    "offer": "offer:%s",
}

# kombu serves a queue's priority lists in this order, and Flower adds them up.
FRONT_LANE, BACK_LANE = 0, 9

# Upper bounds, in seconds, that name the latency fields of `counters`.
LATENCY_BUCKETS = (0.01, 0.05, 0.25, 1, 5, 15, 60, 300, 1200)


def key(name: str, *parts: str) -> str:
    return TEMPLATES[name] % parts
