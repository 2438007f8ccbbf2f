"""Owned workspaces in the sandbox, under each isolation."""

from pathlib import Path
from types import SimpleNamespace

import pytest

from reprieve import NotFound, UsageError
from reprieve_workers.processes.confinement import OLDEST_ABI, landlock_abi
from tests.support.cluster import Cluster, until
from tests.support.hosts import can_make_hosts
from tests.support.repositories import make_repository


@pytest.fixture(scope="module", params=["namespaces", "landlock"])
def site(request, tmp_path_factory):
    if landlock_abi() < OLDEST_ABI or not can_make_hosts():
        pytest.skip("needs Landlock and namespaces")
    top = tmp_path_factory.mktemp(request.param)
    settings = {
        "workspace_roots": [top / "roots"],
        "tool_modules": [],
        "tenants": {"red": {}, "blue": {}},
        "sandbox": {"isolation": request.param},
        "workspaces": {"folder": top / "owned", "store": top / "store"},
    }
    with Cluster(top, **settings) as stack:
        stack.worker()
        red, blue = (stack.client(tenant=name) for name in settings["tenants"])
        yield SimpleNamespace(red=red, blue=blue, project=make_repository(top / "roots/red/project"))


def test_it_works_in_the_sandbox_and_is_its_runs_alone(site):
    with (
        site.red.start_run(source={"git": site.project}) as run,
        site.blue.start_run(source={"empty": True}) as other,
    ):
        saved = run.snapshot()
        assert (
            run.child().call("shell", {"command": "echo new > new; git status --short"}).output == "?? new\n"
        )
        assert b"+new\n" in run.diff()
        run.restore(saved)
        assert run.exec("ls; touch again").stdout.split() == [b"dos.txt", b"hello.txt"]
        assert run.call("read_file", {"path": "again"}).status == "succeeded"
        assert run.exec(["cat", "../side/source"]).exit_code == 1
        assert other.exec(["cat", f"{run.workspace}/hello.txt"]).exit_code == 1
        with pytest.raises(NotFound):
            other.restore(saved)
        with pytest.raises(NotFound):
            site.blue.start_run(source={"snapshot": saved})
    until(lambda: not Path(run.workspace).parent.exists())


def test_a_source_is_read_with_the_tenants_own_rights(site):
    with pytest.raises(UsageError, match="outside the workspace_roots of tenant blue"):
        site.blue.start_run(source={"git": f"file://{site.project}"})
    (pointer := site.project.parents[1] / "blue/pointer").mkdir()
    (pointer / ".git").write_text(f"gitdir: {site.project}/.git\n")
    with pytest.raises(UsageError, match="cannot clone"):
        site.blue.start_run(source={"git": pointer})
    with pytest.raises(UsageError, match="SSH keys are not for this run"):
        site.blue.start_run(source={"git": "git@localhost:project"})
