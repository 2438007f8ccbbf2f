"""What the gatherer sees of real programs."""

import os
import pty
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from reprieve_policies.activity.loops import Loop
from reprieve_policies.activity.silence import Silence
from reprieve_policies.activity.waits import WaitingOn, find_wait
from reprieve_workers.processes import family, inspector
from reprieve_workers.processes.family import Census
from reprieve_workers.processes.inspector import Inspector, name_of_descriptor
from reprieve_workers.processes.meter import Meter
from reprieve_workers.runtime.watcher import Watch
from tests.support.cluster import until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the evidence is in /proc")

UNIX_CLIENT = 's = socket.socket(1); s.connect("door"); s.recv(1)'


def python(code):
    return f"{sys.executable} -c 'import asyncio, fcntl, os, socket, subprocess, threading, time\n{code}'"


@pytest.fixture
def start(tmp_path):
    """Starts a command below a stand-in for its keeper, and gives that one's meter."""

    def start(command, stdin=subprocess.DEVNULL):
        session = ["setsid", "-c"] if stdin >= 0 and os.isatty(stdin) else ["setsid"]
        argv = [*session, "bash", "-c", 'bash -c "$0"; :', command]
        root = subprocess.Popen(argv, cwd=tmp_path, stdin=stdin, stdout=subprocess.DEVNULL)
        cleanup.callback(root.wait)
        cleanup.callback(os.killpg, root.pid, signal.SIGKILL)
        return Meter(root.pid)

    with ExitStack() as cleanup:
        yield start


def seen(tree, kind, input=None):
    def look():
        tree.read(Census())
        wait = find_wait(Inspector().processes(tree.depths, input))
        return wait and wait.on.kind == kind and wait

    return until(look)


@pytest.mark.parametrize(
    ("command", "kind", "process", "detail"),
    [
        ("sleep 600 | cat", "timer", "sleep", None),
        (python("time.sleep(600)"), "timer", "python", None),
        ("mkfifo queue; cat queue", "pipe", "cat", "{}/queue"),
        ("mkfifo queue; tar cf queue /dev/null", "pipe", "tar", "{}/queue"),
        ("mkfifo queue; cat <>queue", "pipe", "cat", "{}/queue"),
        (python('subprocess.Popen("yes", stdout=subprocess.PIPE).wait()'), "pipe", "yes", "a full pipe"),
        ("exec 8>held; flock 8; flock held true", "lock", "flock", "{}/held"),
        (
            python('s = socket.socket(1); s.bind("door"); s.listen(); s.accept()'),
            "listening",
            "python",
            "door",
        ),
    ],
)
def test_a_blocked_program_is_seen(start, tmp_path, command, kind, process, detail):
    assert seen(start(command), kind).on == WaitingOn(kind, process, detail and detail.format(tmp_path))


def test_a_locks_holder_is_named(start, tmp_path):
    code = 'file = open("held", "w"); fcntl.lockf(file, 2); os.wait() if os.fork() else fcntl.lockf(file, 2)'
    tree = start(python(code))
    detail = seen(tree, "lock").on.detail
    assert detail == f"{tmp_path}/held, held by python (pid {min(tree.depths, key=tree.depths.get)})"


@pytest.mark.parametrize(
    "client",
    [
        "socket.create_connection(ADDRESS).recv(1)",
        "socket.create_connection(ADDRESS, timeout=600).recv(1)",
        "import select; select.select([socket.create_connection(ADDRESS)], [], [])",
        "loop = asyncio.new_event_loop(); loop.add_reader(s := socket.create_connection(ADDRESS), id)\n"
        "loop.run_forever()",
    ],
    ids=["recv", "poll", "select", "epoll"],
)
def test_a_silent_peer_is_named_with_the_length_of_its_silence(start, client):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        tree = start(python(client.replace("ADDRESS", f'("127.0.0.1", {port})')))
        assert seen(tree, "network").on == WaitingOn("network", "python", f"127.0.0.1:{port}")
        until(lambda: 0.1 < (seen(tree, "network").network_idle or 0) < 60)


def test_a_unix_server_is_named_before_it_accepts_and_after(start, tmp_path):
    path = str(tmp_path / "door")
    with socket.create_server(path, family=socket.AF_UNIX) as server:
        tree = start(python(UNIX_CLIENT))
        assert seen(tree, "network").on == WaitingOn("network", "python", path)
        with server.accept()[0] as accepted:
            assert seen(tree, "network").far_ends == {name_of_descriptor(accepted.fileno())}


def test_a_socket_that_one_look_missed_is_found_by_the_next(start, tmp_path, monkeypatch):
    with socket.create_server(str(tmp_path / "door"), family=socket.AF_UNIX):
        tree = start(python(UNIX_CLIENT))
        seen(tree, "network")
        execution = SimpleNamespace(
            run="",
            on_input=None,
            tree=SimpleNamespace(keeper=tree._keeper, namespaces=None, input=None),
            output=SimpleNamespace(last_line=""),
        )
        watch = Watch(execution, Silence(0, "any"), lambda: None, Loop(0, "any"))

        def look(now):
            if watch.needs_reading():
                watch.note_reading(now, watch.read(Census(), Inspector(), ()))
            else:
                watch.note_no_change(now)

        with monkeypatch.context() as patch:
            patch.setattr(inspector, "read_sockets", lambda _: {})
            look(0)
        for now in range(1, 12):
            look(now)
        assert watch.verdict.waiting_on.kind == "network"


@pytest.mark.parametrize(("opener", "command"), [(os.pipe, "read x"), (pty.openpty, "read x </dev/tty")])
def test_a_read_of_the_calls_input_is_told_from_any_other(start, opener, command):
    ends = opener()
    theirs = ends[opener is pty.openpty]
    tree = start(command, theirs)
    assert seen(tree, "input", name_of_descriptor(theirs)).on.process == "bash"
    assert seen(tree, "other").on.process == "bash"
    for end in ends:
        os.close(end)


def test_a_sleeping_tree_costs_no_reading_until_it_stirs(start, tmp_path):
    os.mkfifo(tmp_path / "go")
    tree = start("read <go; head -c 1000000 /dev/zero >/dev/null; sleep 600")
    until(lambda: seen(tree, "pipe") and not tree.stirred())
    cpu, io = tree.cpu, tree.io()[0]
    (tmp_path / "go").write_text("\n")
    until(tree.stirred)
    seen(tree, "timer")
    assert tree.cpu > cpu and tree.io()[0] > io + 1_000_000


def test_where_system_calls_cannot_be_read_no_cause_is_claimed(start, monkeypatch):
    def refuse(*_):
        raise PermissionError

    tree = start("sleep 600; :")
    seen(tree, "timer")
    monkeypatch.setattr(inspector, "blocked_in", refuse)
    monkeypatch.setattr(family, "_LISTS_CHILDREN", False)
    assert seen(tree, "other").on == WaitingOn("other", "sleep", None)
    monkeypatch.setattr(inspector, "ARE_HIDDEN", True)
    assert seen(tree, "timer").on.process == "sleep"
