"""What a release stored opens whole under today's code, once its workers have drained."""

import json
import signal

from compat.versions import FIRST, RELEASE, TODAY, Project, losses
from tests.support.cluster import as_variables, until


def everything(project, version, stored):
    """What `version` can read, less what changes with the time and what is advice rather than data."""
    seen = project.program(version, "read", stored)
    for name, id in stored["runs"].items():
        seen["runs"][name]["shown"] = shown = project.cli(version, "run", "show", id)
        del shown["elapsed_s"], shown["remaining"]["seconds"]
    seen["latency"] = {
        f"{row['tool']} {row['key']}": [row["samples"], row["usual_s"]]
        for row in project.cli(version, "limits")
        if row["samples"]
    }
    seen["report"] = report = project.cli(version, "report")
    del report["until"], report["suggestions"], report["warnings"]
    for row in report.get("hangs", []) + report.get("cut_short", []):  # The first release had neither.
        del row["remedy"]
    report["diagnoses"] = {
        row["run"]: [row["agent"], row["clock"], row["landed"]] for row in report["diagnoses"]
    }
    return seen


def test_what_is_in_redis(project, release):
    if release == FIRST:
        project.env["REPRIEVE_POLICY"] = "quantile"  # Its default, which the changelog says how to keep.
    worker = project.worker(release, "shell", "default")
    stored = project.program(release, "store")
    running = project.cli(release, "call", "shell", "command=echo begun; sleep 600", "--background")
    until(lambda: project.cli(release, "output", running["id"])["text"])
    # No worker serves this one until the end.
    queued = project.cli(release, "call", "read_file", "path=ran", "--background")
    assert worker.stop(signal.SIGTERM) == 0

    before = everything(project, release, stored)
    statuses = {call["status"] for call in before["calls"].values()}
    assert statuses == {"succeeded", "failed", "timed_out", "cancelled", "refused"}
    assert before["latency"] and before["report"]["diagnoses"] and before["runs"]["open"]["completions"]
    project.worker(TODAY, "shell", "default")
    assert losses(before, everything(project, TODAY, stored)) == []
    jobs = {job["id"]: (job["status"], job["output"]) for job in project.cli(TODAY, "jobs")}
    assert jobs == {running["id"]: ("lost", "begun\n"), queued["id"]: ("queued", "")}

    project.worker(TODAY, "file")
    assert "once" in project.cli(TODAY, "wait", queued["id"], "--timeout=30")["output"]
    project.program(TODAY, "carry_on", stored)


def test_the_folder_of_a_stack(tmp_path, release):
    with Project(tmp_path) as project:
        stack = project.up(release)
        stored = project.program(release, "store")
        job = project.cli(release, "call", "shell", "command=sleep 600", "--background")
        until(lambda: project.cli(release, "jobs")[0]["status"] == "running")
        before = project.program(release, "read", stored)
        assert stack.stop(signal.SIGINT) == 0

        project.up(TODAY)
        assert losses(before, project.program(TODAY, "read", stored)) == []
        assert project.cli(TODAY, "wait", job["id"], exits=1)["status"] == "lost"
        project.program(TODAY, "carry_on", stored)


def test_gates_diversions_tenants_shell_changes_and_the_audit_trail(project, store):
    """The first release had none of these."""

    def audit(version):
        return list(map(json.loads, project.attempt(version / "reprieve", "audit").stdout.splitlines()))

    (project.folder / "blue").mkdir()
    project.env |= as_variables(
        {
            "audit": True,
            "sandbox": {"enabled": False},
            "tools": {"shell": {"concurrency": 1}},
            "tenants": {"blue": {"workspace_roots": ["blue"], "max_running": 1}},
        }
    )
    worker = project.worker(RELEASE, "shell", "default")
    lacking = project.worker(RELEASE, "default", tool_modules=[])
    runs = project.program(RELEASE, "start_runs")
    assert worker.stop(signal.SIGTERM) == 0
    waiting = project.program(RELEASE, "leave_waiting", runs)
    assert lacking.stop(signal.SIGTERM) == 0
    assert store.redis.llen("reprieve.awaiting.worker") == 1, "no call was diverted"
    assert store.redis.zcard("reprieve:v1:held-back:shell") == 5
    trail = audit(RELEASE)

    # Workers come back in any order, and the first may lack a queued call's tool.
    project.worker(TODAY, "default", tool_modules=[])
    assert trail and losses(trail, audit(TODAY)[: len(trail)]) == []
    project.worker(TODAY, "shell", "default")
    project.program(TODAY, "collect_waiting", runs, waiting)
    assert {each["depth"] for each in project.cli(TODAY, "status")["categories"]} == {0}
    assert set(waiting["gated"]) <= {entry["id"] for entry in audit(TODAY) if entry["args"]}
