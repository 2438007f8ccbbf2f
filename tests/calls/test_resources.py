"""`resources`: what a run may hold on one host."""

import subprocess
import sys

import pytest

from reprieve_scheduler.errors import SettingsError
from reprieve_scheduler.settings.model import Settings
from tests.calls.test_usage import HOLD, MB, python
from tests.support.cluster import Cluster, alive, until
from tests.support.early_guardian import REAL_GUARDIAN
from tests.support.hosts import can_make_hosts

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the figures come from /proc")

SIGNALLING = (
    "import sys, time; held = b'x' * (int(sys.argv[1]) << 20); print('held', flush=True); time.sleep(60)"
)


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    folder = tmp_path_factory.mktemp("resources")
    with Cluster(
        folder,
        resources={"memory": "200MB", "processes": 30},
        tenants={"blue": {"resources": {"memory": "400MB"}}},
        sandbox={"enabled": False},
        workspace_roots=[str(folder)],
        policy="quantile",
        tool_modules=["tests.support.greedy_tools"],
    ) as stack:
        stack.worker("shell"), stack.worker("default", env=REAL_GUARDIAN)
        yield stack


@pytest.fixture(scope="module")
def start(stack):
    client, workspace = stack.client(), stack.folder / "work"
    workspace.mkdir()
    return lambda: client.start_run(workspace)


@pytest.fixture
def run(start):
    with start() as run:
        yield run


def sh(run, command, **options):
    return run.call("shell", {"command": command}, soft=60, **options)


def hold(run, megabytes):
    job = sh(run, python(SIGNALLING, megabytes), until="held")
    assert job.status == "running", job
    return job


def test_processes_that_together_pass_the_limit_end_their_call_and_no_other_runs(run, start):
    with start() as other:
        bystander = hold(other, 150)
        outcome = sh(run, f"for n in 1 2 3 4; do {python(HOLD, 70, 60)} & echo $!; done; wait")
        assert outcome.status == "failed" and "limit of 200 MB (resources.memory)" in str(outcome)
        assert outcome.usage.peak_memory > 200 * MB
        assert not any(alive(int(pid)) for pid in outcome.output.split()[:4])
        assert other.get(bystander.id).status == "running" and sh(run, "echo on").output == "on\n"


@pytest.mark.parametrize(
    "sharing",
    [
        "held = b'x' * (120 << 20); os.fork(); os.fork(); time.sleep(0.7)",
        "held = mmap.mmap(-1, 120 << 20); os.fork(); os.fork(); held.find(b'x'); time.sleep(0.7)",
        # Opening the FIFO holds the child between vfork and exec.
        "held = b'x' * (120 << 20); os.mkfifo('slow'); os.system('(sleep 0.7; : >slow; rm slow) &'); "
        "os.posix_spawnp('true', ['true'], {}, file_actions=[(os.POSIX_SPAWN_OPEN, 0, 'slow', 0, 0)])",
        "held = b'x' * (120 << 20); [os.wait() if os.fork() else os._exit(0) for _ in range(20)]",
    ],
)
def test_shared_pages_count_once(run, sharing):
    outcome = sh(run, python(f"import mmap, os, time; {sharing}"))
    assert outcome.status == "succeeded" and 120 * MB <= outcome.usage.peak_memory < 160 * MB, outcome


@pytest.mark.parametrize(
    "growing",
    [
        "held = bytearray(80 << 20); os.fork(); os.fork(); time.sleep(0.3); held[::4096] = bytes(20480)",
        "held = mmap.mmap(-1, 300 << 20); held.find(b'x')",
    ],
)
def test_pages_that_forks_make_their_own_and_shared_memory_count(run, growing):
    outcome = sh(run, python(f"import mmap, os, time; {growing}; time.sleep(60)"))
    assert "resources.memory" in outcome.error


def test_the_largest_call_of_a_run_and_its_children_goes_even_if_another_tips_it_over(run):
    largest, child = hold(run, 140), run.child()
    smaller = hold(child, 80)
    ended = run.wait(largest.id)
    assert ended.status == "failed" and "other calls and jobs held" in ended.error
    assert child.get(smaller.id).status == "running"


def test_processes_that_a_call_left_running_count_and_are_stopped(run):
    left = sh(run, f"setsid {python(HOLD, 140, 60)} &").left_running
    smaller = hold(run, 80)
    assert "resources.memory" in run.wait(left).error and run.get(smaller.id).status == "running"


def test_calls_on_two_workers_of_a_host_are_summed(run):
    command = hold(run, 130)
    tool = run.call("keep", {"megabytes": 100, "seconds": 60}, background=True)
    ended = run.wait(command.id)
    assert "resources.memory" in ended.error
    assert (still := run.get(tool.id)).status == "running" and still.worker != ended.worker


def test_a_python_tool_is_stopped_and_the_next_is_not(run):
    assert "resources.memory" in run.call("keep", {"megabytes": 250, "seconds": 60}).error
    assert run.call("keep", {"megabytes": 150, "seconds": 0.3}).status == "succeeded"


def test_a_runner_is_excused_only_its_own_share_of_what_it_shares():
    code = """
import os
from reprieve_workers.processes.memory import MemoryGauge
from reprieve_workers.processes.usage import OwnUsage
shared = b"x" * (60 << 20)
if os.fork():
    os.wait()
else:
    print(OwnUsage().figures()[2] - MemoryGauge().calibrate([os.getpid()]))"""
    assert abs(int(subprocess.check_output([sys.executable, "-c", code]))) < 2 * MB


def test_what_a_runner_keeps_is_excused_only_while_it_keeps_it(run):
    run.call("cache", {"megabytes": 120})
    assert run.call("keep", {"megabytes": 120, "seconds": 0.3}).status == "succeeded"
    run.call("cache", {"megabytes": 0})
    assert "resources.memory" in str(run.call("keep", {"megabytes": 250, "seconds": 5}, soft=60).error)


def test_too_many_processes_end_their_call_though_they_ignore_term(run):
    assert sh(run, "for n in {1..25}; do sleep 0.5 & done; wait").status == "succeeded"
    outcome = sh(run, "trap '' TERM; for n in {1..60}; do sleep 60 & echo $!; done; wait")
    assert outcome.status == "failed" and "limit of 30 (resources.processes)" in str(outcome)
    until(lambda: not any(alive(int(pid)) for pid in outcome.output.split() if pid.isdigit()))


def test_a_tenants_limit_outranks_the_general_one_key_by_key(stack):
    (workspace := stack.folder / "blue").mkdir(exist_ok=True)
    with stack.client(tenant="blue").start_run(workspace) as run:
        assert sh(run, python(HOLD, 250, 0.3)).status == "succeeded"
        assert "resources.processes" in sh(run, "for n in {1..40}; do sleep 60 & done; wait").error


def test_a_size_that_lacks_its_unit_is_refused():
    with pytest.raises(SettingsError, match=r"resources.memory.*4,096 bytes is too little"):
        Settings(resources={"memory": 4096})


@pytest.mark.skipif(not can_make_hosts(), reason="unshare cannot make namespaces here")
def test_limits_and_usage_hold_in_the_sandbox(cluster, tmp_path):
    stack = cluster(
        resources={"memory": "100MB", "processes": 30}, sandbox={"enabled": True, "network": False}
    )
    stack.worker("shell")
    run, hold = stack.client().start_run(tmp_path), "(head -c 40M /dev/zero; sleep {}) | tail"
    quick = sh(run, f"{hold.format(0)} | wc -c; cat /proc/self/oom_score_adj")
    assert quick.output.split()[1] == "1000" and 40 * MB < quick.usage.peak_memory < 60 * MB
    assert "resources.memory" in sh(run, f"for n in 1 2 3 4; do {hold.format(60)} & done; wait").error
    assert "resources.processes" in sh(run, "for n in {1..40}; do sleep 60 & done; wait").error
