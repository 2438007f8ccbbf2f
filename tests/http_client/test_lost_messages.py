"""Each operation takes effect once, whichever of its requests and replies are lost."""

import asyncio
import json
import time

import pytest

from reprieve import AsyncClient, Budget, Client, Unreachable
from reprieve.adapters import call_tool
from reprieve.backends.http import server as asking
from reprieve.toolcalls import reports
from reprieve_scheduler.ledger.keys import key
from tests.api.conftest import connect, ok
from tests.http_client.balancer import each_lost_twice
from tests.support.api_server import TOKEN
from tests.support.cluster import until
from tests.support.gates import gated, sh


@pytest.fixture
def lossy(far, balancer):
    balancer.fate = each_lost_twice()
    yield far
    assert balancer.fates["request"] and balancer.fates["reply"]


def first(*fates, of):
    """What becomes of the first requests whose heads hold that text."""
    left = iter(fates)
    return lambda head: next(left, None) if of in head else None


def test_runs_steps_and_tokens_are_counted_once(lossy, client, tmp_path):
    with lossy.start_run(tmp_path, budget=Budget(steps=5, tokens=1000, reserve=0)) as run:
        for number in (1, 2):
            with run.child() as child, child.step() as step:
                child.spend(100, strict=True)
                assert step.index == 1
            assert (run.remaining().steps, run.remaining().tokens) == (5 - number, 1000 - 100 * number)
        child = run.child()
        assert [each.id for each in client.runs() if each.workspace == str(tmp_path)] == [run.id, child.id]
        assert sh(run, "echo ran >>log; cat log").output == "ran\n"
        assert len(run.land().finished) == 1
        run.conclude("Half done.")
    assert not [each for each in client.runs() if each.workspace == str(tmp_path)]
    with lossy.start_run(resume=run.id) as again:
        assert again.resumed.summary == "Half done."


def test_input_is_typed_once(lossy, run):
    job = run.call("shell", {"command": "cat", "interactive": True}, background=True)
    remote = lossy.attach(run.id)
    assert remote.send(job.id, "same", wait=30).text == "same\n"
    remote.send(job.id, "same", eof=True)
    assert remote.wait(job.id, 30).output == "same\nsame\n"


def test_ctrl_c_is_pressed_once(lossy, run):
    command = "trap 'echo caught' INT; echo up; while [ x$line != xend ]; do read line; done"
    job = run.call("shell", {"command": command, "interactive": True}, until="up")
    lossy.attach(run.id).interrupt(job.id)
    run.send(job.id, "end")
    assert run.wait(job.id, 30).output.count("caught") == 1


def test_a_model_gets_each_ending_once_and_whole(lossy, run):
    job = sh(run, "seq 500", background=True)
    run.completions(30)
    remote = lossy.attach(run.id)
    assert call_tool(remote, "job_list", {}).text.endswith(str(run.get(job.id)))
    assert "499" not in call_tool(remote, "job_list", {}).text


@pytest.mark.parametrize("call_id", [None, "mine"])
def test_a_job_that_ends_while_its_reply_is_lost_is_still_a_completion(far, balancer, run, call_id):
    def fate(head):
        if balancer.fates["reply"]:
            until(run.completions)
        return "reply" if "/calls " in head and not balancer.fates["reply"] else None

    remote, balancer.fate = far.attach(run.id), fate
    job = remote.call("noop", background=True, call_id=call_id)
    assert [job.id] == [each.id for each in run.completions()]


def test_a_model_that_repeats_a_finished_job_gets_its_result_once(run):
    arguments = {"command": "echo $((6 * 7))th", "background": True}
    first = call_tool(run, "shell", arguments, call_id="mine")
    run.completions(0 if "42th" in first.text else 30)
    assert call_tool(run, "shell", arguments, call_id="mine").text.count("42th") == 1


@pytest.mark.parametrize("fate", ["midway", "silence"])
def test_a_call_outlasts_its_clients_patience_while_its_server_is_there(
    far, balancer, run, tmp_path, monkeypatch, fate
):
    for name, seconds in {"PATIENCE": 0.2, "LONGEST_WAIT": 0.1, "_SILENCE": 0.2}.items():
        monkeypatch.setattr(asking, name, seconds)

    def lost_for_a_while(head):
        if "/calls " in head and time.monotonic() < ends:
            return fate
        if time.monotonic() >= ends:
            monkeypatch.undo()
            (tmp_path / "gate").touch()
        return None

    remote, ends, balancer.fate = far.attach(run.id), time.monotonic() + 1, lost_for_a_while
    outcome = remote.call("shell", gated(before="echo ran >>log", after="cat log"), soft=60)
    assert (outcome.output, outcome.promoted) == ("ran\n", False)


def test_a_long_wait_is_made_of_short_requests(far, balancer, run, monkeypatch):
    monkeypatch.setattr(asking, "LONGEST_WAIT", 0.1)
    remote = far.attach(run.id)
    job = remote.call(
        "shell", {"command": "read a; sleep 0.5; cat <<<$a; cat", "interactive": True}, background=True
    )
    assert remote.send(job.id, "once", wait=30).text == "once\n"
    assert remote.wait(job.id, 0.35).output == "once\n"
    assert sum("/send" in head for head in balancer.heads) > 1


def test_a_server_that_stays_away_is_an_error_with_the_call_id(far, balancer, run, monkeypatch):
    monkeypatch.setattr(asking, "PATIENCE", 0.2)
    remote = far.attach(run.id)
    remote.call("noop")
    balancer.fate = lambda head: "reply" if "/calls " in head else "request"
    with pytest.raises(Unreachable, match=f"no answer from {balancer.url}") as raised:
        sh(remote, "echo ran >>log; cat log")
    balancer.fate = lambda _: None
    assert sh(remote, "echo ran >>log; cat log", call_id=raised.value.call_id).output == "ran\n"


def test_only_a_result_that_never_arrived_becomes_a_completion(far, server, shared, run):
    far.attach(run.id).call("noop")
    with connect(server) as api:  # As a client does that is killed before it reads the reply.
        call = {"tool": "noop", "call_id": "made up", "receipt": True}
        id = ok(api.post(f"/runs/{run.id}/calls", json=call))["id"]

    def awaiting_receipt():
        return [each for each in shared.redis.zrange(key("unreceived"), 0, -1) if run.id in each]

    until(lambda: awaiting_receipt() == [id])
    record = json.loads(shared.redis.hget(key("store", run.id), id))
    shared.redis.hset(key("store", run.id), id, json.dumps(record | {"finished": record["finished"] - 60}))
    shared.redis.zadd(key("unreceived"), {id: 0})
    assert [job.id for job in run.completions(30)] == [id]


@pytest.mark.anyio
async def test_an_interruption_cancels_its_call_though_that_is_lost_at_first(balancer, run, tmp_path):
    balancer.fate = first("request", of="/notes")
    async with AsyncClient(url=balancer.url, token=TOKEN) as client:
        remote = await client.attach(run.id)
        calling = asyncio.create_task(remote.call("shell", gated(before="touch began"), call_id="mine"))
        await asyncio.to_thread(until, (tmp_path / "began").exists)
        calling.cancel()
        outcome = await asyncio.to_thread(run.call, "shell", gated(before="touch began"), call_id="mine")
    assert (outcome.status, outcome.error) == ("cancelled", "its caller was interrupted")


@pytest.mark.anyio
async def test_completions_taken_for_an_interrupted_reply_are_put_back(balancer, run):
    job = sh(run, "seq 500", background=True)
    run.completions(30)
    balancer.fate = first("silence", of="/shown")
    async with AsyncClient(url=balancer.url, token=TOKEN) as client:
        remote = await client.attach(run.id)
        taking = asyncio.create_task(reports.take_completions(remote))
        await asyncio.to_thread(until, lambda: balancer.fates["silence"] and not run.completions())
        taking.cancel()
        assert [each.id for each in await remote.completions(30)] == [job.id]


def test_a_taking_that_arrives_after_it_was_given_up_takes_nothing(server, run):
    job = run.call("noop", background=True)
    run.completions(30)
    with connect(server) as api:
        ok(api.post(f"/runs/{run.id}/notes", json={"undelivered": ["late"]}))
        late = api.post(
            f"/runs/{run.id}/completions/take", json={"most": 1}, headers={"Idempotency-Key": "late"}
        )
    assert (ok(late)["outcomes"], [each.id for each in run.completions()]) == ([], [job.id])


def test_a_run_is_abandoned_only_once_nobody_holds_it(server, client, tmp_path):
    def open_runs():
        return [run.id for run in client.runs() if run.workspace == str(tmp_path)]

    with Client(url=server.url, token=TOKEN, abandon_after=3) as far:
        held = far.start_run(tmp_path)
        far.start_run(tmp_path).detach()
        until(lambda: len(open_runs()) < 2, every=0.2)
        assert open_runs() == [held.id]
        held.close()
