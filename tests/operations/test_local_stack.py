import os
import re
import signal
import stat
import subprocess
import sys
from contextlib import suppress
from itertools import takewhile

import httpx
import psutil

from reprieve import Client, local
from reprieve_scheduler.settings.stack_directory import advertise, find_socket, state_folder
from tests.support.cluster import REPRIEVE, Service, alive, clean_environment, free_port, until
from tests.support.gates import pids_in, sh


def command(*arguments, cwd, **variables):
    env = clean_environment() | variables
    return subprocess.run([*REPRIEVE, *arguments], cwd=cwd, env=env, capture_output=True, text=True)


def part(stack, word):
    for pid in stack.descendants():
        with suppress(psutil.NoSuchProcess):  # Any other may end while we look.
            if word in " ".join(psutil.Process(pid).cmdline()):
                return psutil.Process(pid)
    raise AssertionError(f"no process of the stack runs {word}")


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
            sh(run, "echo $$ >pids; sleep 600", background=True)
            pids_in(tmp_path / "pids")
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


def test_local_stops_everything_afterwards(tmp_path):
    with local() as client:
        sh(client.start_run(tmp_path), "echo $$ >pids; sleep 600", background=True)
        [pid] = pids_in(tmp_path / "pids")
        [*_, root] = takewhile(lambda each: each.pid != os.getpid(), psutil.Process(pid).parents())
        family = [root.pid, *(each.pid for each in root.children(recursive=True))]
    assert pid in family and not any(map(alive, family))


def test_a_private_stack_ends_with_a_program_that_is_killed(tmp_path):
    script = "import reprieve, time\nwith reprieve.local(): print('up', flush=True); time.sleep(600)"
    program = Service([sys.executable, "-c", script], tmp_path, clean_environment())
    program.until_logged("up")
    family = program.descendants()
    program.stop(signal.SIGKILL)
    assert until(lambda: not any(map(alive, family)))


def test_the_demo_goes_as_told(tmp_path):
    done = command("demo", cwd=tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "by the clock tool:shell" in done.stdout
