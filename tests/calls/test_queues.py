import json

from celery import Celery

from reprieve import Budget
from tests.support.cluster import until
from tests.support.gates import gated, running, sh


def waiting(stack, category):
    return sum(stack.redis.llen(name) for name in stack.redis.keys(f"reprieve.{category}*"))


def test_with_no_worker_the_caller_is_told_why_and_the_queue_clock_ends_it(cluster, tmp_path):
    stack = cluster(max_queue=1)
    with stack.client().start_run(tmp_path) as run:
        job = sh(run, "touch ran", soft=0.1)
        assert (job.status, job.promoted) == ("queued", True)
        assert "no worker serves the shell category" in str(job)
        [done] = run.completions(timeout=30)
        assert (done.status, done.expiry.clock, waiting(stack, "shell")) == ("timed_out", "queue:shell", 0)

        assert sh(run, "touch ran", soft=0.1, on_soft="kill").expiry.clock == "queue:shell"
        stack.worker("shell")
        assert sh(run, "ls").output == ""


def test_the_message_is_what_celery_would_send(cluster, tmp_path):
    stack = cluster()
    job = sh(stack.client().start_run(tmp_path), "echo secret", background=True)
    with Celery(broker=stack.url, set_as_current=False) as app:
        app.send_task(
            "reprieve.call", task_id=job.id, shadow="shell", queue="reprieve.shell@", ignore_result=True
        )
    theirs, ours = map(json.loads, stack.redis.lrange("reprieve.shell@", 0, -1))
    for message in (theirs, ours):
        del (
            message["headers"]["origin"],
            message["properties"]["reply_to"],
            message["properties"]["delivery_tag"],
        )
    assert ours == theirs


def test_runs_take_turns_and_a_lone_run_fills_every_slot(cluster, tmp_path):
    stack = cluster()
    client = stack.client()
    flood, second, third = (client.start_run(tmp_path) for _ in range(3))
    for run, letter, count in ((flood, "a", 12), (second, "b", 3), (third, "c", 1)):
        jobs = [sh(run, f"printf {letter} >>order # {n}", soft=30, max_soft=0.001) for n in range(count)]
    assert waiting(stack, "shell") == 16
    # No background places, so that each call keeps the one slot.
    worker = stack.worker("shell", slots=1, background_places=0)
    until(lambda: all(job.done for job in flood.jobs()))
    assert (tmp_path / "order").read_text() == "abcabab" + "a" * 9

    with Celery(broker=stack.url, set_as_current=False) as app:
        app.control.pool_grow(4, destination=[worker.name])
        jobs = [flood.call("shell", gated(), background=True) for _ in range(6)]
        until(lambda: [flood.get(job.id).status for job in jobs].count("running") == 5)
        assert waiting(stack, "shell") == 1
        assert (
            "ok"
            in app.control.pool_shrink(3, destination=[worker.name], reply=True, limit=1, timeout=30)[0][
                worker.name
            ]
        )
    until(lambda: json.loads(stack.redis.hget("reprieve:v1:workers", worker.name))["slots"] == 2)


def test_a_job_frees_its_slot_if_there_is_a_place_and_is_never_killed_for_lack_of_one(cluster, tmp_path):
    stack = cluster(background_places=1)
    stack.worker("shell", slots=1)
    with stack.client().start_run(tmp_path) as run:
        placed = running(run, run.call("shell", gated("first"), soft=0.2))
        assert sh(run, "true").status == "succeeded"
        unplaced = running(run, run.call("shell", gated("second"), soft=0.2))
        blocked = sh(run, "true", soft=0.5)
        assert blocked.status == "queued" and "busy" in str(blocked)
        (tmp_path / "first").touch()
        assert [run.wait(job.id, 30).status for job in (placed, blocked)] == ["succeeded"] * 2
        assert run.get(unplaced.id).status == "running"


def test_limits_on_depth_and_jobs_refuse_at_once(cluster, tmp_path):
    client = cluster(max_jobs=2, max_queue_depth=3).client()
    first, second = client.start_run(tmp_path), client.start_run(tmp_path)
    errors = [sh(run, "true", background=True).error or "" for run in (first, first, first, second, second)]
    assert [bool(error) for error in errors] == [False, False, True, False, True]
    assert "max_jobs" in errors[2] and "max_queue_depth" in errors[4]


def test_a_call_whose_time_went_by_in_the_queue_is_refused_at_claim(cluster, tmp_path):
    stack = cluster(min_useful=599)
    run = stack.client().start_run(tmp_path, budget=Budget(wall=601, reserve=0))
    job = sh(run, "touch ran", background=True)
    until(lambda: run.remaining().seconds < 599)
    stack.worker("shell")
    assert run.wait(job.id, 30).expiry.clock == "insufficient_budget"
    assert job.status == "queued" and not (tmp_path / "ran").exists()


def test_workers_accept_only_workspaces_under_their_roots(cluster, tmp_path):
    (tmp_path / "root").mkdir()
    (tmp_path / "root/out").symlink_to(tmp_path)
    stack = cluster(workspace_roots=[str(tmp_path / "root")])
    stack.worker("shell")
    client = stack.client()
    assert sh(client.start_run(tmp_path / "root"), "true").status == "succeeded"
    assert "outside the worker's workspace_roots" in sh(client.start_run(tmp_path / "root/out"), "true").error
