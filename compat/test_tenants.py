"""The release knows nothing of tenants, so it must never run their calls."""

from compat.versions import RELEASE, TODAY


def test_a_tenants_calls_avoid_the_releases_worker(project):
    project.env["REPRIEVE_TENANTS"] = '{"blue": {"workspace_roots": ["."]}}'
    project.env["REPRIEVE_SANDBOX__ENABLED"] = "false"
    project.worker(TODAY, "file")
    ours = project.env.pop("REPRIEVE_TENANTS")
    project.worker(RELEASE, "shell")
    run = project.cli(TODAY, "run", "start", "--tenant", "blue")["id"]
    call = ("call", "shell", "command=echo $WHOSE", "--run", run)
    assert project.cli(TODAY, *call, exits=1)["error"] == "no worker that has shell offers it to tenant blue"

    project.env |= {"REPRIEVE_TENANTS": ours, "WHOSE": "today"}
    project.worker(TODAY, "shell")
    del project.env["REPRIEVE_TENANTS"]
    assert [project.cli(TODAY, *call)["output"] for _ in range(4)] == ["today\n"] * 4
    assert project.cli(RELEASE, "call", "shell", "command=true")["status"] == "succeeded"
