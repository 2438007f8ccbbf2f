"""Results reach a run's completion channel, and every one of them leaves it."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from reprieve_scheduler.ledger.keys import key
from tests.api.conftest import connect, ok
from tests.api.test_http import events, raw
from tests.support.cluster import until


@pytest.fixture
def api(server):
    with connect(server) as api:
        yield api


def test_a_call_whose_connection_drops_while_it_is_queued_becomes_a_job(api, shared, run, tmp_path):
    call = {"tool": "shell", "args": {"command": "echo ran"}, "soft": 100}
    with ThreadPoolExecutor(8) as pool:
        for n in range(8):
            pool.submit(
                run.call, "shell", {"command": f"touch {n}; until [ -e go ]; do sleep 0.1; done"}, soft=99
            )
        try:
            until(lambda: len(list(tmp_path.iterdir())) == 8)
            with raw(api, "POST", f"/runs/{run.id}/calls", json.dumps(call).encode()):
                until(lambda: shared.redis.scard(key("unfinished", run.id)) == 9)
            assert [job.status for job in until(run.jobs)] == ["queued"]
        finally:
            (tmp_path / "go").touch()
    assert [job["output"] for job in ok(api.get(f"/runs/{run.id}/completions?timeout=30"))] == ["ran\n"]


def test_an_event_stream_gives_every_completion_however_many_wait(api, shared, run):
    first = run.call("noop", background=True).id
    run.completions(timeout=30)
    record, ids = shared.redis.hget(key("store", run.id), first), [f"{n}-{run.id}" for n in range(1100)]
    shared.redis.hset(key("store", run.id), mapping={id: record.replace(first, id) for id in ids})
    shared.redis.zadd(key("completions", run.id), dict.fromkeys(ids, 1))
    with events(api, f"/runs/{run.id}", timeout=0) as stream:
        assert {data.get("id") for _, data in stream} == {first, *ids, None}
