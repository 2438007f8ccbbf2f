from dataclasses import replace

import pytest

from chaos.checker import (
    outcomes_that_took_two_routes,
    reads_after_writes,
    violations,
    visits_to_live_servers,
)
from chaos.figures import figures
from chaos.scenario import short
from chaos.timing import TIMED_CHECKS
from chaos.trial import run_trial
from tests.support.hosts import can_make_hosts
from tests.support.patching import with_patched_script

pytestmark = pytest.mark.timeout(300)


def trial_with_patched_script(scenario, folder, script, replacements):
    return run_trial(replace(scenario, http=False), folder, with_patched_script(folder, script, replacements))


@pytest.fixture(scope="module")
def evidence(tmp_path_factory):
    return run_trial(short(1, sandbox=can_make_hosts()), tmp_path_factory.mktemp("chaos"))


def test_the_promises_hold_through_one_fault_of_each_kind(evidence):
    assert violations(evidence) == {}, figures(evidence)
    assert {"succeeded", "failed", "timed_out", "cancelled"} <= {c["status"] for c in evidence.calls.values()}
    assert any(reads_after_writes(evidence)) and any(visits_to_live_servers(evidence))
    assert bool(evidence.sandboxes) == evidence.scenario.sandbox and evidence.last_seen
    for fault in (
        "worker_killed",
        "worker_frozen",
        "worker_partitioned",
        "deployed",
        "redis_killed",
        "out_of_budget",
        "agents_killed",
        "server_killed",
        "receivers_killed",
    ):
        assert evidence.events(fault)


def test_the_checker_fails_without_the_claim_guard(tmp_path):
    scenario = short(1, calls=200, faults=(("repeat_messages", 200),), patience=2)
    unguarded = {
        "if call.status ~= 'queued' or": "if call.finished or",
    }
    assert "tools_started_too_often" in violations(
        trial_with_patched_script(scenario, tmp_path, "claim", unguarded)
    )


def test_the_checker_fails_without_the_sweep(tmp_path):
    faults = (("drop_messages", 3), ("kill_worker",), ("kill_agents",))
    scenario = short(1, calls=100, faults=faults, abandon_after=2, patience=10, sandbox=can_make_hosts())
    idle = {"local BATCH,": "do return 'false' end\nlocal BATCH,"}
    found = violations(trial_with_patched_script(scenario, tmp_path, "sweep", idle))
    assert {"calls_without_exactly_one_ending", "runs_left_open", "leftover_queue_and_lease_keys"} <= set(
        found
    )
    assert ("(bwrap)" in str(found.get("sandboxes_that_outlived_their_runs"))) == scenario.sandbox


def test_the_checker_fails_if_a_partition_loses_healthy_jobs(tmp_path):
    scenario = short(1, calls=200, workers=1, lease=1, faults=(("partition_worker", 4),))
    impatient = {"math.max(worker.lost_after or 0, 1.5 * worker.lease)": "1.5 * worker.lease"}
    found = violations(trial_with_patched_script(scenario, tmp_path, "lib/recovery", impatient))
    assert "healthy_jobs_lost_without_cause" in found


@pytest.mark.skipif(not can_make_hosts(), reason="unshare cannot make namespaces here")
def test_the_checker_fails_if_runs_have_no_home(tmp_path):
    scenario = short(1, calls=200, agent_processes=1, faults=())
    homeless = {
        "function queue_for(run, call)": "function queue_for(run, call) call.anywhere = true",
        "function needs_host(head, call)": "function needs_host(head, call) do return end",
    }
    found = violations(trial_with_patched_script(scenario, tmp_path, "lib/needs", homeless))
    assert set(found) == {"stale_reads", "servers_missed"}


def first(evidence, event):
    return evidence.events(event)[0]


def with_entries(evidence, *entries):
    return {"journal": [*evidence.journal, *entries]}


def quick_success(evidence):
    return next(c for c in evidence.calls.values() if c["status"] == "succeeded" and c["tool"] == "mark")


def with_record(evidence, record, **changes):
    return {"calls": evidence.calls | {record["id"]: record | changes}}


FORGERIES = {
    "calls_missing_from_the_ledger": lambda e: {"scenario": replace(e.scenario, calls=2 * e.scenario.calls)},
    "calls_without_exactly_one_ending": lambda e: {"endings": e.endings + e.endings},
    "outcomes_that_owners_could_not_get": lambda e: {
        "journal": [x for x in e.journal if x["event"] != "completion"]
    },
    "events_that_the_webhook_missed": lambda e: {
        "journal": [x for x in e.journal if x.get("data", {}).get("id") != first(e, "completion")["id"]]
    },
    "outcomes_that_took_two_routes": lambda e: with_entries(e, *e.events("completion")),
    "outcomes_that_changed": lambda e: with_entries(e, first(e, "completion") | {"output": "another"}),
    "outcomes_that_the_disk_contradicts": lambda e: {"ends": e.ends - e.ends},
    "callers_held_past_their_soft_limit": lambda e: with_entries(e, first(e, "answer") | {"past_soft": 1000}),
    "processes_that_overstayed": lambda e: {
        "last_seen": {name: at + 1000 for name, at in e.last_seen.items()}
    },
    "endings_that_no_fault_explains": lambda e: with_record(e, quick_success(e), status="failed"),
    "budgets_overspent": lambda e: {"runs": {id: run | {"steps": 10**6} for id, run in e.runs.items()}},
    "pinned_runs_that_strayed": lambda e: {
        "calls": {id: call | {"worker": id} for id, call in e.calls.items()}
    },
}


@pytest.mark.parametrize("check", FORGERIES)
def test_forged_evidence_is_caught(evidence, check):
    forged = replace(evidence, **FORGERIES[check](evidence))
    assert check in violations(forged) | violations(forged, TIMED_CHECKS)


@pytest.mark.parametrize("background", [False, True])
def test_only_a_background_call_may_be_repeated_and_still_leave_a_completion(evidence, background):
    completion = first(evidence, "completion")
    repeated = completion | {"event": "answer", "background": background}
    forged = replace(evidence, journal=[repeated, completion])
    assert bool(list(outcomes_that_took_two_routes(forged))) != background
