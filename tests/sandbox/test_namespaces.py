"""What a run has with namespaces that Landlock alone cannot give it."""

import shutil
import signal
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from tests.support.cluster import those, until

SERVE = "python3 -m http.server -b 127.0.0.1 3000"
FETCH = "exec 3<>/dev/tcp/127.0.0.1/3000; printf 'GET /page HTTP/1.0\\r\\n\\r\\n' >&3; tail -n 1 <&3"
pytestmark = pytest.mark.parametrize(
    "site", ["root-namespaces", "user-namespaces"], indirect=True, scope="package"
)


def shell(run, command, **options):
    return run.call("shell", {"command": command}, **{"soft": 60} | options)


def processes_in(namespace):
    """With the bubblewrap around them. `namespace` is as `readlink /proc/self/ns/pid` gives it."""
    found = []
    for process in psutil.process_iter():
        with suppress(OSError, psutil.Error):
            if str(Path(f"/proc/{process.pid}/ns/pid").readlink()) == namespace:
                found += [process, *(each for each in [process.parent()] if each and each.name() == "bwrap")]
    return found


def are_gone(processes):
    assert processes
    return until(lambda: not those(processes, lambda each: each.is_running() and each.status() != "zombie"))


def test_runs_serve_on_one_port_and_each_reaches_only_its_own(slow, site):
    runs = [site.client.start_run(site.workspace(page=f"page {n}")) for n in range(2)]
    jobs = [shell(run, SERVE, until="Serving") for run in runs]
    for n, run in enumerate(runs):
        assert shell(run, FETCH).output == f"page {n}"
        assert shell(run.child(), FETCH).output == f"page {n}"
        assert f"page {n}" in run.call("web_fetch", {"url": "http://localhost:3000/page"}, soft=60).output
    assert runs[0].call("web_fetch", {"url": f"http://localhost:{site.cluster.port}"}).status == "refused"
    assert shell(runs[0], "pkill -f 'http[.]server'").status == "succeeded"
    assert runs[0].wait(jobs[0].id, 30).done
    assert shell(runs[1], FETCH).output == "page 1"
    for run in runs:
        run.close()


def test_a_run_has_its_own_scratch_folders_memory_and_processes(site, ok):
    with site.client.start_run(site.workspace()) as other:
        made = shell(
            other, "touch {/tmp,/var/tmp,/dev/shm}/theirs; ipcmk -M 64; echo made; sleep 654", until="made"
        )
        assert "Shared memory id" in made.output
        assert ok("ls {/tmp,/var/tmp,/dev/shm}/theirs 2>/dev/null || :; ipcs -m | grep 0x || :") == ""
        assert ok("ps -eo comm=").split() == ["bash", "ps"]


def test_a_command_has_no_privilege_and_a_home_that_the_user_database_knows(ok):
    status = dict(line.split(":\t") for line in ok("grep -E 'Cap|NoNewPrivs' /proc/self/status").splitlines())
    assert status.pop("NoNewPrivs") == "1" and set(status.values()) == {"0" * 16}
    assert ok("getent passwd $(id -u) | cut -d: -f6") == ok("echo $HOME")
    for path in ("/proc/sys/kernel/core_pattern", "/proc/sysrq-trigger", "/", "/etc", "/dev"):
        ok(f"test ! -w {path}")
    assert ok("unshare --user --cgroup true 2>/dev/null || echo refused") == "refused"


def test_terminals_can_be_opened_and_a_tty_call_has_one_by_name(ok, sh):
    assert ok("script -qec tty /dev/null").startswith("/dev/pts/0")
    assert sh('test "$(tty)" = "$GPG_TTY" && echo named > /dev/tty', tty=True).output.strip() == "named"
    assert ok("echo ${GPG_TTY-unset}") == "unset"


def test_commands_cannot_see_a_server_that_holds_secrets(run, ok):
    ok("echo ours > wanted")
    assert run.call("mcp__reader__read", soft=60).output.strip() == "ours"
    assert ok("pkill -9 python || :; cat /proc/*/cmdline | grep -c 'server[.]py' || :") == "0"
    assert run.call("mcp__reader__read", soft=60).output.strip() == "ours"


def test_a_server_cannot_change_the_kernels_settings(site, run, ok):
    ok("ln -s /proc/self/mounts wanted")
    mounts = [line.split() for line in run.call("mcp__reader__read", soft=60).output.splitlines()]
    last = max(index for index, mount in enumerate(mounts) if mount[1] == "/proc")
    assert any(mount[1] == "/proc/sys" and mount[3].startswith("ro,") for mount in mounts[last:])


def test_a_worker_with_another_path_and_spelling_of_redis_reaches_the_runs_server(site, workspace):
    tools = site.write(site.top / "other" / "bin", {"own": "#!/bin/sh\necho own\n"})
    url = site.cluster.environment()["REPRIEVE_REDIS_URL"].replace("127.0.0.1", "localhost")
    with site.client.start_run(workspace) as run:
        served = shell(run, f"cd /tmp; echo shared > page; {SERVE}", until="Serving")
        assert "Serving" in served.output, served
        other = site.start_worker(PATH=f"{tools}:/usr/bin:/bin", REPRIEVE_REDIS_URL=url)
        try:
            script = f"own || exit; id -u; cat /tmp/page; {FETCH}"
            found = until(lambda: (each := shell(run, script)).exit_code != 127 and each)
            assert found.output.split() == ["own", str(workspace.stat().st_uid), "shared", "shared"]
            inside = processes_in(shell(run, "readlink /proc/self/ns/pid").output.strip())
            run.close()
            assert are_gone(inside)
        finally:
            other.stop()


def test_a_daemon_is_a_job_and_dies_at_the_hard_limit_or_with_its_keeper(run, sh, ok):
    left = sh("setsid sleep 651 >/dev/null 2>&1 &")
    [job] = run.jobs()
    assert left.status == "succeeded" and not job.done
    assert shell(run, "(setsid sleep 652 &); sleep 600", soft=0.3, hard=0.5).id
    until(lambda: ok("pgrep -fxc 'sleep 652' || :") == "0")
    inside = processes_in(ok("readlink /proc/self/ns/pid"))
    [daemon] = those(inside, lambda each: each.cmdline() == ["sleep", "651"])
    daemon.parent().kill()
    assert are_gone([daemon])
    assert sh("kill -9 -1; sleep 600").status == "failed"
    until(lambda: ok("ps -eo comm=").split() == ["bash", "ps"])


def test_a_workspace_that_the_host_replaces_is_the_one_that_commands_see(site, ok, workspace):
    ok("touch old /tmp/kept")
    shutil.rmtree(workspace)
    site.write(workspace, {"new": ""})
    assert ok("ls; ls /tmp/kept").split() == ["new", "/tmp/kept"]


def test_nothing_is_left_when_a_run_closes(run, ok):
    namespace = ok("setsid sleep 600 >/dev/null 2>&1 & readlink /proc/self/ns/pid")
    until(lambda: those(processes_in(namespace), lambda each: each.name() == "sleep"))
    inside = processes_in(namespace)
    assert those(inside, lambda each: each.name() == "bwrap")
    run.close()
    assert are_gone(inside)


def test_a_hosts_workers_share_a_sandbox_that_outlives_its_maker_but_not_the_last(slow, site, workspace):
    site.worker.stop()
    try:
        files, commands = (site.start_worker("--category", each) for each in ("edit", "shell"))
        try:
            with site.client.start_run(workspace) as run:
                assert (
                    run.call("write_file", {"path": "/tmp/page", "content": "shared"}, soft=60).status
                    == "succeeded"
                )
                shell(run, f"cd /tmp; {SERVE}", until="Serving")
                inside = processes_in(shell(run, "readlink /proc/self/ns/pid").output.strip())
                assert those(inside, lambda each: each.name() == "bwrap" and each.ppid() == files.pid)
                files.stop(signal.SIGKILL)
                assert shell(run, FETCH).output == "shared"
                [guardian] = those(
                    psutil.Process(commands.pid).children(), lambda each: "guardian" in str(each.cmdline())
                )
                commands.send(signal.SIGSTOP)
                guardian.kill()
                commands.process.kill()
                assert are_gone(inside)
                site.worker = site.start_worker()
                assert shell(run, "cat /tmp/page").output == "shared"
        finally:
            files.stop()
            commands.stop()
    finally:
        if site.worker.process.poll() is not None:
            site.worker = site.start_worker()
