"""What becomes of results, runs and connections when their client is killed, dropped or interrupted."""

import asyncio
import gc
import os
import signal
import subprocess
import sys
import threading

import psutil
import pytest

from reprieve import Client, UsageError
from reprieve.toolcalls import reports
from reprieve_scheduler.ledger.keys import key
from reprieve_scheduler.redis.link import Link
from tests.support.cluster import alive, until

GATED = "touch began; until [ -e go ]; do sleep 0.02; done; echo through"


def program(shared, code, *arguments):
    argv = [sys.executable, "-W", "ignore", "-c", f"import os, sys, time, reprieve\n{code}", *arguments]
    return subprocess.Popen(argv, env=shared.environment(), stdout=subprocess.PIPE, text=True)


def listeners(shared, run):
    return shared.redis.pubsub_numsub(key("run_channel", run))[0][1]


@pytest.mark.parametrize("killed", ["before the result", "after the result"])
@pytest.mark.redis_only
def test_the_result_of_a_killed_caller_arrives_as_a_completion(shared, run, tmp_path, killed):
    code = "reprieve.Client().attach(sys.argv[1]).call('shell', {'command': sys.argv[2]}, soft=100)"
    with program(shared, code, run.id, GATED) as caller:
        until((tmp_path / "began").exists)
        caller.send_signal(signal.SIGKILL if killed == "before the result" else signal.SIGSTOP)
        (tmp_path / "go").touch()
        until(lambda: not shared.redis.exists(key("unfinished", run.id)))
        caller.kill()
    assert [done.output for done in run.completions(timeout=20)] == ["through\n"]


def test_a_result_that_reached_its_caller_comes_no_second_time(shared, run):
    code = """
import asyncio
async def main():
    await (await reprieve.AsyncClient().attach(sys.argv[1])).call('noop')
asyncio.run(main())
kept = reprieve.Client().attach(sys.argv[1])
kept.call('noop')"""
    with program(shared, code, run.id) as never_closes:
        assert never_closes.wait() == 0
    run.call("noop")
    until(lambda: not [id for id in shared.redis.zrange(key("unreceived"), 0, -1) if run.id in id])
    assert (shared.redis.llen(key("recent", run.id)), run.jobs()) == (3, [])


@pytest.mark.anyio
async def test_completions_that_were_taken_for_an_interrupted_reply_are_there_for_anyone(
    shared, run, monkeypatch
):
    job = run.call("shell", {"command": "seq 500"}, background=True)
    run.completions(timeout=30)
    report = reports.report

    async def interrupted(*given):
        await report(*given)
        raise asyncio.CancelledError

    async with shared.async_client() as client:
        with monkeypatch.context() as patch, pytest.raises(asyncio.CancelledError):
            patch.setattr(reports, "report", interrupted)
            await reports.take_completions(await client.attach(run.id))
    async with shared.async_client() as another:
        assert (await reports.take_completions(await another.attach(run.id))).text == str(run.get(job.id))


@pytest.mark.redis_only
def test_a_forked_helper_keeps_neither_its_parents_run_nor_its_stack(shared, tmp_path):
    code = """
stack = reprieve.local()
private = stack.__enter__()
run = reprieve.Client().start_run()
if not (helper := os.fork()):
    time.sleep(100)
print(run.id, helper, flush=True)
time.sleep(100)"""
    with program(shared, code) as agent:
        run, helper = agent.stdout.readline().split()
        stack = [each.pid for each in psutil.Process(agent.pid).children(True) if each.pid != int(helper)]
        assert listeners(shared, run) == 1 and len(stack) > 2
        agent.kill()
    try:
        until(lambda: not listeners(shared, run) and not any(map(alive, stack)), 20)
    finally:
        os.kill(int(helper), signal.SIGKILL)


def test_a_client_lets_go_of_runs_that_others_closed(shared, client, tmp_path):
    with client.start_run(tmp_path) as parent:
        children = [parent.child() for _ in range(3)]
    again = client.attach(parent.id)
    until(lambda: not any(listeners(shared, run.id) for run in (*children, again)), 20)
    children[0].close()
    assert again.jobs() == []


def test_a_client_that_is_dropped_unclosed_is_released_with_its_last_run(shared, tmp_path):
    before = set(threading.enumerate())
    run = Client(**shared.settings).start_run(tmp_path)
    [thread], id = set(threading.enumerate()) - before, run.id
    gc.collect()
    assert run.call("noop").status == "succeeded"
    del run
    until(lambda: not listeners(shared, id) and not thread.is_alive(), 20)


@pytest.mark.anyio
async def test_so_is_an_async_one(shared, tmp_path):
    id = (await shared.async_client().start_run(tmp_path)).id
    await asyncio.to_thread(until, lambda: not listeners(shared, id), 20)


def test_an_async_client_says_that_it_belongs_to_one_event_loop(shared, tmp_path):
    client = shared.async_client()
    run = asyncio.run(client.start_run(tmp_path))
    for use in (client.tools, client.start_run, run.jobs, lambda: run.call("noop")):
        with pytest.raises(UsageError, match="another event loop"):
            asyncio.run(use())
    asyncio.run(client.close())


@pytest.mark.anyio
@pytest.mark.redis_only
async def test_an_attach_that_is_cancelled_while_it_subscribes_holds_nothing(shared, run, monkeypatch):
    require, subscribed = Link.require, asyncio.Event()

    async def slow_to_subscribe(self, *command, **options):
        reply = await require(self, *command, **options)
        if command[0] == "SUBSCRIBE" and key("run_channel", run.id) in command:
            subscribed.set()
            await asyncio.sleep(100)
        return reply

    monkeypatch.setattr(Link, "require", slow_to_subscribe)
    async with shared.async_client() as client:
        attaching = asyncio.create_task(client.attach(run.id))
        await subscribed.wait()
        attaching.cancel()
        await asyncio.to_thread(until, lambda: listeners(shared, run.id) == 1, 20)


def test_a_job_ends_when_its_runs_keys_have_expired(shared, client, tmp_path):
    run = client.start_run(tmp_path)
    pid = int(run.call("shell", {"command": "echo $$ up; sleep 100"}, until="up").output.split()[0])
    for name in shared.redis.keys(f"*{run.id}*"):
        shared.redis.expireat(name, 1)
    until(lambda: not alive(pid), 20)
    run.detach()
