import json
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from reprieve_scheduler.ledger.keys import key
from tests.support.cluster import alive, until
from tests.support.gates import gated, pids_in, printed, running, sh

TALLY = {"tally": "tally", "gate": "gate"}


def test_a_killed_workers_calls_are_retried_or_lost_and_nothing_is_orphaned(cluster, tmp_path):
    stack = cluster(lease=600)  # So only its guardian's word can resolve them.
    doomed = stack.worker("shell", "default")
    with stack.client().start_run(tmp_path) as run, ThreadPoolExecutor() as threads:
        unsafe = threads.submit(sh, run, "setsid sleep 600 & echo $! >>pids; echo partial; wait")
        safe = threads.submit(run.call, "tally_then_wait", TALLY)
        job = run.call("tally_then_wait", TALLY | {"tally": "job"}, background=True)
        for name in ("pids", "tally", "job"):
            pids_in(tmp_path / name)
        until(lambda: stack.redis.keys("*:output:*"))
        family = doomed.descendants()
        doomed.stop(signal.SIGKILL)
        until(lambda: not any(map(alive, family)))
        (tmp_path / "gate").touch()
        successor = stack.worker("shell", "default")

        assert (unsafe.result().status, unsafe.result().output) == ("lost", "partial\n")
        assert doomed.name in unsafe.result().error
        assert (safe.result().value, safe.result().worker) == (2, successor.name)
        assert run.wait(job.id, 30).status == "lost"
    assert len(pids_in(tmp_path / "pids")) == len(pids_in(tmp_path / "job")) == 1


def test_a_worker_frozen_for_lost_after_loses_its_calls_and_cannot_overwrite_them(cluster, tmp_path):
    stack = cluster(lease=2, lost_after=3)
    frozen = stack.worker("shell")
    with stack.client().start_run(tmp_path) as run:
        endless = sh(run, "echo $$ >pids; sleep 600", background=True)
        finishing = running(run, run.call("shell", gated(), background=True))
        [pid] = pids_in(tmp_path / "pids")
        frozen.send(signal.SIGSTOP)
        (tmp_path / "gate").touch()
        # No other worker is alive, so the waiting caller does the sweeping.
        before = [run.wait(job.id, 30) for job in (endless, finishing)]
        until(lambda: not alive(pid))
        frozen.send(signal.SIGCONT)
        assert sh(run, "true").worker == frozen.name
        assert [outcome.status for outcome in before] == ["lost", "lost"]
        assert [run.get(job.id) for job in before] == before and run.completions() == []


def test_the_guardian_keeps_a_frozen_workers_hard_limit(cluster, tmp_path):
    stack = cluster(lease=60)
    frozen = stack.worker("shell")
    with stack.client().start_run(tmp_path) as run:
        job = sh(run, "echo $$ >pids; echo started; sleep 600", background=True, hard=2)
        until(lambda: run.get(job.id).output)
        frozen.send(signal.SIGSTOP)
        until(lambda: not alive(*pids_in(tmp_path / "pids")))
        frozen.send(signal.SIGCONT)
        assert run.wait(job.id, 30).expiry.clock == "tool:shell"


def test_a_frozen_workers_guardian_does_not_hold_a_call_to_the_limit_of_the_one_before(cluster, tmp_path):
    stack = cluster(lease=60)
    frozen = stack.worker("default")
    with stack.client().start_run(tmp_path) as run:
        runner = until(lambda: run.call("whereabouts", hard=1).value)["pid"]
        job = run.call("tally_then_wait", TALLY, background=True)
        pids_in(tmp_path / "tally")
        frozen.send(signal.SIGSTOP)
        time.sleep(3)
        frozen.send(signal.SIGCONT)
        (tmp_path / "gate").touch()
        assert run.wait(job.id, 30).value == 1 and alive(runner)


def test_a_tool_that_ends_in_time_while_its_worker_is_frozen_keeps_its_result(cluster, tmp_path):
    stack = cluster(lease=60)
    frozen = stack.worker("default")
    with stack.client().start_run(tmp_path) as run:
        job = run.call("tally_then_wait", TALLY, background=True, hard=4)
        [runner] = pids_in(tmp_path / "tally")
        frozen.send(signal.SIGSTOP)
        (tmp_path / "gate").touch()
        until(lambda: not alive(runner))
        frozen.send(signal.SIGCONT)
        assert run.wait(job.id, 30).status == "succeeded"


def test_a_worker_survives_its_guardian(cluster, tmp_path):
    stack = cluster()
    worker = stack.worker("shell", "default")
    with stack.client().start_run(tmp_path) as run:
        job = sh(run, "echo $$ >pids; echo started; sleep 600", background=True)
        until(lambda: run.get(job.id).output)
        [guardian] = psutil.Process(worker.pid).children()
        guardian.kill()
        assert run.wait(job.id, 30).status == "lost"
        until(lambda: not alive(*pids_in(tmp_path / "pids")))
        assert sh(run, "true").status == run.call("noop").status == "succeeded"


@pytest.mark.parametrize("keepers_too", [False, True])
def test_a_command_ends_when_its_worker_and_guardian_are_killed_together(cluster, tmp_path, keepers_too):
    stack = cluster()
    worker = stack.worker("shell")
    with stack.client().start_run(tmp_path) as run:
        daemon = "" if keepers_too else "setsid"
        sh(run, f"echo $$ >>pids; {daemon} sleep 600 & echo $! >>pids; wait", background=True)
        pids = pids_in(tmp_path / "pids", 2)
        [guardian] = psutil.Process(worker.pid).children()
        doomed = [worker.pid, guardian.pid, *(keeper.pid for keeper in guardian.children() if keepers_too)]
        for number in (signal.SIGSTOP, signal.SIGKILL):
            for pid in doomed:
                os.kill(pid, number)
        until(lambda: not any(map(alive, pids)))
        run.land()  # Closing would first wait for the dead worker.


def test_a_command_may_close_the_descriptors_it_inherits(run):
    assert (
        sh(run, "exec python3 -c 'import os, time; os.closerange(3, 999); time.sleep(0.2)'").status
        == "succeeded"
    )


def test_ctrl_c_does_not_wait_an_hour_for_a_job_as_sigterm_does(cluster, tmp_path):
    stack = cluster()
    patient, hurried = (stack.worker("shell", wait=False) for _ in range(2))
    patient.until_logged("is ready")
    patient.send(signal.SIGTERM)
    patient.until_logged("draining for up to 3600 s")
    with stack.client().start_run(tmp_path) as run:
        assert patient.process.wait(30) == 0
        job = running(run, sh(run, "sleep 600", background=True))
        assert hurried.stop(signal.SIGINT) == 0
        assert run.get(job.id).status == "lost"


def test_a_slow_guardian_does_not_make_a_finished_command_look_alive(cluster, tmp_path):
    stack = cluster()
    worker = stack.worker("shell")
    with stack.client().start_run(tmp_path) as run:
        job = run.call("shell", gated(before="echo started"), background=True)
        printed(run, job, "started")
        [guardian] = psutil.Process(worker.pid).children()
        guardian.suspend()
        try:
            (tmp_path / "gate").touch()
            done = run.wait(job.id, 30)
        finally:
            guardian.resume()
        assert (done.status, done.left_running) == ("succeeded", None)


def test_a_vanished_message_is_sent_again_and_a_duplicate_does_nothing(cluster, tmp_path):
    stack = cluster()
    with stack.client().start_run(tmp_path) as run:
        jobs = [sh(run, f"echo {name} >>f", background=True) for name in ("vanished", "doubled")]
        stack.redis.rpop("reprieve.shell@")
        [back_lane] = stack.redis.keys("reprieve.shell@?*")
        stack.redis.lpush(back_lane, stack.redis.lindex(back_lane, 0))
        stack.worker("shell")
        assert [run.wait(job.id, 30).status for job in jobs] == ["succeeded"] * 2
    assert sorted((tmp_path / "f").read_text().split()) == ["doubled", "vanished"]


def test_a_pinned_run_stays_on_one_worker_and_hears_when_it_goes(cluster, tmp_path):
    stack = cluster()
    workers = {worker.name: worker for worker in [stack.worker("shell", wait=False) for _ in range(2)]}
    with stack.client().start_run(tmp_path, pin=True) as run:
        with ThreadPoolExecutor(8) as threads:
            [holder] = {outcome.worker for outcome in threads.map(lambda _: sh(run, "true"), range(24))}
        workers.pop(holder).stop()
        told = sh(run, "touch ran")
        assert told.status == "lost" and "is gone" in told.error and not (tmp_path / "ran").exists()
        assert sh(run, "true").worker in workers


def is_draining(stack, worker):
    return json.loads(stack.redis.hget("reprieve:v1:workers", worker.name))["draining"]


def test_a_draining_worker_takes_nothing_new_and_ends_the_rest_truthfully(cluster, tmp_path):
    stack = cluster(drain=600)
    worker = stack.worker("shell")
    with stack.client().start_run(tmp_path) as run:
        names = ("finishes", "cancelled", "outlasts")
        jobs = [running(run, run.call("shell", gated(name), background=True)) for name in names]
        family = worker.descendants()
        worker.send(signal.SIGTERM)
        until(lambda: is_draining(stack, worker))
        late = sh(run, "true", soft=0.5)
        assert late.status == "queued"
        (tmp_path / "finishes").touch()
        assert run.wait(jobs[0].id, 30).status == "succeeded"
        assert run.cancel(jobs[1].id).status == "cancelled"
        assert worker.stop(signal.SIGTERM) == 0
        assert "was shut down" in run.get(jobs[2].id).error and not any(map(alive, family))

        successor = stack.worker("shell", drain=0.2)
        assert run.wait(late.id, 30).worker == successor.name
        overdue = running(run, run.call("shell", gated(), background=True))
        assert successor.stop(signal.SIGTERM) == 0
        assert run.get(overdue.id).status == "lost"


def test_a_rolling_restart_under_load_fails_no_call(cluster, tmp_path):
    stack = cluster()
    worker, stop = stack.worker("shell"), threading.Event()

    def agent(run):
        outcomes = []
        while not stop.is_set():
            outcomes.append(sh(run, "echo x >>f; sleep 0.05", soft=60))
        return outcomes

    client = stack.client()
    with ThreadPoolExecutor(6) as threads:
        agents = [threads.submit(agent, client.start_run(tmp_path)) for _ in range(6)]
        try:
            for _ in range(3):
                old, worker = worker, stack.worker("shell")
                assert old.stop(signal.SIGTERM) == 0
        finally:
            stop.set()
    outcomes = [outcome for each in agents for outcome in each.result()]
    assert {outcome.status for outcome in outcomes} == {"succeeded"}
    assert len({outcome.worker for outcome in outcomes}) >= 3
    assert len((tmp_path / "f").read_text().split()) == len(outcomes)


def test_the_heartbeat_goes_on_after_an_unexpected_error(cluster):
    stack = cluster(lease=1)
    worker, run = stack.worker("shell"), stack.client().start_run(stack.folder)

    def lease_until():
        return json.loads(stack.redis.hget(key("workers"), worker.name))["lease_until"]

    stack.redis.hset(key("held", worker.name), f"call-{run.id}/attempt", "not a count")
    worker.until_logged("a heartbeat failed")
    stack.redis.delete(key("held", worker.name))
    before = lease_until()
    until(lambda: lease_until() > before)
