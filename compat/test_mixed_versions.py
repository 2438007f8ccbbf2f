"""Clients and workers of the release and of today work together."""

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
