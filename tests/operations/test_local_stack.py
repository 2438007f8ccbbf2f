import os
import re
import signal
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import takewhile
from pathlib import Path

import httpx
import psutil
import pytest

from reprieve import Client, local
from reprieve_scheduler.settings.stack_directory import advertise, find_socket, state_folder
from tests.support.cluster import (
    REPRIEVE,
    Service,
    alive,
    clean_environment,
    free_port,
    run_to_end,
    those,
    until,
)
from tests.support.gates import pids_in, sh


def command(*arguments, cwd, **variables):
    env = clean_environment() | variables
    return run_to_end([*REPRIEVE, *arguments], cwd, env)


def part(stack, word):
    family = psutil.Process(stack.pid).children(recursive=True)
    found = those(family, lambda each: word in " ".join(each.cmdline()))
    assert found, f"no process of the stack runs {word}"
    return found[0]


def test_up_restarts_its_parts_keeps_its_data_and_leaves_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    up = Service([*REPRIEVE, "up", "--flower-port", str(free_port())], tmp_path, clean_environment())
    try:
        up.until_logged("Ready")
        url, user, password = re.search(r"(http\S+)  login: (\S+) / (\S+)", up.log).groups()
        assert (httpx.get(url).status_code, httpx.get(url, auth=(user, password)).status_code) == (401, 200)
        assert stat.S_IMODE(os.lstat(find_socket()).st_mode) == 0o700
        assert "already up" in command("up", cwd=tmp_path).stderr
        (tmp_path / "elsewhere").mkdir()
        assert "no stack is up in" in command("worker", cwd=tmp_path / "elsewhere").stderr
        with Client() as client:
            run = client.start_run(tmp_path)
            first = sh(run, "echo kept")
            assert first.worker != run.call("list_directory", {"path": "."}).worker
            part(up, "unixsocket").kill()
            part(up, "worker shell").kill()
            until(lambda: up.log.count("restarting it") == 2)
            assert sh(run, "true").worker != first.worker
            assert run.get(first.id).output == "kept\n"
            job = sh(run, "echo $$ >pids; sleep 600", background=True)
            pids_in(tmp_path / "pids")
            old = run.get(job.id).worker
            assert httpx.post(
                f"{url.removesuffix('/jobs')}/api/worker/shutdown/{old}", auth=(user, password)
            ).is_success
            after = sh(run, "true")
            assert (after.status, run.get(job.id).status) == ("succeeded", "running") and after.worker != old
            assert up.log.count("is draining: starting another") == 1 and up.log.count("restarting it") == 2
        family = up.descendants()
    finally:
        assert up.stop(signal.SIGINT) == 0
    assert not any(map(alive, family))
    after = command("jobs", cwd=tmp_path)
    assert after.returncode == 3 and "reprieve up" in after.stderr


def test_a_stack_that_a_reboot_ended_does_not_count_as_up(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    state_folder(tmp_path).mkdir(parents=True)
    advertise(tmp_path, tmp_path / "gone.sock")
    assert "no stack is up in" in command("worker", cwd=tmp_path).stderr


def test_ctrl_c_while_the_command_loads_is_quiet(tmp_path):
    (tmp_path / "typer.py").write_text("import signal\nsignal.default_int_handler(signal.SIGINT, None)\n")
    done = command("jobs", cwd=tmp_path, PYTHONPATH=str(tmp_path))
    assert (done.returncode, done.stderr) == (130, "")


def test_without_redis_it_prints_the_line_to_run(tmp_path):
    done = command("up", cwd=tmp_path, PATH="")
    assert done.returncode == 2 and "install" in done.stderr and len(done.stderr.splitlines()) == 1


def test_local_keeps_slots_for_quick_calls_and_stops_everything_afterwards(tmp_path):
    with local(slots=2) as client:
        run = client.start_run(tmp_path)
        with ThreadPoolExecutor() as agents:
            # Shell calls fill their own slots and no more, so a file is still read.
            waiting = "touch began.$$; until [ -e go ]; do date; sleep 0.05; done"
            calls = [agents.submit(sh, run, waiting, soft=60) for _ in range(7)]
            until(lambda: len(list(tmp_path.glob("began.*"))) == 2)
            assert run.call("list_directory", {"path": "."}, soft=60).status == "succeeded"
            assert len(list(tmp_path.glob("began.*"))) == 2
            (tmp_path / "go").touch()
            assert {call.result().status for call in calls} == {"succeeded"}
        sh(run, "echo $$ >pids; sleep 600", background=True)
        [pid] = pids_in(tmp_path / "pids")
        [*_, root] = takewhile(lambda each: each.pid != os.getpid(), psutil.Process(pid).parents())
        family = [root.pid, *(each.pid for each in root.children(recursive=True))]
    assert pid in family and not any(map(alive, family))


def test_a_private_stack_ends_with_a_program_that_is_killed(tmp_path):
    script = "import reprieve, time\nwith reprieve.local(): print('up', flush=True); time.sleep(600)"
    program = Service([sys.executable, "-c", script], tmp_path, clean_environment())
    program.until_logged("up")
    family, folder = program.descendants(), Path(part(program, "unixsocket").cwd())
    program.stop(signal.SIGKILL)
    assert until(lambda: not any(map(alive, family)) and not folder.exists())


def test_a_program_that_never_leaves_its_stack_still_exits(tmp_path):
    script = "import reprieve; stack = reprieve.local(); stack.__enter__()"
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, env=clean_environment(), capture_output=True, timeout=60
    )
    assert (done.returncode, done.stderr) == (0, b"")


def test_the_demo_goes_as_told(tmp_path):
    done = command("demo", cwd=tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "by the clock tool:shell" in done.stdout and "is blocked on" in done.stdout


def start_locally(tmp_path, sabotage):
    """The last line of a program that uses `local()`, with `sabotage` run first in every Python process."""
    (tmp_path / "sitecustomize.py").write_text(f"import os, sys\n{sabotage}\n")
    script = "import reprieve\nwith reprieve.local() as c: print(c.start_run().call('shell', ARGS).output)"
    done = subprocess.run(
        [sys.executable, "-c", script.replace("ARGS", "{'command': 'printf works'}")],
        cwd=tmp_path,
        env=clean_environment() | {"PYTHONPATH": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    return (done.stdout + done.stderr).splitlines()[-1]


def test_it_starts_on_a_python_whose_posix_spawn_lacks_setsid(tmp_path):
    """conda-forge builds Python against a glibc that is too old for it."""
    sabotage = """
def spawn(*args, setsid=False, real=os.posix_spawn, **options):
    if setsid:
        raise NotImplementedError("setsid unavailable on this platform")
    return real(*args, **options)
os.posix_spawn = spawn"""
    assert start_locally(tmp_path, sabotage) == "works"


@pytest.mark.parametrize(
    ("module", "sabotage", "cause"),
    [
        ("guardian_main", "os.chdir = lambda _: 1 / 0", "could not launch .*: ZeroDivisionError"),
        ("guardian_main", "os._exit(7)", "could not launch .*: its guardian process exited with code 7"),
        ("stack.part", "sys.modules['celery'] = None", "the worker failed .*: ModuleNotFoundError"),
        (
            "-c",
            "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (1500, 1500))",
            "cannot write the settings of the worker",
        ),
    ],
)
def test_a_failed_start_names_its_cause(tmp_path, module, sabotage, cause):
    only_there = f"if any(word.endswith({module!r}) for word in sys.orig_argv):\n    {sabotage}"
    assert re.search(cause, start_locally(tmp_path, only_there))
