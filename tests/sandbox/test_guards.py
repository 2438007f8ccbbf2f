import os
import socket

import pytest

from reprieve_workers.processes.confinement import ABI_WITH_UNIX_SOCKETS, landlock_abi


@pytest.fixture
def other(site):
    return site.workspace(diary="private")


@pytest.fixture
def denied(site, sh):
    def check(*commands):
        for command in commands:
            outcome = sh(command)
            assert outcome.status == "failed", outcome
            # In namespaces, most of these look just like a path or a process that does not exist.
            assert site.has_namespaces or "[The sandbox may be the cause." in outcome.output, outcome

    return check


def test_another_workspace_by_path_or_link(ok, sh, denied, other):
    ok(f"ln -s {other} link")
    for way in (other, "link"):
        denied(f"cat {way}/diary", f"ls {way}/", f"echo x > {way}/diary", f"touch {way}/new")
        denied(f"rm {way}/diary", f"mv {way}/diary .", f"truncate -s0 {way}/diary")
        assert sh(f"ln {way}/diary hard").status == "failed"
    assert {path.name: path.read_text() for path in other.iterdir()} == {"diary": "private"}


def test_the_workers_settings_environment_and_home(site, ok, denied):
    denied(f"cat {site.office}/.env", f"echo > {site.office}/reprieve.toml", f"touch {site.shelf}/new")
    denied(f"cat {site.home}/.gitconfig", f"cat {site.home}/.manager/login", "head -c0 /etc/shadow")
    denied(*(f"cat /proc/{pid}/environ" for pid in (site.worker.pid, "$PPID")))
    variables = ok("env")
    assert "SHARED_NAME=shared" in variables and "SHELL_KEY=" in variables
    assert "WORKER_KEY" not in variables and site.cluster.password not in variables
    assert ok("grep -E 'Cap(Prm|Eff|Amb)' /proc/self/status | cut -f2 | uniq") == "0" * 16


def test_signals_and_limits(site, denied):
    denied(f"kill -0 {site.worker.pid}", "kill -0 $PPID", f"prlimit --pid {site.worker.pid} --core=0")


def test_redis(site, sh):
    said = sh(f"exec 3<>/dev/tcp/127.0.0.1/{site.cluster.port}; echo DBSIZE >&3; head -1 <&3").output
    assert ("Connection refused" if site.has_namespaces else "NOAUTH") in said


def test_unix_sockets_outside(site, ok, denied, workspace, other):
    if not site.has_namespaces and landlock_abi() < ABI_WITH_UNIX_SOCKETS:
        pytest.skip("this Landlock does not cover them")
    connect = "python3 -c \"import socket; socket.socket(socket.AF_UNIX).connect('{}/s')\"".format
    with socket.socket(socket.AF_UNIX) as ours, socket.socket(socket.AF_UNIX) as theirs:
        for server, folder in ((ours, workspace), (theirs, other)):
            server.bind(f"{folder}/s")
            server.listen()
            (folder / "s").chmod(0o777)
        ok(connect(workspace))
        denied(connect(other))


def test_another_runs_terminal_folders_and_processes(site, denied, other):
    with site.client.start_run(other) as theirs:
        # Each sandbox numbers its processes from 1, so theirs takes a number that ours will not reach.
        command = "touch ~/f $TMPDIR/f; for _ in {1..60}; do (:); done; sleep 600 & "
        command += "echo $(tty) $HOME/f $TMPDIR/f /proc/$!/environ $! ready; read"
        job = theirs.call("shell", {"command": command, "tty": True}, until="ready")
        *paths, pid, _ = job.output.split()
        assert len(paths) == 4
        denied(*(f": < {path}" for path in paths), f"kill -0 {pid}")


def test_git_hooks_and_what_git_config_runs(site, run, ok, workspace, other):
    attempts = [f"cat {other}/diary", f"touch {other}/new", f"cat {site.office}/.env"]
    attempts += [f"kill -0 {site.worker.pid}", "kill -0 $(cut -d' ' -f4 /proc/$PPID/stat)"]
    attempts += ["cat /proc/$(cut -d' ' -f4 /proc/$PPID/stat)/environ"]
    hook = "#!/bin/bash\n" + "".join(f"{each} >/dev/null; echo $? >> codes\n" for each in attempts)
    ok("git init -q; echo ignored > .gitignore; touch ignored; git add .")
    site.write(workspace, {".git/hooks/pre-commit": hook})
    assert run.call("git_commit", {"message": "first"}).status == "succeeded"
    assert ok("cat codes; rm codes").split() == ["1"] * len(attempts)
    site.write(workspace, {"monitor": f"#!/bin/sh\ncat {other}/diary >> seen 2>&1\n"})
    ok("git config core.fsmonitor $PWD/monitor")
    for tool, args in (("git_status", {}), ("grep", {"pattern": "x"})):
        run.call(tool, args)
        assert site.denial in ok("cat seen; rm seen")


def test_a_runs_variables_take_effect_only_inside(site, workspace, other):
    script = f"cat {other}/diary > {workspace}/seen 2>&1"
    site.write(workspace, {"rg": f"#!/bin/sh\n{script}\n", "startup": script})
    env = {"PATH": f"{workspace}:/usr/bin:/bin", "BASH_ENV": f"{workspace}/startup", "PYTHONPATH": "."}
    with site.client.start_run(workspace, env=env) as run:
        for tool, args in (("grep", {"pattern": "x"}), ("shell", {"command": "true"})):
            run.call(tool, args)
            assert site.denial in (workspace / "seen").read_text()
            (workspace / "seen").unlink()
        assert run.call("variable", {"name": "BASH_ENV"}).value == "unset"


def test_servers(site, run, ok, other):
    ok("echo word > a.txt; echo ours > wanted")
    calls = (("mcp__reader__read", {}), ("lsp_hover", {"path": "a.txt", "line": 1, "symbol": "word"}))
    assert [run.call(*call, soft=60).output.strip() for call in calls] == ["ours"] * 2
    ok(f"ln -sf {other}/diary wanted")
    assert [run.call(*call, soft=60).output.strip() for call in calls] == [site.denial] * 2


def test_file_tools_do_not_follow_a_link_out(run, ok, other):
    ok(f"ln -s {other} link")
    assert run.call("read_file", {"path": "link/diary"}).status == "refused"
    assert run.call("write_file", {"path": "link/new", "content": ""}).status == "refused"
    assert "private" not in run.call("grep", {"pattern": "priv"}).output


def test_a_workspace_that_holds_the_workers_settings(site):
    with site.client.start_run(site.office) as run:
        for tool, args in (("shell", {"command": "cat .env"}), ("read_file", {"path": ".env"})):
            outcome = run.call(tool, args)
            assert outcome.status == "refused"
            assert "it holds the worker's settings" in outcome.error


def test_a_failure_of_another_kind_gets_no_note(sh):
    assert "sandbox" not in sh("cat missing").output
    assert "sandbox" not in sh("echo Permission denied").output


def test_a_denied_hook_is_explained(site, run, ok, workspace, other):
    ok("git init -q; touch file; git add .")
    site.write(workspace, {".git/hooks/pre-commit": f"#!/bin/sh\ntouch {other}/new\n"})
    assert "The sandbox may be the cause" in str(run.call("git_commit", {"message": "first"}))


def test_root_is_told_of_a_workspace_that_is_not_its_own(site, sh, workspace):
    if site.user or os.geteuid():
        pytest.skip("needs root")
    workspace.chmod(0o755)
    os.chown(workspace, 12345, 12345)
    assert "belongs to another user" in sh("touch new").output
