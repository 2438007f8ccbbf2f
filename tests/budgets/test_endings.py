import json

import pytest

from reprieve import Budget, Expired, NotFound, RunClosed, UsageError
from tests.support.cluster import alive, until
from tests.support.gates import gated, pids_in, printed, running, sh


def test_a_landing_sums_up_and_a_new_run_starts_from_it(client, tmp_path):
    with client.start_run(tmp_path, budget=Budget(steps=1, wall=600), agent="triage") as run:
        with run.step():
            done = sh(run, "mkdir sub; cd sub; echo found it")
            job = sh(run, "echo $$ >pids; echo halfway; sleep 600", background=True)
            refused = run.call("no_such_tool")
            printed(run, job, "halfway")
        with pytest.raises(Expired), run.step():
            pass
        landing = run.land()
        until(lambda: not alive(*pids_in(tmp_path / "sub/pids")))
        assert run.call("noop").status == "refused" and run.completions() == []
        run.conclude("Half done.")

    assert landing.expiry.clock == "run_step_cap" and landing.partial and landing.seconds_left > 0
    groups = (landing.finished, landing.unfinished, landing.refused)
    assert [[call.id for call in group] for group in groups] == [[done.id], [job.id], [refused.id]]
    assert landing.unfinished[0].output == "halfway\n"
    assert all(text in landing.prompt for text in ("run_step_cap", "found it", "halfway", "no_such_tool"))

    with client.start_run(resume=run.id) as resumed:
        assert (resumed.agent, resumed.resumed.summary) == ("triage", "Half done.")
        assert "Half done." in resumed.resumed.briefing and "halfway" in resumed.resumed.briefing
        assert sh(resumed, "pwd").output == f"{tmp_path}/sub\n"


def test_a_run_can_land_with_budget_to_spare(client, run):
    with pytest.raises(UsageError, match="land"):
        client.start_run(resume=run.id)
    job = running(run, run.call("shell", gated(), background=True))
    landing = run.land()
    assert landing.expiry is None and [(call.id, call.status) for call in landing.unfinished] == [
        (job.id, "cancelled")
    ]


def test_a_quiet_call_that_the_run_stops_counts_as_a_hang(shared, client, tmp_path):
    with client.start_run(tmp_path) as run:
        hung = run.call("shell", {"command": "mkfifo f; cat f"}, soft=0.2)
        busy = sh(run, "while :; do echo .; sleep 0.02; done", soft=0.2)
        server = sh(run, "sleep 600", background=True)
        until(lambda: (run.get(hung.id).quiet_s or 0) > 2)
        run.land()
    rows = [
        json.loads(entry["call"])
        for _, entry in shared.redis.xrevrange("reprieve:v1:history", count=50)
        if "call" in entry
    ]
    hangs = {row[0]: row[14] for row in rows}
    assert [hangs[job.id] for job in (hung, busy, server)] == [True, False, False]


def test_a_named_run_is_found_until_it_closes(client, tmp_path):
    first = client.start_run(tmp_path, name=str(tmp_path))
    assert client.start_run(tmp_path, name=str(tmp_path)).id == first.id
    first.close()
    assert client.start_run(tmp_path, name=str(tmp_path)).id != first.id


def test_a_run_nobody_holds_is_closed_and_later_forgotten(cluster, tmp_path):
    stack = cluster(abandon_after=3, retention=2)
    stack.worker("shell")
    held = stack.client().start_run(tmp_path)
    with stack.client() as leaving:
        left = leaving.start_run(tmp_path)
        sh(left, "echo $$ >pids; seq 10000; sleep 600", background=True)
        [pid] = pids_in(tmp_path / "pids")
    until(lambda: not alive(pid))
    until(lambda: not stack.redis.keys(f"*{left.id}*"))
    with pytest.raises(NotFound):
        stack.client().attach(left.id)
    assert sh(held, "true").status == "succeeded"
    held.close()
    with pytest.raises(RunClosed):
        sh(held, "true")
