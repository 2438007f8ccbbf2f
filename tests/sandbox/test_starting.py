import errno
import os
import shutil
import socket
import sys
from pathlib import Path

import pytest
import redis

import reprieve
from reprieve_scheduler.errors import SettingsError
from reprieve_scheduler.settings.model import Settings
from reprieve_workers.executors.sandbox.sandbox import Sandbox
from reprieve_workers.executors.sandbox.variables import passed_on
from reprieve_workers.processes import confinement


@pytest.fixture
def sandbox(tmp_path, monkeypatch):
    for name in ("office", "tools/bin", "tools/lib/work/blue"):
        (tmp_path / name).mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "office")

    def make(roots=(".",), tenants=(), **section):
        section = {"enabled": True, "homes": tmp_path, "isolation": "landlock", "network": False} | section
        settings = Settings(
            redis_url="redis://127.0.0.1:1", workspace_roots=roots, tenants=dict(tenants), sandbox=section
        )
        return Sandbox(settings, {"PATH": f"{tmp_path}/tools/bin:/usr/bin"}, guardian=None)

    return make


@pytest.mark.parametrize(("abi", "problem"), [(0, "no Landlock"), (5, "ABI 5, which cannot stop signals")])
def test_a_kernel_that_lacks_something(sandbox, monkeypatch, abi, problem):
    monkeypatch.setattr(confinement, "landlock_abi", lambda: abi)
    with pytest.raises(SettingsError, match=problem):
        sandbox()


@pytest.mark.parametrize(
    ("section", "problem"),
    [
        ({"read": ["missing"]}, "does not exist"),
        ({"read": [".."]}, "which holds"),
        ({"write": ["../tools"]}, "the worker runs code from"),
        ({"homes": "missing"}, "cannot keep the runs' homes"),
    ],
)
def test_settings_that_would_open_it(sandbox, section, problem):
    with pytest.raises(SettingsError, match=problem):
        sandbox(**section)


def test_a_kernel_that_cannot_keep_tenants_apart_says_what_to_add(sandbox, monkeypatch):
    monkeypatch.setattr(confinement, "landlock_abi", lambda: 0)
    with pytest.raises(SettingsError, match=r"Tenants turn the sandbox on.*`enabled = false` under"):
        sandbox(tenants={"blue": {}})


def test_a_default_root_that_holds_programs(sandbox):
    with pytest.raises(SettingsError, match=r"set tenants\.tools\.workspace_roots"):
        sandbox(roots=[".."], tenants={"tools": {}})


def test_a_tenants_files_and_a_stacks_data_cannot_be_shared(sandbox, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    for name in ("office/green/data", "state/reprieve/stacks/one"):
        (tmp_path / name).mkdir(parents=True)
    with pytest.raises(SettingsError, match="lies in the workspaces of tenant green"):
        sandbox(tenants={"green": {"workspace_roots": ["green"]}}, read=["green/data"])
    for path in ("state", "state/reprieve/stacks/one"):
        with pytest.raises(SettingsError, match="Reprieve's stored data"):
            sandbox(read=[tmp_path / path])


def test_folders_that_cannot_be_workspaces(sandbox, tmp_path):
    made = sandbox()
    for folder, problem in {
        tmp_path / "tools": "runs code from",
        Path(sys.prefix).resolve(): "runs code from",
        tmp_path / "tools/lib/work": "every run can read",
        made.homes.root / "other" / "home": "a run's home",
    }.items():
        assert problem in made.off_limits.objection(folder)


def test_workspace_roots_are_left_out_of_a_folder_that_all_can_read(sandbox, tmp_path):
    library = tmp_path / "tools/lib"
    (library / "libtool.so").touch()
    made = sandbox(roots=[library / "work"])
    granted = [path for path, _ in made.folders.for_programs]
    assert [path for path in granted if path.startswith(str(library))] == [f"{library}/libtool.so"]
    made = sandbox(roots=[library / "work"], isolation="namespaces")
    assert [path for path in made.folders.mounted if library in path.parents] == [library / "libtool.so"]


@pytest.mark.parametrize(
    ("script", "cure"),
    [(None, "install the package bubblewrap"), ("echo No permissions >&2", "No permissions")],
)
def test_without_namespaces_it_falls_back_or_says_what_to_do(
    sandbox, tmp_path, monkeypatch, caplog, script, cure
):
    programs = tmp_path / "tools/bin"
    for name in ("bash", "chmod", "rm"):
        (programs / name).symlink_to(shutil.which(name))
    if script:
        (programs / "bwrap").write_text(f"#!/bin/sh\n{script}\nexit 1\n")
        (programs / "bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", str(programs))
    assert sandbox(isolation="auto").isolation == "landlock" and cure in caplog.text
    with pytest.raises(SettingsError, match=f"sandbox.isolation is namespaces.*{cure}"):
        sandbox(isolation="namespaces")
    with pytest.raises(SettingsError, match=f"needs namespaces.*{cure}"):
        sandbox(isolation="auto", network="public")
    monkeypatch.setattr(confinement, "landlock_abi", lambda: 0)
    with pytest.raises(SettingsError, match=f"no Landlock.*{cure}"):
        sandbox(isolation="auto")


def test_a_home_that_was_made_on_a_full_disk_is_completed_later(sandbox, tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    homes = sandbox().homes
    with monkeypatch.context() as patched:
        patched.setattr(os, "write", full)
        home = homes.make("0123456789ab", tmp_path, {})
    assert not (home.folder / ".gitconfig").read_text()
    home.catch_up()
    assert (home.folder / ".gitconfig").read_text().startswith("[user]")


def test_the_login_in_a_variable_passes_only_by_name():
    variables = {"https_proxy": "http://proxy.test", "PIP_INDEX_URL": "https://me:key@index.test/simple"}
    assert passed_on(variables, ())["PIP_INDEX_URL"] == "https://index.test/simple"
    assert variables.items() <= passed_on(variables, ["PIP_*"]).items()


def test_without_the_sandbox_read_names_folders_that_file_tools_may_only_read(cluster, tmp_path):
    library, workspace = tmp_path / "library", tmp_path / "work"
    library.mkdir(), workspace.mkdir()
    (library / "module.py").write_text("needle\n")
    stack = cluster(sandbox={"read": [library]})
    stack.worker()
    with stack.client().start_run(workspace) as run:
        path = str(library / "module.py")
        assert "needle" in run.call("read_file", {"path": path}, soft=60).output
        assert run.call("edit_file", {"path": path, "old": "needle", "new": ""}).status == "refused"
        assert run.call("list_directory", {"path": str(tmp_path)}).error.count("leads outside") == 1


def test_a_redis_that_lets_anyone_in(cluster, tmp_path):
    stack = cluster(sandbox={"enabled": True, "homes": tmp_path})
    stack.redis.execute_command("ACL", "SETUSER", "worker", "on", ">its-password", "~*", "&*", "+@all")
    stack.redis.execute_command("ACL", "SETUSER", "default", "nopass")
    done = stack.command("worker", redis_url=f"redis://worker:its-password@127.0.0.1:{stack.port}")
    assert done.returncode and "asks for no password" in done.stderr


def test_a_private_stack_without_network(tmp_path):
    with (
        reprieve.local(sandbox={"enabled": True, "network": False, "isolation": "landlock"}) as client,
        client.start_run(tmp_path) as run,
        socket.create_server(("127.0.0.1", 0)) as server,
    ):
        for protocol in ("tcp", "udp"):
            command = f"echo hello > /dev/{protocol}/127.0.0.1/{server.getsockname()[1]}"
            outcome = run.call("shell", {"command": command}, soft=60)
            assert outcome.status == "failed" and "no network, not even localhost" in outcome.output
        home = Path(run.call("shell", {"command": "echo $HOME"}, soft=60).output.strip())
        private = home.parents[3]
        assert run.call("shell", {"command": f"cat {private}/password"}, soft=60).status == "failed"
        stranger = redis.Redis(unix_socket_path=f"{private}/redis.sock", retry=None)
        with pytest.raises(redis.AuthenticationError):
            stranger.ping()
    assert not private.exists()
