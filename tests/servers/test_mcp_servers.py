import json
import os
import signal
import socket
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from reprieve import SettingsError
from reprieve_scheduler.settings.model import Settings
from reprieve_workers.executors.mcp.definitions import servers_in
from tests.support.cluster import REPRIEVE, Cluster, Service, alive, free_port, until
from tests.support.gates import printed

SAMPLE = [sys.executable, str(Path(__file__).with_name("sample_mcp_server.py"))]
COUNTER = [sys.executable, str(Path(__file__).with_name("legacy_mcp_server.py"))]


@contextmanager
def http_server(folder, port, transport="streamable-http"):
    def listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    server = Service([*SAMPLE, transport, str(port)], folder, os.environ)
    try:
        until(listening)
        yield server
    finally:
        server.stop(signal.SIGKILL)


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("mcp"), free_port()
    published = {"command": sys.executable, "args": ["-m", "mcp_server_time"], "alwaysAllow": []}
    (folder / "servers.json").write_text(json.dumps({"mcpServers": {"time": published}}), "utf-8-sig")
    servers = {
        "local": {"command": SAMPLE, "env": {"SAMPLE_KEY": "${KEY}"}},
        "remote": {
            "url": f"http://127.0.0.1:{port}/mcp",
            "headers": {"X-Key": "Bearer ${KEY}"},
            "rename": {"search": "web_search"},
            "only": ["search", "header", "until_*"],
        },
        "counter": {"command": COUNTER, "stateful": True, "max_runs": 3},
        "absent": {"command": "no-such-program"},
        "itself": {"command": [*REPRIEVE, "mcp"]},
    }
    with (
        http_server(folder, port),
        Cluster(folder, mcp=servers, mcp_file="servers.json", max_result_size="1MB") as stack,
    ):
        stack.first = stack.worker("mcp", "web", env={"KEY": "hunter2"})
        # A worker does not wait long for its servers before it says that it is ready.
        wanted = {"mcp__local__search", "web_search", "mcp__counter__count", "mcp__time__get_current_time"}
        with stack.client().start_run(folder) as run:
            until(lambda: wanted <= {tool.name for tool in run.tools()}, 60, every=0.2)
        yield stack


@pytest.fixture
def run(stack, tmp_path):
    with stack.client().start_run(tmp_path) as run:
        yield run


def test_tools_appear_with_their_schemas_and_categories(run):
    tools = {tool.name: tool for tool in run.tools()}
    assert tools["mcp__local__search"].parameters["required"] == ["query"]
    assert tools["mcp__local__search"].description == "Search for something."
    assert (tools["mcp__local__search"].category, tools["web_search"].category) == ("mcp", "web")
    assert "mcp__remote__about" not in tools
    assert "query" in run.call("mcp__local__search", {}).error


def test_a_published_server_works_from_an_mcpservers_file(run):
    outcome = run.call("mcp__time__get_current_time", {"timezone": "Asia/Tokyo"})
    assert json.loads(outcome.output)["timezone"] == "Asia/Tokyo"


def test_text_structure_images_and_errors_pass_through(run):
    assert str(run.call("web_search", {"query": "cats"})) == "found cats"
    about = run.call("mcp__local__about")
    assert about.value["key"] == "hunter2" and str(about).count("hunter2") == 1
    assert run.call("mcp__local__about").value["pid"] == about.value["pid"]
    assert run.call("mcp__remote__header", {"name": "x-key"}).output == "[secret mcp.remote.headers.X-Key]"
    picture = run.call("mcp__local__picture")
    assert picture.attachments == [{"type": "image", "data": "eHh4eA==", "mimeType": "image/png"}]
    assert "image/png" in str(picture)
    assert "max_result_size" in run.call("mcp__local__picture", {"size": 2**20}).error
    failed = run.call("mcp__local__misbehave", {"how": "complain"})
    assert failed.status == "failed" and "no such issue" in failed.error


@pytest.mark.parametrize("server", ["local", "remote"])
def test_a_slow_call_is_promoted_with_its_progress_and_delivered(run, tmp_path, server):
    job = run.call(f"mcp__{server}__until_file", {"path": str(tmp_path / "gate")}, soft=0.2)
    assert job.promoted
    assert printed(run, job, "halfway") == "[1/2] halfway\n"
    (tmp_path / "gate").touch()
    [done] = run.completions(30)
    assert (done.id, done.status, done.value) == (job.id, "succeeded", {"result": "opened"})


@pytest.mark.parametrize("server", ["local", "remote"])
def test_the_server_gets_the_cancel(run, tmp_path, server):
    job = run.call(f"mcp__{server}__until_file", {"path": str(tmp_path / "gate")}, background=True)
    printed(run, job, "halfway")
    assert run.cancel(job.id).status == "cancelled"
    until((tmp_path / "gate.cancelled").exists)


def test_a_server_that_exits_fails_the_call_and_is_restarted(run):
    before = run.call("mcp__local__about").value["pid"]
    outcome = run.call("mcp__local__misbehave", {"how": "exit"}, soft=60)
    assert (
        outcome.status == "failed" and "exited with code 7" in outcome.error and "giving up" in outcome.error
    )
    assert run.call("mcp__local__about", soft=60).value["pid"] != before


def test_a_server_stuck_in_a_stopped_call_is_replaced(run):
    before = int(run.call("mcp__local__about").value["pid"])
    stuck = run.call("mcp__local__misbehave", {"how": "block"}, hard=1.5, soft=60)
    assert stuck.expiry.clock == "tool:mcp__local__misbehave"
    assert int(run.call("mcp__local__about", soft=60).value["pid"]) != before
    assert not alive(before)


def test_a_stuck_server_takes_no_more_calls_though_some_wait_on_it(run):
    before = int(run.call("mcp__local__about", soft=60).value["pid"])
    stuck = run.call("mcp__local__misbehave", {"how": "block"}, background=True)
    printed(run, stuck, "blocking")
    behind = until(lambda: (call := run.call("mcp__local__about", soft=0.5)).promoted and call)
    run.cancel(stuck.id)
    assert int(run.call("mcp__local__about", soft=60).value["pid"]) != before
    run.cancel(behind.id)
    until(lambda: not alive(before))


def test_an_untidy_answer_still_arrives(run):
    assert run.call("mcp__counter__count", {"sloppy": True}, soft=60).output == "half ?"


def test_reprieve_never_serves_itself(stack, tmp_path):
    entries = {
        "a": {"command": "/bin/reprieve", "args": ["mcp"]},
        "b": {"command": "uvx", "args": ["reprieve", "mcp"]},
    }
    (tmp_path / "servers.json").write_text(json.dumps({"mcpServers": entries}))
    assert servers_in(Settings(mcp_file=tmp_path / "servers.json")) == {}
    assert "remove that entry" in stack.client().start_run().call("mcp__itself__shell").error


def test_a_server_that_cannot_start_says_why(run):
    outcome = run.call("mcp__absent__anything")
    assert outcome.status == "refused" and "no-such-program could not start" in outcome.error


def count(run):
    return run.call("mcp__counter__count", soft=60)


def test_each_run_has_its_own_stateful_server_until_it_closes(stack, tmp_path):
    client, pids = stack.client(), set()
    for _ in range(10):
        with client.start_run(tmp_path) as one, client.start_run(tmp_path) as other:
            answers = [count(run).value for run in (one, other, one)]
        assert [answer["count"] for answer in answers] == [1, 1, 2]
        assert answers[0]["cwd"] == str(tmp_path)
        pids.update(answer["pid"] for answer in answers)
        until(lambda: not any(map(alive, pids)))
    assert len(pids) == 20


def test_a_run_hears_once_that_its_state_is_gone(run):
    pid = count(run).value["pid"]
    os.kill(pid, signal.SIGKILL)
    until(lambda: not alive(pid))
    assert "the state it held for this run is gone" in count(run).error.lower()
    assert count(run).value["count"] == 1


def test_stateful_servers_are_bounded(stack, tmp_path):
    client = stack.client()
    runs = [client.start_run(tmp_path) for _ in range(4)]
    try:
        assert "max_runs" in [count(run) for run in runs][-1].error
    finally:
        for run in runs:
            run.close()


def test_stateful_calls_follow_their_worker_and_hear_of_its_death(cluster, tmp_path):
    stack = cluster(mcp={"counter": {"command": COUNTER, "stateful": True}}, lease=2)
    workers = {worker.name: worker for worker in [stack.worker("mcp", wait=False) for _ in range(2)]}
    with stack.client().start_run(tmp_path) as run:
        outcomes = [count(run) for _ in range(12)]
        assert [outcome.value["count"] for outcome in outcomes] == list(range(1, 13))
        workers[outcomes[0].worker].stop(signal.SIGKILL)
        told = count(run)
        assert told.status == "lost" and "is gone" in told.error
        assert count(run).value["count"] == 1
    until(lambda: not alive(outcomes[0].value["pid"]))


@pytest.mark.parametrize(("transport", "path"), [("streamable-http", "mcp"), ("sse", "sse")])
def test_an_http_server_may_come_late_and_restart(cluster, tmp_path, transport, path):
    port = free_port()
    stack = cluster(
        mcp={"late": {"url": f"http://127.0.0.1:{port}/{path}?key=hunter2", "sse": path == "sse"}}
    )
    worker = stack.worker("mcp")
    with stack.client().start_run(tmp_path) as run:

        def search():
            return run.call("mcp__late__search", {"query": "x"}, soft=60)

        assert "is not up" in search().error
        with http_server(tmp_path, port, transport):
            until(lambda: search().status == "succeeded", 60, every=0.2)
        down = search()
        assert down.status == "failed" and "hunter2" not in down.error + worker.log
        with http_server(tmp_path, port, transport):
            assert search().status == "succeeded"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"mcpServers": {"a": {"command": "x",}}}', "not valid JSON"),
        ('{"servers": {}}', "mcpServers"),
        ('{"mcpServers": {"a": {"args": []}}}', "server a: give the server either a command or a url"),
        ('{"mcpServers": {"a": {"command": "x", "args": "-y"}}}', "args must be a list"),
    ],
)
def test_a_bad_servers_file_names_the_cause(tmp_path, text, cause):
    (tmp_path / "servers.json").write_text(text)
    with pytest.raises(SettingsError, match=cause):
        servers_in(Settings(mcp_file=tmp_path / "servers.json"))
