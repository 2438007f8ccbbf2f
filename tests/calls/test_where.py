"""Where a call is: in its first notice, in its stacks, and after it was stopped."""

import os
import re
import shlex
import signal
import sys
import venv
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest

from reprieve import NotFound, WaitingOn
from reprieve.adapters import call_tool
from reprieve_scheduler.ledger.records import ShellChanges
from reprieve_scheduler.results.job_state import activity
from tests.support.cluster import Cluster, until
from tests.support.gates import sh

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="stacks are read through /proc")

PYTHON = shlex.quote(sys.executable)
SECRET = "hunter2_hunter2_hunter2"
HANGS = """\
import asyncio, os, socket, threading, pytest, store

def test_deadlock():
    lock = threading.Lock()
    with lock:
        other = threading.Thread(target=lambda: lock.acquire(), daemon=True)
        other.start()
        other.join()  # deadlock

def test_spin():
    while True: pass  # spin

def test_read():
    os.read(os.pipe()[0], 1)  # read

def test_accept():
    socket.create_server(("127.0.0.1", 0)).accept()  # accept

async def beside():
    await asyncio.Event().wait()

async def serve():
    tasks = [asyncio.create_task(beside()) for _ in range(3)]
    await asyncio.Event().wait()  # serve

def test_run():
    asyncio.run(serve())  # run

@pytest.mark.anyio
@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_await(anyio_backend):
    task = asyncio.create_task(beside())
    await asyncio.Queue().get()  # await

class TestStore:
    def test_package(self):
        store.take()  # package
"""


def at(mark, function=None):
    line = next(number for number, text in enumerate(HANGS.splitlines(), 1) if text.endswith(f"# {mark}"))
    return f"tests/test_hangs.py:{line} in {function or f'test_{mark}'}"


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("where")) as stack:
        stack.worker(slots=16, env={"SOME_TOKEN": SECRET})
        yield stack


@pytest.fixture
def run(stack, tmp_path):
    os.mkfifo(tmp_path / "queue")
    with stack.client().start_run(tmp_path) as run:
        yield run


def start(run, code, **options):
    """Returns once the program has printed."""
    Path(run.workspace, "app.py").write_text(code)
    return sh(run, f"{PYTHON} app.py", until="ready", **options)


def test_the_first_notice_of_a_hung_test_gives_its_line(run, tmp_path):
    (tmp_path / "tests").mkdir()
    (tmp_path / "tests/test_hangs.py").write_text(HANGS)
    (tmp_path / "store.py").write_text("import queue\ndef take():\n    queue.Queue().get()\n")
    venv.create(tmp_path / "env", symlinks=True)
    [packages] = tmp_path.glob("env/lib/python*/site-packages")
    (packages / "ours.pth").write_text(str(Path(pytest.__file__).parents[1]))
    (packages / "launcher.py").write_text("import pytest\ndef main():\n    pytest.main()\n")
    (tmp_path / "env/bin/pytest").write_text("import launcher\nlauncher.main()\n")
    cases = {
        "-k deadlock": (at("deadlock"), None),
        "-k spin": (at("spin"), None),
        "-k read": (at("read"), None),
        "-k accept": (at("accept"), None),
        "-k run": (at("serve", "serve"), at("run")),
        "-k await -p anyio.pytest_plugin": (at("await"), None),
        "-k package": ("store.py:3 in take", at("package")),
        "-k deadlock -p xdist.plugin -n 1": (at("deadlock"), None),
    }
    command = "PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 PYTHONPATH=. env/bin/python env/bin/pytest -q "
    with ThreadPoolExecutor(len(cases)) as pool:
        jobs = list(pool.map(lambda options: sh(run, command + options), cases))
    assert [(job.where, job.in_test) for job in jobs] == list(cases.values()), "\n".join(map(str, jobs))
    for job in jobs:
        notice = str(job).splitlines()[0]
        assert job.where in notice and (job.in_test or "").partition(":")[2] in notice


def test_where_follows_a_job_and_is_gone_once_it_works(stack, run, tmp_path):
    code = "import os\nprint('ready', flush=True)\nqueue = os.open('queue', os.O_RDWR)\n"
    job = start(run, code + "os.read(queue, 1)\nos.read(queue, 1)\nos.execlp('cat', 'cat', 'queue')\n")
    until(lambda: run.get(job.id).where == "app.py:4 in <module>")
    assert ", at app.py:4 in <module>" in stack.command("ps", "--json").stdout
    (tmp_path / "queue").write_text("x")  # It moves on, without a sign of work.
    until(lambda: run.get(job.id).where == "app.py:5 in <module>")
    with (tmp_path / "queue").open("wb", buffering=0) as queue:
        queue.write(b"x")
        now = until(lambda: (now := run.get(job.id)).waiting_on and now.waiting_on.process == "cat" and now)
    assert now.where is None and "It is at" not in str(now)


def test_a_call_promoted_before_its_wait_is_named_gives_its_line_and_no_alarm(run, tmp_path):
    code = "import socket\nwith socket.create_server(('127.0.0.1', 0)) as server:\n"
    code += "    socket.create_connection(server.getsockname()).recv(1)\n"
    (tmp_path / "app.py").write_text(code)
    job = sh(run, f"{PYTHON} -S app.py", soft=7.5)
    assert (job.waiting_on, job.where) == (None, "app.py:3 in <module>")
    assert "It is at app.py:3" in str(job) and "stuck" not in str(job)
    os.kill(int(re.findall(r"pid (\d+)", run.stacks(job.id))[-1]), signal.SIGKILL)
    assert run.wait(job.id, 30).where is None


def test_a_call_that_is_stopped_keeps_where_it_was(run):
    code = "import time\ndef nap():\n    print('ready', flush=True); time.sleep(600)\nnap()\n"
    cancelled = run.cancel(start(run, code).id)
    timed_out = run.wait(start(run, code, hard=2).id)
    for ended, status in ((cancelled, "cancelled"), (timed_out, "timed_out")):
        assert (ended.status, ended.where) == (status, "app.py:3 in nap")
        assert "It was at app.py:3 in nap." in str(ended)
    assert run.cancel(sh(run, "echo ready; sleep 600", until="ready").id).where is None


def test_stacks_give_every_process_thread_and_task_without_values_or_a_pause(run):
    job = start(
        run,
        "import asyncio, os, signal, subprocess, threading\n"
        "signal.signal(signal.SIGCONT, lambda *_: print('continued', flush=True))\n"
        "def guard(password): threading.Event().wait()\n"
        "threading.Thread(target=guard, args=['swordfish'], name=os.environ['SOME_TOKEN']).start()\n"
        "child = subprocess.Popen(['sleep', '600'])\n"
        "async def größe(): await asyncio.Future()\n"
        "async def main():\n"
        "    tasks = [asyncio.create_task(größe()) for _ in range(3)]\n"
        "    await asyncio.sleep(0.01); print('ready', os.getpid(), flush=True); await tasks[0]\n"
        "asyncio.run(main())\n",
    )
    text = call_tool(run, "job_output", {"id": job.id, "stacks": True}).text
    assert text.startswith("[It is at app.py:")
    assert f"(pid {job.output.split()[1]}, " in text and "sleep (pid " in text
    assert "thread [secret SOME_TOKEN]:" in text and "app.py:3 in guard" in text
    assert "suspended task (3 at the same place):\n      app.py:6 in größe" in text
    assert "swordfish" not in text and SECRET not in text
    assert "continued" not in run.get(job.id).output


def test_stacks_say_when_there_are_none(stack, run, tmp_path):
    job = sh(run, "echo ready; sleep 600", until="ready")
    assert "Only Python's stacks can be read" in run.stacks(job.id)
    with stack.client().start_run(tmp_path) as other, pytest.raises(NotFound):
        other.stacks(job.id)
    run.cancel(job.id)
    assert "is not running" in run.stacks(job.id)


def test_where_stacks_cannot_be_read_nothing_else_changes(run):
    job = sh(run, "cp $(type -P bash) python3; ./python3 -c 'echo ready; read < queue'", until="ready")
    assert "its stacks could not be read" in run.stacks(job.id)
    assert until(lambda: run.get(job.id).waiting_on).kind == "pipe"
    ended = run.cancel(job.id)
    assert (ended.status, ended.where) == ("cancelled", None)


def test_a_notice_with_a_place_is_short_and_keeps_the_line(run):
    job = replace(sh(run, "sleep 600", soft=0.05), status="running", activity="quiet", quiet_s=100.0)
    long = "folder/" * 30 + "test_io.py:41 in test_" + "x" * 80
    for kind in ("lock", "other", "timer", "spinning", "polling"):
        for test in (None, long.replace(":41", ":7")):
            for changes in (None, ShellChanges(applied=["directory " + "/big" * 40], dropped=[])):
                wait = WaitingOn(kind, "p" * 99, "d" * 200)
                notice = str(replace(job, waiting_on=wait, where=long, in_test=test, shell_changes=changes))
                assert len(notice) <= 240 and "test_io.py:41" in notice, notice


@pytest.mark.parametrize("kind", ["spinning", "polling"])
def test_a_loops_notice_is_whole_names_a_file_once_and_puts_waiting_first(run, kind):
    job = replace(sh(run, "sleep 600", soft=0.05), status="running", activity="quiet", quiet_s=0.0)
    job = replace(
        job, waiting_on=WaitingOn(kind, "pytest"), in_test="cachetools/tests/cases.py:709 in test_x"
    )
    far = str(replace(job, where="cachetools/src/cachetools/__init__.py:669 in expire"))
    assert "…" not in far and far.endswith("Use job_wait or job_cancel.]")
    near = str(replace(job, where="cachetools/tests/cases.py:12 in go"))
    assert "cachetools/tests/cases.py:12 in go, from line 709 in test_x." in near


def test_a_test_that_hangs_after_the_awaited_text_is_no_idle_watcher(run):
    job = replace(sh(run, "sleep 600", soft=0.05), status="running", activity="quiet", quiet_s=9.0)
    job = replace(job, waiting_on=WaitingOn("other", "pytest"), printed=True)
    assert "may be stuck" in str(replace(job, where="tests/test_io.py:41 in test_read"))
    assert "is idle. job_cancel" in str(replace(job, where="watch.py:41 in main"))


def test_a_listing_without_waits_names_no_file(run):
    """Flower's is one, unless it may show commands."""
    job = replace(sh(run, "sleep 600", soft=0.05), status="running", activity="quiet", quiet_s=9.0)
    job = replace(job, waiting_on=WaitingOn("other", "pytest"), where="merger/acme.py:3 in bid")
    assert "acme" in activity(job) and "acme" not in activity(job, with_wait=False)


def test_a_notice_says_when_the_shell_has_followed_the_command(run, tmp_path):
    (tmp_path / "big").mkdir()
    job = sh(run, "cd big && echo ready && cat ../queue && cd ..", until="ready")
    assert "The shell is now in " in str(job) and "/big." in str(job)
    assert sh(run, "pwd; cd /").output == f"{tmp_path}/big\n"
    assert "The shell" not in str(run.get(job.id))
