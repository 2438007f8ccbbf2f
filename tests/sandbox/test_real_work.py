import json
import subprocess
import zipfile
from pathlib import Path

import pytest

from tests.support.cluster import free_port, until


def needs(*command):
    if subprocess.run(["env", "PATH=/usr/bin:/bin", *command], capture_output=True).returncode:
        pytest.skip(f"needs the system's {command[0]}")


def test_a_venv_and_pip_install(slow, ok, workspace):
    needs("python3", "-c", "import ensurepip")
    with zipfile.ZipFile(workspace / "tiny-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("tiny.py", "print('installed')")
        wheel.writestr("tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n")
        wheel.writestr("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr("tiny-1.dist-info/RECORD", "")
    ok("python3 -m venv .venv; . .venv/bin/activate; pip install --no-index ./tiny-1-py3-none-any.whl")
    assert ok("python -m tiny") == "installed"


def test_npm_install_with_a_script(slow, site, ok, workspace):
    needs("which", "npm")
    package = {"name": "tiny", "version": "1.0.0", "scripts": {"postinstall": "echo built > result"}}
    site.write(workspace, {"package/package.json": json.dumps(package), "package.json": "{}"})
    ok("tar czf tiny.tgz package; npm install --offline --no-audit --no-update-notifier ./tiny.tgz")
    assert ok("cat node_modules/tiny/result") == "built"


def test_a_c_build(slow, site, ok, workspace):
    needs("cc", "--version")
    site.write(workspace, {"main.c": '#include <stdio.h>\nint main(void) { puts("built"); }\n'})
    assert ok("cc main.c -o main; ./main") == "built"


def test_git_commits_with_hooks_and_the_workers_name(site, run, ok, workspace):
    ok("git init -q; echo one > file")
    site.write(workspace, {".git/hooks/pre-commit": '#!/bin/sh\necho "$HOME" >> hooked\n'})
    ok("git add file; git commit -qm first; git config --global user.name Renamed")
    assert run.call("edit_file", {"path": "file", "old": "one", "new": "two"}).status == "succeeded"
    assert run.call("git_commit", {"message": "second", "paths": ["file"]}).status == "succeeded"
    assert ok("git log --format=%an").split() == ["Renamed", "Test"]
    assert ok("cat hooked").split() == [ok("echo $HOME")] * 2
    assert "a login" not in ok("git config --list")
    ok("export GIT_AUTHOR_NAME=Exported; echo three > file")
    assert run.call("git_commit", {"message": "third", "paths": ["file"]}).status == "succeeded"
    assert ok("git log -1 --format=%an") == "Exported"


def test_file_and_search_tools(run, ok):
    ok("git init -q; echo ignored > .gitignore; echo needle > ignored")
    assert run.call("write_file", {"path": "a/b.txt", "content": "needle\n"}).status == "succeeded"
    assert "needle" in run.call("read_file", {"path": "a/b.txt"}).output
    found = run.call("grep", {"pattern": "needle"}).output
    assert "a/b.txt:1:needle" in found and "ignored:1" not in found
    assert "?? a/" in run.call("git_status").output


def test_a_repl_on_a_terminal(run):
    job = run.call("shell", {"command": "python3 -q", "tty": True})
    assert job.waiting_on.kind == "input"
    assert "42" in run.send(job.id, "print(6 * 7, file=open('/dev/stdout', 'w'), flush=True)\n", wait=30).text


def test_a_dev_server_is_reached_from_the_next_call(slow, run, sh, ok):
    port = free_port()
    ok("echo served > page")
    job = run.call("shell", {"command": f"python3 -m http.server -b 127.0.0.1 {port}"})
    assert job.waiting_on.kind == "listening"
    request = f"exec 3<>/dev/tcp/127.0.0.1/{port}; printf 'GET /page HTTP/1.0\\r\\n\\r\\n' >&3; cat <&3"
    assert ok(f"{request} | tail -n 1") == "served"


def test_everyday_shell_work(site, ok):
    assert ok("greet") == "hi"
    assert ok("cat <(echo a) > /dev/stdout; echo b > $(mktemp); cat <<< c; whoami > /dev/null") == "a\nc"
    assert ok("sleep 60 & kill $!; ulimit -n 200; ulimit -n") == "200"
    assert ok("python3 -c 'import multiprocessing as m; print(m.Pool(1).map(abs, [-1]))'") == "[1]"
    assert ok("tar cf a.tar --owner=1234 -C /etc passwd; tar xf a.tar; mv passwd $HOME; ls $HOME") == "passwd"
    assert ok(f"echo kept > {site.cache}/file; cat {site.cache}/file") == "kept"


def test_a_runs_folders_go_when_it_ends(site, run, ok, workspace):
    before = site.homes()
    ok("mkdir -p ~/a/b $TMPDIR/c; ln -s $PWD ~/link; touch kept; chmod 0 ~/a")
    ours = site.homes() - before
    assert ours
    run.close()
    until(lambda: ours.isdisjoint(site.homes()))
    assert (workspace / "kept").exists()


def test_a_socket_in_pytests_folder_has_a_short_enough_path(ok):
    folder = f"$TMPDIR/pytest-of-somebody/pytest-0/{'t' * 30}0"
    ok(f"mkdir -p {folder}; python3 -c \"import socket; socket.socket(1).bind('{folder}/app.sock')\"")


def test_file_tools_reach_what_the_shell_does(site, run, ok):
    log = ok("echo needle > $TMPDIR/log; echo $TMPDIR/log")
    for path in (log, "$TMPDIR/log"):
        assert "needle" in run.call("read_file", {"path": path}).output
    # Only this file, since a virtual environment in /tmp is there too.
    found = run.call("grep", {"pattern": "needle", "path": str(Path(log).parent), "include": "log"}, soft=60)
    assert f"{log}:1:needle" in found.output, str(found)
    assert run.call("write_file", {"path": "~/note", "content": "kept"}).status == "succeeded"
    assert ok("cat ~/note") == "kept"
    library = site.shelf / "server.py"
    assert "import" in run.call("read_file", {"path": str(library)}).output
    edit = run.call("write_file", {"path": str(library), "content": ""})
    assert edit.status == "refused" and "can only be read" in edit.error
    for path in ("/proc/self/environ", "/etc/shadow", site.office / ".env"):
        assert run.call("read_file", {"path": str(path)}).status != "succeeded"
