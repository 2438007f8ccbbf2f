"""Real programs that hang or are only slow, and what the report makes of each."""

import json
import shutil
import socket
import sys

import pytest

from tests.support.cluster import Cluster, until

HARD = 4
BUILD = "while :; do echo compiling; sleep 0.1; done"
SERVER = "import socket; socket.create_server(('127.0.0.1', 0)).accept()"


def report(stack, agent):
    return json.loads(stack.command("report", "--agent", agent, "--json").stdout)


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("stops")) as stack:
        yield stack


@pytest.fixture(scope="module")
def port(stack):
    """Each agent makes one call. Returns the port of the server that never answered."""
    worker = stack.worker("shell", tools={"shell": {"hard": HARD}})
    with socket.create_server(("127.0.0.1", 0)) as silent:
        port = silent.getsockname()[1]
        calls = {
            "build": (BUILD, {}),
            "own": (BUILD, {"hard": HARD - 1}),
            # Its progress meter is redrawn every second.
            "curl": (f"curl --noproxy '*' -o page http://127.0.0.1:{port}/", {}),
            "prompt": ("read -p 'Token for prod: ' answer", {}),
            "server": (f'{sys.executable} -Sc "{SERVER}"', {"hard": 60}),
            "cancelled": ("mkfifo gate; cat gate", {"hard": 60}),
        }
        client, jobs = stack.client(), {}
        for agent, (command, options) in calls.items():
            run = client.start_run(stack.folder, agent=agent)
            args = {"command": command, "tty": agent == "prompt"}
            jobs[agent] = run, run.call("shell", args, soft=0.1, **options).id
        for agent, (run, id) in jobs.items():
            if agent in ("server", "cancelled"):
                until(lambda run=run, id=id: run.get(id).waiting_on)
                run.land() if agent == "server" else run.cancel(id)
            until(lambda run=run, id=id: run.get(id).done)
    worker.stop()
    return port


def test_a_command_that_printed_until_its_hard_limit_is_given_longer(stack, port):
    found = report(stack, "build")
    assert [row["diagnosis"] for row in found["diagnoses"]] == ["call cut short"]
    assert not found["hangs"] and found["latency"][0]["hangs"] == 0
    assert found["cut_short"][0]["remedy"].startswith("Raise hard for the tool")
    assert found["suggestions"]["tools"] == {"shell": {"hard": 2 * HARD}}


def test_no_setting_is_offered_for_a_limit_that_the_call_set(stack, port):
    found = report(stack, "own")
    assert "in the call itself" in found["cut_short"][0]["remedy"] and not found["suggestions"]["tools"]


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
def test_a_progress_meter_does_not_hide_a_hang(stack, port):
    found = report(stack, "curl")
    assert found["diagnoses"][0]["evidence"].endswith(f"waiting on the network (127.0.0.1:{port})")
    assert not found["suggestions"]["tools"], "the meter's output would keep an idle limit from firing"


@pytest.mark.parametrize(("agent", "kinds"), [("prompt", ["input"]), ("cancelled", ["pipe"]), ("server", [])])
def test_what_each_was_waiting_on(stack, port, agent, kinds):
    found = report(stack, agent)
    assert [row["kind"] for row in found["hangs"]] == kinds and not found["cut_short"]
    assert [row["diagnosis"] for row in found["diagnoses"]] == ["hanging call"] * len(kinds)


def test_the_history_holds_no_prompt_and_rows_that_the_release_can_read(stack, port):
    entries = [fields for _, fields in stack.redis.xrange("reprieve:v1:history")]
    assert "Token for prod" not in str(entries)
    assert {len(json.loads(entry["call"])) for entry in entries if "call" in entry} == {16}
