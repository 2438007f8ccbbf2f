import asyncio
import signal
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from reprieve import NotFound, RunClosed, UsageError
from tests.support.cluster import alive, until
from tests.support.gates import gated, pids_in, printed, running, sh
from tests.support.patching import with_patched_script


def test_a_promoted_call_is_the_same_process_and_completes_once(run, tmp_path):
    job = run.call("shell", gated(before="echo $$ | tee -a pids", after="echo $$"), soft=0.3)
    assert job.promoted and not job.done and job.expiry is None
    [pid] = pids_in(tmp_path / "pids")
    assert run.completions() == []
    (tmp_path / "gate").touch()
    [done] = run.completions(timeout=30)
    assert (done.id, done.status, done.output) == (job.id, "succeeded", f"{pid}\n{pid}\n")
    assert run.get(job.id) == done
    assert run.completions() == [done]
    run.ack(job.id)
    assert run.completions() == []


def test_wait_acknowledges_only_a_final_outcome(run, tmp_path):
    job = run.call("shell", gated(), background=True)
    assert (job.promoted_by, job.limits.hard) == ("request", None)
    assert not run.wait(job.id, 0.05).done
    run.ack(job.id)
    (tmp_path / "gate").touch()
    assert len(run.completions(timeout=30)) == 1
    assert run.wait(job.id).status == "succeeded"
    assert run.completions() == []


def results_with_other_than_one_route(run):
    """Aims calls at their soft limit. A result's route is the call's return, or the completion channel."""

    def race(n):
        return run.call("nap", {"seconds": 0.02}, soft=0.015 + n % 30 / 1000 if n else 30)

    with ThreadPoolExecutor(2) as threads:
        outcomes = list(threads.map(race, range(150)))
    assert {outcome.done for outcome in outcomes} == {True, False}
    until(lambda: all(job.done for job in run.jobs()))
    assert {run.get(outcome.id).status for outcome in outcomes} == {"succeeded"}
    routes = Counter(outcome.id for outcome in [*outcomes, *run.completions()] if outcome.done)
    return [outcome.id for outcome in outcomes if routes[outcome.id] != 1]


def test_a_result_at_the_instant_of_the_soft_limit_takes_one_route(run):
    assert results_with_other_than_one_route(run) == []


def test_a_planted_duplicate_is_seen(cluster, tmp_path):
    duplicate = {"if call.promoted_by then\n    store_completion": "if true then store_completion"}
    stack = cluster()
    stack.worker("default", env=with_patched_script(tmp_path, "lib/transitions", duplicate))
    with stack.client().start_run(tmp_path) as run:
        assert results_with_other_than_one_route(run)


def test_a_result_at_the_instant_of_a_cancel_is_one_outcome(run):
    cancelled = {}
    for n in range(60):
        job = sh(run, f"sleep 0.00{n % 10}", background=True)
        run.wait(job.id, 0) if n % 2 else until(lambda job=job: run.get(job.id).status != "queued", every=0)
        cancelled[job.id] = run.cancel(job.id).status
    assert set(cancelled.values()) <= {"succeeded", "cancelled"}
    assert {job.id: job.status for job in run.jobs()} == cancelled
    assert max(Counter(done.id for done in run.completions()).values()) == 1


def test_a_background_call_keeps_its_hard_limit(run):
    job = sh(run, "sleep 600", background=True, hard=1)
    assert [(done.id, done.status) for done in run.completions(timeout=30)] == [(job.id, "timed_out")]


def test_on_soft_kill_ends_the_call_instead(run):
    running(run, run.call("shell", gated(), background=True))
    outcome = sh(run, "sleep 600", soft=1, on_soft="kill")
    assert (outcome.status, outcome.promoted, outcome.expiry.clock) == ("timed_out", False, "tool:shell")


def test_max_soft_leaves_a_background_call_without_a_hard_limit(run):
    job = run.call("shell", gated(), on_soft="kill", max_soft=1, background=True)
    assert job.limits.hard is None


def test_max_soft_promotes_early_without_killing_early(run):
    job = run.call("shell", gated(), soft=100, on_soft="kill", max_soft=0.1)
    assert job.promoted and (job.limits.soft, job.limits.hard) == (0.1, 100)


def test_an_agent_that_was_away_gets_its_completion_and_no_other_does(shared, run, tmp_path):
    with shared.client() as gone:
        theirs = gone.start_run(tmp_path)
        job = theirs.call("shell", gated(after="echo done"), background=True)
    (tmp_path / "gate").touch()
    with shared.client() as back, back.attach(theirs.id) as again:
        assert [done.output for done in again.completions(timeout=30)] == ["done\n"]
    assert run.completions() == []
    with pytest.raises(NotFound):
        run.get(job.id)
    with shared.client() as later:
        assert sh(later.attach(theirs.id), "true").status == "succeeded"


def test_a_call_id_is_executed_once(run, tmp_path):
    with ThreadPoolExecutor(6) as threads:
        outcomes = list(threads.map(lambda _: sh(run, "echo x >>f; sleep 0.1", call_id="same"), range(6)))
    run.close()
    outcomes.append(sh(run, "echo x >>f; sleep 0.1", call_id="same"))
    assert {(outcome.id, outcome.status) for outcome in outcomes} == {(outcomes[0].id, "succeeded")}
    assert (tmp_path / "f").read_text() == "x\n"
    with pytest.raises(UsageError, match="other arguments") as raised:
        sh(run, "echo y", call_id="same")
    assert raised.value.call_id == "same"
    with pytest.raises(RunClosed):
        sh(run, "true")


def nested(depth):
    value = []
    for _ in range(depth):
        value = [value]
    return value


@pytest.mark.parametrize(
    ("tool", "args", "named"),
    [
        ("read_flie", {}, "did you mean read_file"),
        ("shell", {"cmd": "ls"}, "unknown argument 'cmd'"),
        ("shell", {}, "'command' is a required"),
        ("add", {"a": "one"}, "a: 'one' is not of type"),
        ("mirror", {"point": {"x": 1}}, "point: 'y'"),
        ("shell", {"command": "x" * 5_000_000}, "max_argument_size"),
        ("add", {"a": nested(5000)}, "max_argument_depth"),
        ("add", {"a": float("nan")}, "must be JSON"),
        ("shell", {"command": "\ud800"}, "valid Unicode"),
        ("shell", {"command": "a\0b"}, "NUL"),
        ("shell", "ls", "must be an object"),
    ],
    ids=range(11),
)
def test_a_bad_call_is_refused_with_its_cause(run, tool, args, named):
    outcome = run.call(tool, args)
    assert outcome.status == "refused" and named in outcome.error
    assert run.get(outcome.id) == outcome


@pytest.mark.parametrize("option", [{"soft": -1}, {"hard": "soon"}, {"on_soft": "explode"}, {"call_id": ""}])
def test_a_bad_option_is_misuse(run, option):
    with pytest.raises(UsageError, match=next(iter(option))):
        run.call("noop", **option)


def test_a_workspace_is_checked_on_the_worker(client, tmp_path):
    with client.start_run(tmp_path / "absent") as run:
        assert "not a folder on any worker" in sh(run, "true").error


def test_a_job_says_whether_it_is_working_or_quiet(run):
    busy, quiet = (sh(run, command, background=True) for command in ("while :; do :; done", "sleep 600"))
    seen = until(lambda: (now := run.get(quiet.id)).waiting_on and now)
    assert seen.activity == "quiet" and "is sleeping" in str(seen)
    until(lambda: run.get(busy.id).activity == "working")


def test_the_idle_limit_ends_only_what_stays_quiet(run):
    chatty = sh(run, "while :; do echo .; sleep 0.05; done", background=True, idle=2)
    printed(run, chatty, ".")
    assert sh(run, "sleep 600", idle=2).expiry.clock == "idle:shell"
    assert run.get(chatty.id).status == "running"


def test_repeating_a_running_job_points_to_it(run):
    first, second = (run.call("shell", gated(), soft=0.1) for _ in range(2))
    assert second.same_as == first.id and first.id in str(second)


def test_cancelling_the_waiting_task_cancels_the_call(shared, tmp_path):
    async def interrupted():
        async with shared.async_client() as client, await client.start_run(tmp_path) as run:
            waiting = asyncio.create_task(run.call("shell", gated(before="echo $$ >pids"), call_id="c"))
            [pid] = await asyncio.to_thread(pids_in, tmp_path / "pids")
            waiting.cancel()
            await asyncio.wait([waiting])
            return pid, await run.call("shell", gated(before="echo $$ >pids"), call_id="c")

    pid, outcome = asyncio.run(interrupted())
    assert outcome.status == "cancelled" and not alive(pid)


def test_ctrl_c_cancels_the_call(shared, run, tmp_path):
    program = (
        "import signal, sys, reprieve; signal.signal(signal.SIGINT, signal.default_int_handler);"
        "reprieve.Client().attach(sys.argv[1]).call('shell', {'command': 'echo $$ >pids; sleep 600'})"
    )
    with subprocess.Popen([sys.executable, "-c", program, run.id], env=shared.environment()) as agent:
        [pid] = pids_in(tmp_path / "pids")
        agent.send_signal(signal.SIGINT)
    until(lambda: not alive(pid))


def test_a_closed_client_says_so(shared, tmp_path):
    with shared.client() as client:
        run = client.start_run(tmp_path)
    with pytest.raises(UsageError, match="closed"):
        run.jobs()


def test_ordinary_slips_name_their_cause(shared, run):
    outcome, client = sh(run, "true", soft=60), shared.client()
    for method in (run.get, run.wait, run.ack, run.cancel, run.output, client.attach):
        with pytest.raises(UsageError, match="an id is text, not Outcome"):
            method(outcome)
    with pytest.raises(UsageError, match="an id is text, not Run"):
        client.start_run(resume=run)
    with pytest.raises(UsageError, match="budget must be a Budget"):
        client.start_run(budget=300)
    with pytest.raises(UsageError, match="timeout: 'soon' is not a duration"):
        run.completions(timeout="soon")
    assert run.wait(outcome.id, timeout="5s").done and run.completions(timeout="0.01s") == []


def test_acknowledging_a_large_result_does_not_fetch_it(shared, run):
    job = run.call("letters", {"count": 3_000_000}, background=True)
    run.completions(timeout=30)
    before = shared.redis.info("stats")["total_net_output_bytes"]
    run.ack(job.id)
    assert shared.redis.info("stats")["total_net_output_bytes"] - before < 1_000_000
    assert run.completions() == []
