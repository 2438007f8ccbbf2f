"""Promotion by what a call is doing, through real workers."""

import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from reprieve import Budget, WaitingOn
from tests.support.cluster import Cluster, until
from tests.support.early_guardian import REAL_GUARDIAN
from tests.support.gates import sh

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the evidence is in /proc")


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("activity")) as stack:
        stack.worker(slots=16, env=REAL_GUARDIAN)
        yield stack


@pytest.fixture
def run(stack, tmp_path):
    os.mkfifo(tmp_path / "queue")
    with stack.client().start_run(tmp_path) as run:
        yield run


def waiting(run, job, kind):
    return until(lambda: (now := run.get(job.id)).waiting_on and now.waiting_on.kind == kind and now)


def test_a_blocked_call_returns_early_unless_it_stated_its_limit_and_is_never_killed(stack, run, tmp_path):
    with stack.client().start_run(tmp_path, budget=Budget(wall=40)) as short, ThreadPoolExecutor(8) as pool:
        calls = [
            pool.submit(sh, run, "cat queue"),
            pool.submit(sh, short, "cat queue"),
            pool.submit(run.call, "whole_text", {"path": "queue"}),
            pool.submit(sh, run, "cat queue", soft=5),
            pool.submit(sh, run, "cat queue", on_soft="kill", hard=5),
            pool.submit(sh, run, "sleep 5 | cat"),
        ]
        blocked, near_its_end, own_tool, stated, killing, sleeping = (call.result() for call in calls)
    for early in (blocked, near_its_end, own_tool):
        assert (early.status, early.promoted_by) == ("running", "soft") and early.ran_s < early.limits.soft
    assert blocked.waiting_on == WaitingOn("pipe", "cat", f"{tmp_path}/queue")
    assert waiting(run, stated, "pipe").waiting_on == blocked.waiting_on
    assert own_tool.to_dict()["waiting_on"] == {
        "kind": "pipe",
        "process": "whole_text",
        "detail": f"{tmp_path}/queue",
    }
    assert stated.queued_s + stated.ran_s > 4.9
    assert (killing.promoted, killing.error, killing.waiting_on) == (False, "it reached its hard limit", None)
    assert (sleeping.status, sleeping.promoted) == ("succeeded", False)


@pytest.mark.parametrize("input", ["interactive", "tty"])
def test_a_job_says_what_it_waits_on_from_prompt_to_end(run, input):
    script = 'for n in 1 2; do echo -n "Name $n: "; read name; done; sleep 600'
    job = run.call("shell", {"command": script, input: True}, soft=60)
    assert job.waiting_on == WaitingOn("input", "bash", "Name 1:") and job.ran_s < 60

    run.send(job.id, "Ada")
    again = waiting(run, job, "input")
    assert again.waiting_on.detail.endswith("Name 2:") and "Name 2:" in again.output

    run.send(job.id, "Grace")
    assert waiting(run, job, "timer").waiting_on == WaitingOn("timer", "sleep")
    assert run.cancel(job.id).waiting_on is None


def test_a_job_that_works_again_waits_on_nothing_and_clients_are_told(stack, run, tmp_path):
    with stack.redis.pubsub(ignore_subscribe_messages=True) as notices:
        notices.psubscribe(f"*{run.id}")

        def next_wait():
            call = json.loads(until(lambda: notices.get_message(timeout=0.1))["data"])["call"]
            return call.get("waiting", {}).get("kind")

        command = "read line; until [ -e gate ]; do :; done"
        job = run.call("shell", {"command": command, "interactive": True})
        assert next_wait() == "input"
        run.send(job.id, "go")
        assert next_wait() is run.get(job.id).waiting_on is None
    (tmp_path / "gate").touch()
    assert run.wait(job.id, 30).status == "succeeded"


def test_a_key_learns_its_usual_silence(run):
    code = "import select, socket; select.select([socket.create_server(('127.0.0.1', 0))], [], [], 4)"
    command = f'{sys.executable} -c "{code}"'
    first = sh(run, command)
    assert first.waiting_on.kind == "listening" and run.wait(first.id, 30).status == "succeeded"
    second = sh(run, command)
    assert (second.status, second.promoted) == ("succeeded", False)


def test_quick_commands_do_not_shorten_a_new_ones_limit(stack, run):
    assert [sh(run, "ls").limits.soft for _ in range(4)] == [50, 50, 50, 15]
    assert sh(run, "ls && date").limits.soft == 50
    rows = json.loads(stack.command("limits", "shell", "--json").stdout)
    assert [row["soft"] for row in rows if row["key"] in (None, "ls")] == [50, 15]


def test_under_quantile_nothing_is_early_but_a_job_still_says_what_it_waits_on(cluster, tmp_path):
    stack = cluster(policy="quantile")
    stack.worker("shell")
    with stack.client(policy="activity").start_run(tmp_path) as run:
        job = run.call("shell", {"command": "read line", "interactive": True}, soft=1.5)
        assert job.queued_s + job.ran_s > 1.4 and waiting(run, job, "input")
