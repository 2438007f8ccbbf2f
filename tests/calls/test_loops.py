"""Calls that spin or poll, and calls that a daemon works for, through real workers."""

import json
import shutil
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from reprieve import Budget, WaitingOn
from tests.support.cluster import Cluster, free_port, until
from tests.support.gates import sh

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the evidence is in /proc")

# It answers each client once it has written for as many seconds as it was asked to, or never.
DAEMON = """
import os, socket, sys, time
unix = not sys.argv[1].isdigit()
server = socket.socket(socket.AF_UNIX if unix else socket.AF_INET)
address = sys.argv[1] if unix else ("127.0.0.1", int(sys.argv[1]))
if sys.argv[2:]:
    server.connect(address), server.send(sys.argv[2].encode()), server.recv(1), sys.exit()
server.bind(address), server.listen(), print("ready")
clients = []
while True:
    clients.append(server.accept()[0])
    if seconds := float(clients[-1].recv(9)):
        with open(os.devnull, "wb") as built:
            for _ in range(int(seconds * 10)):
                built.write(bytes(50_000)), time.sleep(0.1)
        clients.pop().close()
"""


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("loops")) as stack:
        stack.worker(slots=16)
        yield stack


@pytest.fixture
def run(stack, tmp_path):
    with stack.client().start_run(tmp_path) as run:
        yield run


def at_once(*calls):
    with ThreadPoolExecutor(len(calls)) as pool:
        return list(pool.map(lambda call: call(), calls))


@pytest.mark.skipif(not shutil.which("javac"), reason="it needs a JDK")
def test_java_is_judged_by_the_thread_that_runs_main(cluster, tmp_path):
    stack = cluster()  # Its hang would be in the other tests' report.
    stack.worker("shell")
    run = stack.client().start_run(tmp_path)
    main = "public static void main(String[] a) throws Exception"
    (tmp_path / "Wait.java").write_text(
        f"class Wait {{ {main} {{ for (;;) Thread.sleep(a.length == 0 ? 300 : 600000); }} }}"
    )
    assert sh(run, "javac Wait.java", soft=120).status == "succeeded"
    jobs = at_once(lambda: sh(run, "java Wait"), lambda: sh(run, "java Wait long"))
    assert [job.waiting_on.kind for job in jobs] == ["polling", "other"]


def test_a_loop_is_promoted_and_learned_but_progress_is_waited_for(stack, run, tmp_path):
    def twice(command):
        first = sh(run, command)
        assert run.wait(first.id, 60).status == "succeeded"
        return first, sh(run, command)

    def spin():
        job = sh(run, "awk 'BEGIN { while (1); }'", idle=5)
        assert run.cancel(job.id).status == "cancelled"
        return job

    def poll():
        job = sh(run, 'while :; do echo "$(date +%T) not ready, try $((++n))"; sleep 0.5; done', hard=25)
        assert "may be looping" in stack.command("ps").stdout and run.wait(job.id, 60).status == "timed_out"
        return job

    dotting = (
        f"{sys.executable} -Sc 'import os, time\nfor _ in range(24): os.write(1, b\".\"), time.sleep(0.5)'"
    )
    waiting, testing, spinning, polling, counting, (first, second) = at_once(
        lambda: sh(run, "while printf .; do sleep 0.5; done"),
        lambda: sh(run, dotting),
        spin,
        poll,
        lambda: sh(run, 'for n in {1..24}; do printf "\\r$n of 24"; sleep 0.5; done'),
        lambda: twice("perl -e 'select(undef, undef, undef, 0.2) for 1..60'"),
    )
    assert (spinning.waiting_on, polling.waiting_on) == (
        WaitingOn("spinning", "awk"),
        WaitingOn("polling", "bash"),
    )
    for job in (spinning, polling):
        notice = str(job).partition("\n")[0]
        assert job.ran_s < job.limits.soft and "may be looping" in notice and "stuck" not in notice
    assert (first.waiting_on.kind, second.promoted, counting.promoted) == ("polling", False, False)
    assert (waiting.waiting_on.kind, testing.promoted) == ("polling", False)
    report = json.loads(stack.command("report", "--json").stdout)
    assert "It was polling" in report["cut_short"][0]["remedy"] and not report["hangs"]


def test_a_daemons_work_is_its_callers_if_they_share_a_run(stack, run, tmp_path):
    (tmp_path / "daemon.py").write_text(DAEMON)
    program = f"{sys.executable} daemon.py"

    def ask(address, seconds, caller=run, **options):
        sh(run, f"{program} {address}", until="ready")
        return sh(caller, f"{program} {address} {seconds}", **options)

    with stack.client().start_run(tmp_path) as other:
        by_tcp, by_unix, ignored, strangers = at_once(
            lambda: ask(free_port(), 10),
            lambda: ask("door", 10, idle=6),
            lambda: ask("mute", 0),
            lambda: ask("theirs", 60, other),
        )
    assert [(each.status, each.promoted) for each in (by_tcp, by_unix)] == [("succeeded", False)] * 2
    assert ignored.waiting_on.kind == strangers.waiting_on.kind == "network"


def test_a_daemon_may_be_below_another_worker_of_the_host(cluster, tmp_path):
    (tmp_path / "daemon.py").write_text(DAEMON)
    stack, program = cluster(), f"{sys.executable} daemon.py door"
    first = stack.worker("shell")
    with stack.client().start_run(tmp_path) as run:
        daemon = sh(run, program, until="ready")
        stack.worker("shell")
        first.send(signal.SIGTERM)
        until(lambda: json.loads(stack.redis.hget("reprieve:v1:workers", first.name))["draining"])
        build = sh(run, f"{program} 10")
    assert (build.status, build.promoted) == ("succeeded", False) and build.worker != daemon.worker


@pytest.mark.skipif(not (shutil.which("gpg") and shutil.which("pinentry-curses")), reason="needs GnuPG")
def test_a_passphrase_that_an_earlier_calls_agent_asks_for_is_input(stack, tmp_path_factory):
    home = tmp_path_factory.mktemp("gpg")
    (home / "gpg-agent.conf").write_text(
        f"pinentry-program {shutil.which('pinentry-curses')}\ns2k-count 65536"
    )
    with stack.client().start_run(home, env={"GNUPGHOME": str(home)}) as run:
        made = sh(run, "gpg --batch --passphrase sesame --quick-gen-key a@example.com ed25519; git init -q")
        assert made.left_running
        command = (
            "git -c user.name=a -c user.email=a@example.com commit --allow-empty -Sa@example.com -m signed"
        )
        job = run.call("shell", {"command": command, "tty": True})
        assert job.waiting_on.kind == "input" and "Passphrase" in job.output
        run.send(job.id, "sesame")
        assert run.wait(job.id, 30).status == "succeeded"


def test_an_idle_watcher_raises_no_alarm_once_it_has_printed_the_awaited_text(run, tmp_path):
    (tmp_path / "log").write_text("Watching\n")
    jobs = sh(run, "tail -f log", until="Watching"), sh(run, "tail -f ./log", background=True)
    until(lambda: all(run.get(job.id).waiting_on for job in jobs), every=0.2)
    assert ["may be stuck" in str(run.get(job.id)) for job in jobs] == [False, True]


def test_a_server_loses_its_default_hard_limit_but_not_a_stated_one(cluster, tmp_path):
    stack = cluster(categories={"shell": {"soft": 7, "hard_floor": 7, "hard_ceiling": 7}})
    stack.worker("shell")
    serve = f"""{sys.executable} -Sc 'import socket; socket.create_server(("127.0.0.1", 0)).accept()'"""
    with (
        stack.client().start_run(tmp_path) as run,
        stack.client().start_run(tmp_path, budget=Budget(wall=600)) as short,
    ):
        free, bounded, stated = at_once(
            lambda: sh(run, serve), lambda: sh(short, serve), lambda: sh(run, serve, hard=9)
        )
        assert free.limits.hard is None and "No hard limit" in str(free) and 400 < bounded.limits.hard < 600
        assert run.wait(stated.id, 30).status == "timed_out"
        assert run.get(free.id).status == short.get(bounded.id).status == "running"
