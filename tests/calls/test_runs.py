import json

import pytest

from reprieve import Budget, UsageError
from reprieve_scheduler.ledger.keys import key

ASKED = {"agent": "a", "env": {"A": "1", "B": "2"}, "budget": Budget(wall="1h"), "pin": True}


@pytest.fixture
def named(client, tmp_path):
    with client.start_run(tmp_path, name=str(tmp_path), **ASKED) as run:
        yield run


def test_a_named_run_is_returned_if_nothing_stated_differs(client, named, tmp_path, caplog):
    same = ASKED | {"workspace": tmp_path, "env": {"B": "2", "A": "1"}, "budget": Budget(wall=3600)}
    assert client.start_run(name=named.name, **same).id == client.start_run(name=named.name).id == named.id
    assert not caplog.messages


@pytest.mark.parametrize("other", [{"workspace": "/"}, {"env": {}}, {"pin": False}], ids=str)
def test_a_named_run_that_would_work_otherwise_than_asked_is_an_error(client, named, other):
    with pytest.raises(UsageError, match=f"already open as {named.id}, with another {next(iter(other))}"):
        client.start_run(name=named.name, **other)


@pytest.mark.parametrize("other", [{"agent": "b"}, {"budget": Budget(steps=3)}], ids=["agent", "budget"])
def test_a_named_run_keeps_its_agent_and_budget_with_a_warning(client, named, caplog, other):
    assert client.start_run(name=named.name, **other).id == named.id
    assert caplog.messages == [
        f"run {named.name!r} is already open as {named.id}, and keeps its own {next(iter(other))}"
    ]


def test_a_workspace_with_a_nul_is_an_error(client):
    with pytest.raises(UsageError, match="workspace holds a NUL"):
        client.start_run("/tmp/a\0b")


def test_a_call_that_trips_its_worker_after_the_claim_says_why(shared, run):
    record = json.loads(shared.redis.get(key("run", run.id)))
    shared.redis.set(key("run", run.id), json.dumps(record | {"workspace": "/tmp/a\0b"}), keepttl=True)
    outcome = run.call("shell", {"command": "true"})
    assert outcome.status == "refused" and "null" in outcome.error


@pytest.mark.parametrize("given", [{"env": {"HUGE": "x" * 2**21}}, {"name": "x" * 5000}], ids=["env", "name"])
def test_a_run_that_would_weigh_on_redis_is_refused(client, tmp_path, given):
    with pytest.raises(UsageError, match=f"{next(iter(given))} is .*over"):
        client.start_run(tmp_path, **given)
