"""What a call is said to have used."""

import json
import os
import subprocess
import sys

import pytest

from reprieve import Usage
from reprieve_workers.processes import memory
from tests.support.cluster import until

MB = 2**20
HOLD = "import sys, time; held = b'x' * (int(sys.argv[1]) << 20); time.sleep(float(sys.argv[2]))"
BURN = "import time\nwhile time.process_time() < 0.3: pass"

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the figures come from /proc")


def python(code, *arguments):
    return f'{sys.executable} -S -c "{code}" {" ".join(map(str, arguments))}'


def usage_of(run, command):
    outcome = run.call("shell", {"command": command}, soft=60)
    assert outcome.status == "succeeded", outcome
    return outcome.usage


@pytest.mark.parametrize("size", [20, 120])
def test_a_quick_command_has_its_own_peak_and_not_its_keepers_or_the_last_commands(run, size):
    assert size * MB < usage_of(run, python(HOLD, size, 0)).peak_memory < (size + 15) * MB
    tiny = usage_of(run, "true")
    assert 0 < tiny.peak_memory < 5 * MB and 0 < tiny.cpu_s < 0.05


def test_the_peak_is_the_sum_of_processes_that_live_together(cluster, tmp_path):
    stack = cluster()  # The shared worker may have spent its time for readings on other tests.
    stack.worker("shell")
    run = stack.client().start_run(tmp_path)
    command = f"for n in 1 2 3 4; do {python(HOLD, 30, 2)} & done; wait"
    assert 120 * MB < usage_of(run, command).peak_memory < 150 * MB


def test_what_a_process_gains_while_it_is_measured_is_not_lost(monkeypatch):
    code = "print(flush=True); input(); held = b'x' * (40 << 20); print(flush=True); input()"
    with subprocess.Popen(
        [sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as grower:
        grower.stdout.readline()
        gauge, read_proc = memory.MemoryGauge(), memory.read_proc

        def read_and_let_it_grow(path):
            content = read_proc(path)
            if path.endswith("smaps_rollup"):
                os.write(grower.stdin.fileno(), b"\n")
                grower.stdout.readline()
            return content

        monkeypatch.setattr(memory, "read_proc", read_and_let_it_grow)
        before = gauge.calibrate([grower.pid])
        gained = gauge.read([grower.pid]) - before
        grower.kill()
    assert 38 * MB < gained < 42 * MB


def test_cpu_is_that_of_all_the_commands_processes_and_not_its_wait(run):
    assert 0.6 <= usage_of(run, f"{python(BURN)} & {python(BURN)}; wait; sleep 0.5").cpu_s < 0.8


def test_what_a_command_leaves_running_is_counted_as_its_job(run, tmp_path):
    outcome = run.call("shell", {"command": f"(until [ -e go ]; do sleep 0.1; done; {python(BURN)}) &"})
    (tmp_path / "go").touch()
    assert outcome.usage.cpu_s < 0.1 and run.wait(outcome.left_running).usage.cpu_s >= 0.3


def test_a_cancelled_command_is_counted_to_its_end(run, tmp_path):
    code = f"{BURN}\nheld = b'x' * (80 << 20); open('done', 'w'); time.sleep(60)"
    job = run.call("shell", {"command": f"{python(code)}; true"}, background=True)
    assert job.usage is None
    until((tmp_path / "done").exists)
    run.cancel(job.id)
    usage = run.wait(job.id).usage
    assert usage.cpu_s >= 0.3 and usage.peak_memory > 80 * MB


def test_a_python_tool_is_not_charged_for_its_runners_earlier_calls(run):
    large = run.call("hoard", {"megabytes": 120}).usage
    small = run.call("hoard", {"megabytes": 1}).usage
    assert large.peak_memory - small.peak_memory > 100 * MB and 0 < small.cpu_s < large.cpu_s


def test_the_command_line_gives_the_same_figures(run, shared):
    outcome = run.call("shell", {"command": "true"})
    printed = shared.command("wait", outcome.id, "--json")
    assert Usage(**json.loads(printed.stdout)["usage"]) == outcome.usage


def test_every_process_of_a_tool_is_the_kernels_first_choice_when_memory_runs_out(run):
    assert run.call("shell", {"command": "cat /proc/{self,$$}/oom_score_adj"}).output.split() == ["1000"] * 2
