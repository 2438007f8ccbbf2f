import getpass
import json

import pytest

from tests.support.cluster import Cluster, until
from tests.support.gates import running

SECRET = "a-value-that-only-workers-hold"


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    settings = {"audit": True, "audit_size": 100_000, "tools": {"add": {"secrets": ["PAID_KEY"]}}}
    with Cluster(tmp_path_factory.mktemp("monitoring"), **settings) as cluster:
        cluster.worker("shell", "default", env={"PAID_KEY": SECRET})
        yield cluster


def trail(stack):
    return {entry["id"]: entry for entry in map(json.loads, stack.command("audit").stdout.splitlines())}


def test_an_operator_finds_and_stops_a_job_and_every_ending_is_audited(stack):
    client, agent = stack.client(), "[bold]a\x1b[2J"
    with client.start_run(stack.folder, agent=agent) as run:
        jobs = [run.call("shell", {"command": f"sleep 60{n}"}, background=True).id for n in range(3)]
        queued = run.call("read_file", {"path": "x"}, soft=0.1, on_soft="kill").id
        refused = run.call("nonsense", {"a": 1}).id
        secret = run.call("shell", {"command": f"true {SECRET}"}).id
        shown = stack.command("ps", "--agent", agent).stdout
        assert [line.split()[0] for line in shown.splitlines()[1:]] == jobs
        assert "[bold]a [2J" in shown and "\x1b" not in shown
        assert json.loads(stack.command("ps", "--category", "web", "--json").stdout) == []
        assert [(each.id, each.unfinished) for each in client.runs()] == [(run.id, 3)]
        assert run.id in stack.command("run", "list").stdout
        assert "an operator cancelled it" in stack.command("cancel", jobs[0]).stdout
        run.cancel(jobs[1])
    entries = trail(stack)
    assert entries.keys() == {*jobs, queued, refused, secret}
    assert [entries[id]["cancelled_by"] for id in jobs] == [f"cli:{getpass.getuser()}", "agent", "run_close"]
    assert (entries[refused]["status"], entries[refused]["args"]) == ("refused", {"a": 1})
    assert (entries[queued]["status"], entries[queued]["started"]) == ("timed_out", None)
    assert entries[secret]["args"] == {"command": "true [secret PAID_KEY]"}


def test_arguments_that_no_worker_has_masked_are_not_listed(stack):
    with stack.client().start_run(stack.folder) as run:
        run.call("web_fetch", {"url": f"https://api.test/?key={SECRET}"}, background=True)
        table, listed = stack.command("ps").stdout, stack.command("ps", "--json").stdout
    assert SECRET[:8] not in table + listed
    assert "web_fetch api.test " in table and [each["label"] for each in json.loads(listed)] == ["api.test"]


def test_a_long_command_or_name_leaves_the_columns_in_line(stack):
    with stack.client().start_run(stack.folder, agent="team/" * 10) as run:
        for command in ("sleep 600", "sleep 600 # " + "and more " * 20):
            running(run, run.call("shell", {"command": command}, background=True))
        head, *rows = stack.command("ps").stdout.splitlines()
    assert [row[head.index("STATUS") :].split()[0] for row in rows] == ["running", "running"]
    short, long = (row[head.index("CALL") : head.index("DOING")] for row in rows)
    assert short.rstrip() == "shell sleep 600" and long.endswith("…  ")


def test_the_trail_is_followed_and_keeps_only_the_newest(stack):
    follower = stack.service("audit", "--follow")
    with stack.client().start_run(stack.folder) as run:
        last = [run.call("nonsense", {"text": "x" * 200_000}).id for _ in range(3)][-1]
    until(lambda: last in follower.log)
    entries = trail(stack)
    assert list(entries) == [last] and "characters left out" in entries[last]["args"]
