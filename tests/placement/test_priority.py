import os

import pytest

from reprieve import UsageError
from tests.support.cluster import Cluster, until

HOLD = {"command": "mktemp began-XXXXXX; until [ -e go ]; do sleep 0.05; done"}


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    folder = tmp_path_factory.mktemp("priority")
    settings = {"tenants": {"batch": {"priority": "low"}}, "sandbox": {"enabled": False}}
    with Cluster(folder, workspace_roots=[folder], background_places=0, **settings) as stack:
        stack.worker("shell", "default", slots=2)
        yield stack


def hold(run, calls):
    """With no background places, a job keeps its slot."""
    return [run.call("shell", HOLD, background=True).id for _ in range(calls)]


def running(run):
    return sum(job.status == "running" for job in run.jobs())


@pytest.mark.parametrize("how", ["asked", "inherited", "tenant's"])
def test_low_calls_fill_every_slot_and_normal_ones_get_as_many_more(stack, how):
    client, folder = stack.client(), stack.folder / "batch" / how
    folder.mkdir()
    options = {"tenant": "batch", "priority": "normal"} if how == "tenant's" else {"priority": "low"}
    with client.start_run(folder, **options) as top, client.start_run(folder) as person:
        batch = top.child() if how == "inherited" else top
        low = hold(batch, 4)
        until(lambda: running(batch) == 2)
        assert person.call("shell", {"command": "echo now"}, soft=60).output == "now\n"
        normal = hold(person, 3)
        until(lambda: running(person) == 2)
        assert [running(batch), person.get(normal[-1]).status] == [2, "queued"]
        assert batch.get(low[-1]).queued_because == "its priority is low, and no slot is free"
        batch.cancel(low[0])
        person.cancel(normal[0])
        until(lambda: person.get(normal[-1]).status == "running")
        assert running(batch) == 1
        (folder / "go").touch()
        assert {batch.wait(id, 60).status for id in low[1:]} == {"succeeded"}


@pytest.mark.parametrize("priority", ["low", "normal"])
def test_a_low_call_runs_at_a_lower_cpu_priority(stack, priority):
    with stack.client().start_run(stack.folder, priority=priority) as run:
        levels = [int(run.call("shell", {"command": "nice"}).output), run.call("niceness").value]
    assert [level > os.nice(0) for level in levels] == [priority == "low"] * 2


def test_an_unknown_priority_is_an_error(stack):
    with pytest.raises(UsageError, match='"normal" or "low"'):
        stack.client().start_run(stack.folder, priority="high")
