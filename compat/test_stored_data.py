"""What the release stored opens whole under today's code."""

import signal

from compat.versions import RELEASE, TODAY, Project, losses
from tests.support.cluster import until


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
    for diagnosis in report["diagnoses"]:
        del diagnosis["remedy"]
    return seen


def test_what_is_in_redis(project):
    worker = project.worker(RELEASE, "shell", "default")
    stored = project.program(RELEASE, "store")
    running = project.cli(RELEASE, "call", "shell", "command=echo begun; sleep 600", "--background")
    until(lambda: project.cli(RELEASE, "output", running["id"])["text"])
    # No worker serves this one yet.
    queued = project.cli(RELEASE, "call", "read_file", "path=ran", "--background")

    before = everything(project, RELEASE, stored)
    statuses = {call["status"] for call in before["calls"].values()}
    assert statuses == {"succeeded", "failed", "timed_out", "cancelled", "refused"}
    assert before["latency"] and before["report"]["diagnoses"] and before["runs"]["open"]["completions"]
    assert losses(before, everything(project, TODAY, stored)) == []
    unfinished = {job["id"]: (job["status"], job["output"]) for job in project.cli(TODAY, "jobs")}
    assert unfinished == {running["id"]: ("running", "begun\n"), queued["id"]: ("queued", "")}

    worker.stop(signal.SIGKILL)
    project.worker(TODAY)
    assert "once" in project.cli(TODAY, "wait", queued["id"], "--timeout=30")["output"]
    lost = project.cli(TODAY, "wait", running["id"], "--timeout=30", exits=1)
    assert (lost["status"], lost["output"]) == ("lost", "begun\n")
    project.program(TODAY, "carry_on", stored)


def test_the_folder_of_a_stack(tmp_path):
    with Project(tmp_path) as project:
        stack = project.up(RELEASE)
        stored = project.program(RELEASE, "store")
        job = project.cli(RELEASE, "call", "shell", "command=sleep 600", "--background")
        # Today's command line has to find the release's stack for this.
        until(lambda: project.cli(TODAY, "jobs")[0]["status"] == "running")
        before = project.program(RELEASE, "read", stored)
        del before["tools"]  # Today's workers publish their own.
        assert stack.stop(signal.SIGINT) == 0

        project.up(TODAY)
        assert losses(before, project.program(TODAY, "read", stored)) == []
        assert project.cli(RELEASE, "wait", job["id"], exits=1)["status"] == "lost"
        project.program(TODAY, "carry_on", stored)
