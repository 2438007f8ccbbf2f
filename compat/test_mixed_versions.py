"""Clients and workers of the release and of today work together."""

import signal

import pytest

from compat.versions import RELEASE, TODAY


@pytest.mark.parametrize(
    ("clients", "workers"),
    [
        pytest.param([RELEASE], [TODAY], id="the release's client with today's worker"),
        pytest.param([TODAY], [RELEASE], id="today's client with the release's worker"),
        pytest.param([RELEASE, TODAY], [RELEASE, TODAY], id="side by side"),
    ],
)
def test_an_agent_and_the_command_line(project, clients, workers):
    for version in workers:
        project.worker(version)
    for version in clients:
        project.program(version, "agent", len(workers))
    # With two clients, one collects the job that the other started in this folder's run.
    first, last = clients[0], clients[-1]
    job = project.cli(first, "call", "shell", "command=echo hello", "--background")
    assert project.cli(last, "wait", job["id"])["output"] == "hello\n"
    assert [each["id"] for each in project.cli(last, "jobs")] == [job["id"]]
    assert project.cli(last, "run", "close")["state"] == "closed"
    assert len(project.cli(first, "status")["workers"]) == len(workers)
    assert any(row["samples"] for row in project.cli(first, "limits", "shell"))
    assert project.cli(first, "report", "--agent", "mixed")["runs"] == len(clients)


def test_shell_state_passes_between_the_workers_of_both_versions(project):
    def on_worker_of(version, command):
        worker = project.worker(version, "shell")
        output = project.cli(version, "call", "shell", f"command={command}")["output"]
        worker.stop(signal.SIGTERM)
        return output

    on_worker_of(TODAY, "cd /; export A=1; B=2 C=3; f() { echo $A $B $C; }; alias a=f; shopt -s nullglob")
    assert on_worker_of(RELEASE, "pwd; echo $A $B; export C=4") == "/\n1\n"
    assert on_worker_of(TODAY, "a") == "1 2 4\n"


@pytest.mark.parametrize(
    ("client", "other"),
    [pytest.param(RELEASE, TODAY, id="the release's client"), pytest.param(TODAY, RELEASE, id="its worker")],
)
def test_a_tool_that_only_one_worker_has(project, client, other):
    project.worker(TODAY)
    project.env["REPRIEVE_TOOL_MODULES"] = "[]"
    project.worker(other)
    assert project.program(client, "measure_words", 20) == ["succeeded"] * 20


def test_concurrency_holds_beside_the_release(project):
    project.worker(RELEASE, "shell")
    project.env["REPRIEVE_TOOLS"] = '{"shell": {"concurrency": 1}}'
    project.worker(TODAY, "file")
    del project.env["REPRIEVE_TOOLS"]
    alone = "command=mkdir inside && until [ -e gate ]; do sleep 0.02; done; sleep 0.1; rmdir inside #"
    jobs = [project.cli(TODAY, "call", "shell", f"{alone}{n}", "--background") for n in range(4)]
    assert "(concurrency)" in jobs[1]["queued_because"]
    project.cli(RELEASE, "cancel", jobs.pop(1)["id"])
    (project.folder / "gate").touch()
    assert [project.cli(RELEASE, "wait", job["id"])["status"] for job in jobs] == ["succeeded"] * 3
    assert {each["depth"] for each in project.cli(TODAY, "status")["categories"]} == {0}


def test_todays_worker_holds_back_the_calls_of_the_releases_client(project):
    project.env["REPRIEVE_TOOLS"] = '{"shell": {"concurrency": 1}}'
    project.worker(TODAY, "shell")
    del project.env["REPRIEVE_TOOLS"]
    first, second = (
        project.cli(RELEASE, "call", "shell", f"command={each}", "--background")
        for each in ("sleep 60", "true")
    )
    assert "(concurrency)" in project.cli(TODAY, "jobs")[1]["queued_because"]
    project.cli(RELEASE, "cancel", first["id"])
    assert project.cli(RELEASE, "wait", second["id"])["status"] == "succeeded"


@pytest.mark.parametrize(
    ("worker", "diagnosis"),
    [(RELEASE, "unexplained timeout"), (TODAY, "call cut short")],
    ids=["release", "today"],
)
def test_both_reports_read_a_command_that_printed_until_its_hard_limit(project, worker, diagnosis):
    project.worker(worker, "shell")
    command = "command=while :; do echo compiling; sleep 0.1; done"
    assert project.cli(worker, "call", "shell", command, "--hard=3", exits=1)["status"] == "timed_out"
    old, new = (project.cli(version, "report") for version in (RELEASE, TODAY))
    assert old["statuses"] == new["statuses"] == {"timed_out": 1}
    assert [row["diagnosis"] for row in new["diagnoses"]] == [diagnosis] and not new["hangs"]
