import signal
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from reprieve import NewerFormat, Unreachable
from reprieve_scheduler.dispatch.dispatcher import Dispatcher
from reprieve_scheduler.ledger.keys import FORMAT
from tests.support.cluster import Cluster, alive, until
from tests.support.gates import gated, pids_in, running, sh

SLOTS = 2


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("outages"), background_places=0) as stack:
        stack.only_worker = stack.worker("shell", slots=SLOTS)
        yield stack


@pytest.fixture
def run(stack, tmp_path):
    with stack.client().start_run(tmp_path) as run:
        yield run


def assert_full_capacity(run):
    for job in [run.call("shell", gated("never"), background=True) for _ in range(SLOTS)]:
        running(run, job)


def test_cut_connections_cost_neither_a_result_nor_capacity(stack, run, tmp_path):
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(
            run.call, "shell", gated(before="echo $$ >>pids", after="echo done"), soft=60
        )
        pids_in(tmp_path / "pids")
        for kind in ("normal", "pubsub", "normal"):
            stack.redis.client_kill_filter(_type=kind)
        (tmp_path / "gate").touch()
        assert (waiting.result().output, waiting.result().promoted) == ("done\n", False)
    assert len(pids_in(tmp_path / "pids")) == 1
    assert_full_capacity(run)


def test_limits_fire_during_an_outage_and_results_arrive_after_it(stack, run, tmp_path):
    limited = sh(run, "echo $$ >pids; sleep 600", background=True, hard=2)
    finishing = running(run, run.call("shell", gated(after="echo done; touch ended"), background=True))
    [pid] = pids_in(tmp_path / "pids")
    stack.stop_redis()
    (tmp_path / "gate").touch()
    until(lambda: (tmp_path / "ended").exists() and not alive(pid))
    for _ in range(3):
        stack.start_redis()
        stack.stop_redis()
    stack.start_redis()
    assert run.wait(limited.id, 30).expiry.clock == "tool:shell"
    assert run.wait(finishing.id, 30).output == "done\n"
    assert_full_capacity(run)


def test_a_healthy_job_outlives_an_outage_longer_than_its_lease(stack, run, tmp_path):
    job = running(run, run.call("shell", gated(), background=True))
    stack.stop_redis()
    for _ in range(2):  # Each waits for the 5 s timeout, and a lease is 4 s.
        with pytest.raises(Unreachable, match="cannot reach Redis"):
            run.get(job.id)
    stack.start_redis()
    assert sh(run, "true").status == "succeeded"
    (tmp_path / "gate").touch()
    assert run.wait(job.id, 30).status == "succeeded"


def test_a_silent_redis_gives_an_error_and_the_retried_call_runs_once(stack, run, tmp_path):
    sh(run, "true")
    stack.server.send(signal.SIGSTOP)
    try:
        with pytest.raises(Unreachable, match="no answer") as raised:
            sh(run, "echo x >>f", soft=0.5)
    finally:
        stack.server.send(signal.SIGCONT)
    assert run.wait(sh(run, "echo x >>f", call_id=raised.value.call_id).id, 30).status == "succeeded"
    assert (tmp_path / "f").read_text() == "x\n"


def test_a_waiting_caller_is_released_when_redis_pauses(stack, run, tmp_path):
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(run.call, "shell", gated(before="echo $$ >pids"), soft=2)
        pids_in(tmp_path / "pids")
        stack.redis.client_pause(60_000, all=False)
        try:
            error = waiting.exception()
        finally:
            stack.redis.client_unpause()
    assert isinstance(error, Unreachable)
    (tmp_path / "gate").touch()
    recovered = run.call("shell", gated(before="echo $$ >pids"), call_id=error.call_id)
    assert run.wait(recovered.id, 30).status == "succeeded"


def test_time_lost_in_submitting_counts_against_the_soft_limit(run, monkeypatch):
    submit, lost = Dispatcher.submit, []

    async def submit_for_an_hour(dispatcher, request):
        lost.append(3600)
        return await submit(dispatcher, request)

    monkeypatch.setattr(Dispatcher, "submit", submit_for_an_hour)
    for module in ("reprieve.backends.redis.calls", "reprieve_scheduler.dispatch.waiting"):
        monkeypatch.setattr(f"{module}.time", SimpleNamespace(monotonic=lambda: time.monotonic() + sum(lost)))
    assert run.call("shell", gated("never"), soft=1000).promoted_by == "soft"


def test_a_full_redis_refuses_new_work_and_lets_the_rest_be_read_and_cancelled(stack, run, tmp_path):
    job = running(run, run.call("shell", gated(after="echo done"), background=True))
    unwanted = running(run, sh(run, "while echo more; do sleep 0.05; done", background=True))
    stack.redis.config_set("maxmemory", 1)
    try:
        with pytest.raises(Unreachable, match="out of memory"):
            sh(run, "touch ran", soft=1)
        (tmp_path / "gate").touch()
        assert [each.id for each in run.completions(timeout=30)] == [job.id]
        assert run.wait(job.id, 30).output == "done\n"
        assert run.cancel(unwanted.id).status == "cancelled"
        status = stack.command("status").stdout
        assert "Redis is out of memory" in status and f"{stack.only_worker.name} is ready" in status
    finally:
        stack.redis.config_set("maxmemory", 0)
    assert not (tmp_path / "ran").exists()


def test_workers_publish_again_after_redis_loses_everything(stack, tmp_path):
    forgotten = stack.client().start_run(tmp_path)
    sh(forgotten, "echo $$ >pids; sleep 600", background=True)
    [pid] = pids_in(tmp_path / "pids")
    stack.redis.flushall()
    until(lambda: not alive(pid) and stack.client().tools())
    assert sh(stack.client().start_run(tmp_path), "true").status == "succeeded"


def test_data_of_a_newer_format_is_refused(cluster):
    stack = cluster()
    stack.redis.set("reprieve:format", FORMAT + 1)
    with pytest.raises(NewerFormat, match=rf"format {FORMAT + 1}.*upgrade"):
        stack.client().start_run()
    refused = stack.command("worker")
    assert refused.returncode == 2 and "upgrade" in refused.stderr
    assert stack.redis.keys() == ["reprieve:format"]


def test_a_worker_migrates_older_data_when_its_workers_have_gone_and_leaves_newer_data(cluster, tmp_path):
    stack = cluster()
    stack.redis.set("reprieve:format", 1)
    stack.redis.hset("reprieve:v1:workers", "old", '{"name":"old","serves":{},"lease":4,"lease_until":9e9}')
    with pytest.raises(Unreachable, match=r"format 1.*start one of this release"):
        stack.client().start_run()
    worker = stack.worker("shell", wait=False)
    worker.until_logged("waiting for old to stop")
    assert stack.redis.get("reprieve:format") == "1"
    stack.redis.hdel("reprieve:v1:workers", "old")
    worker.until_logged("is ready")
    job = stack.client().start_run(tmp_path).call("shell", {"command": "echo $$ up; sleep 99"}, until="up")
    stack.redis.set("reprieve:format", FORMAT + 1)
    assert worker.process.wait(60) == 2 and "upgrade Reprieve here" in worker.log
    assert not alive(int(job.output.split()[0]))
