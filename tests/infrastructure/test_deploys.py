"""Workers that differ, as they do during a deploy."""

import json
import signal
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest

from reprieve_scheduler.ledger.keys import key
from tests.support.cluster import Cluster
from tests.support.gates import gated, running

OLD = """
from reprieve import tool

@tool
def greet(name: str) -> str:
    return f"hello {name}"
"""
NEW = """
from reprieve import tool

@tool
def greet(name: str, loudly: bool = False) -> str:
    return f"HELLO {name}" if loudly else f"hello {name}"

@tool
def added() -> str:
    return "new"
"""


def start(stack, code, *categories, **settings):
    (stack.folder / f"{code}_tools.py").write_text({"old": OLD, "new": NEW}[code])
    modules = [f"{code}_tools", "tests.support.sample_tools"]
    return stack.worker(*categories, wait=False, tool_modules=modules, **settings)


def ready(*workers):
    return [worker.name for worker in workers]


def workers_of(run, tool, args=None):
    """The workers that ran ten such calls, all of which must succeed."""
    outcomes = [run.call(tool, args, soft=30) for _ in range(10)]
    assert [str(outcome) for outcome in outcomes if outcome.status != "succeeded"] == []
    return {outcome.worker for outcome in outcomes}


def names(client):
    return {tool.name for tool in client.tools()}


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    """The old worker started last. The new one has one slot, and no place for jobs."""
    with Cluster(tmp_path_factory.mktemp("mixed")) as stack:
        for folder in ("both", "old", "new"):
            (stack.folder / folder).mkdir()
        new = start(stack, "new", slots=1, background_places=0, workspace_roots=["both", "new"])
        stack.new = new.name
        stack.old = start(stack, "old", workspace_roots=["both", "old"]).name
        yield stack


def test_a_call_goes_to_a_worker_that_has_its_tool_and_its_parameters(mixed):
    with mixed.client().start_run(mixed.folder / "both") as run:
        assert workers_of(run, "added") == {mixed.new}
        assert workers_of(run, "greet", {"name": "Ada", "loudly": True}) == {mixed.new}
        assert workers_of(run, "greet", {"name": "Ada"})


def test_a_call_goes_to_a_worker_that_accepts_its_workspace(mixed):
    client = mixed.client()
    (mixed.folder / "old" / "link").symlink_to(mixed.folder / "new")
    for folder, worker in (("old", mixed.old), ("new", mixed.new), ("old/link", mixed.new)):
        with client.start_run(mixed.folder / folder, pin=True) as run:
            assert workers_of(run, "shell", {"command": "true"}) == {worker}


@pytest.mark.parametrize(
    ("folder", "tool", "args", "cause"),
    [
        ("both", "addedd", {}, "there is no tool 'addedd'"),
        ("both", "greet", {"name": "Ada", "softly": True}, "unknown argument 'softly'"),
        (".", "greet", {"name": "Ada"}, "outside the worker's workspace_roots"),
        ("old", "added", {}, "outside the worker's workspace_roots"),
    ],
)
def test_a_call_that_no_worker_can_take_is_refused(mixed, folder, tool, args, cause):
    with mixed.client().start_run(mixed.folder / folder) as run:
        outcome = run.call(tool, args, soft=20)
    assert outcome.status == "refused"
    assert cause in outcome.error


def test_calls_wait_their_turn_for_the_only_worker_that_can_take_them(mixed):
    client, folder = mixed.client(), mixed.folder / "both"
    with client.start_run(mixed.folder / "new") as hog, client.start_run(folder) as flooder:
        running(hog, hog.call("shell", gated(), background=True))
        flood = [flooder.call("added", background=True) for _ in range(5)]
        with client.start_run(folder) as other:
            late = other.call("added", background=True)
            assert (late.status, late.workers) == ("queued", 1)
            status = json.loads(mixed.command("status", "--json").stdout)
            assert {each["name"]: each["depth"] for each in status["categories"] if each["depth"]} == {
                "default": 6
            }
            (mixed.folder / "new" / "gate").touch()
            assert other.wait(late.id, 30).value == "new"
        assert [flooder.wait(job.id, 30).value for job in flood] == ["new"] * 5
    order = [
        fields["call"].split('"')[1] for _, fields in mixed.redis.xrange(key("history")) if "call" in fields
    ]
    assert order.index(late.id) < order.index(flood[2].id)


def test_a_worker_with_other_tools_and_rules_comes_and_goes(cluster):
    stack = cluster()
    client = stack.client()
    survivor = start(stack, "old").name
    run = client.start_run(stack.folder)
    moved = {"categories": {"gpu": {"tools": ["greet"]}}, "max_argument_size": 100}
    visitor = start(stack, "new", "gpu", "default", **moved)
    assert {visitor.name} == workers_of(run, "greet", {"name": "Ada"})
    assert run.call("greet", {"name": "A" * 200}).status == "refused"

    visitor.stop(signal.SIGTERM)
    assert "added" not in names(client)
    assert workers_of(run, "greet", {"name": "A" * 200}) == {survivor}
    # It may only be restarting.
    waiting = run.call("added", soft=0.1)
    assert (waiting.status, waiting.workers) == ("queued", 0)
    start(stack, "new", "gpu", "default", **moved)
    assert run.wait(waiting.id, 60).value == "new"


def test_every_worker_is_replaced_under_load_by_one_that_adds_a_tool(cluster):
    stack = cluster(drain=300)
    old = [start(stack, "old") for _ in range(2)]
    ready(*old)
    run, stop = stack.client().start_run(stack.folder), Event()
    command = {"command": "until [ -e gate ]; do sleep 0.5; done; echo done"}
    jobs = [running(run, run.call("shell", command, background=True)) for _ in range(20)]

    def call_steadily():
        outcomes = []
        while not stop.wait(0.02):
            outcomes.append(run.call("greet", {"name": "Ada"}, soft=60))
            if "added" in names(run):
                outcomes.append(run.call("added", soft=60))
        return outcomes

    with ThreadPoolExecutor() as threads:
        steady = threads.submit(call_steadily)
        try:
            for worker in old:
                ready(start(stack, "new"))
                workers_of(run, "added")
                worker.send(signal.SIGTERM)
                worker.until_logged("draining")
            assert {job.status for job in run.jobs()} == {"running"}
            (stack.folder / "gate").touch()
            assert [worker.process.wait(60) for worker in old] == [0, 0]
        finally:
            stop.set()
    assert [run.wait(job.id, 30).output for job in jobs] == ["done\n"] * 20
    assert {(outcome.tool, outcome.status) for outcome in steady.result()} == {
        ("greet", "succeeded"),
        ("added", "succeeded"),
    }
