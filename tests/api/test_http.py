import json
import os
import shutil
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx
import pytest

from tests.api.conftest import connect, ok, problem
from tests.support.api_server import TOKEN, serve
from tests.support.cluster import ROOT, until

JSON = {"Content-Type": "application/json"}
GATED = {"command": "echo once >>began; until [ -e go ]; do sleep 0.02; done; echo through"}


@pytest.fixture(scope="module")
def api(server):
    with connect(server) as api:
        yield api
    assert "Traceback" not in server.log


@pytest.fixture
def at(run):
    """The path of the Python client's run."""
    return f"/runs/{run.id}"


@contextmanager
def raw(api, method, path, body=b"", headers=""):
    """A request whose connection is dropped on leaving."""
    headers = headers or f"Content-Length: {len(body)}"
    with socket.create_connection((api.base_url.host, api.base_url.port), timeout=30) as connection:
        connection.sendall(
            f"{method} /v1{path} HTTP/1.1\r\nHost: test\r\nAuthorization: Bearer {TOKEN}\r\n"
            f"Content-Type: application/json\r\n{headers}\r\n\r\n".encode()
            + body
        )
        yield connection


def listeners(shared, run):
    """How many clients hold the run. The server holds it only during a wait, and briefly after a call."""
    return sum(count for _, count in shared.redis.pubsub_numsub(*shared.redis.pubsub_channels(f"*{run.id}*")))


@contextmanager
def events(api, at, **params):
    def parsed(lines):
        for line in lines:
            if line.startswith("event: "):
                yield line.removeprefix("event: "), json.loads(next(lines).removeprefix("data: "))

    headers = {"Accept": "text/event-stream"}
    with api.stream("GET", f"{at}/completions", headers=headers, params=params) as response:
        assert response.headers["content-type"].startswith("text/event-stream")
        yield parsed(response.iter_lines())


def test_a_reply_is_the_outcome_and_its_text(api, run, at):
    reply = ok(api.post(f"{at}/calls", json={"tool": "shell", "args": {"command": "echo é; exit 3"}}))
    outcome = run.get(reply["id"])
    assert reply == outcome.to_dict() | {"text": str(outcome)} == ok(api.get(f"{at}/calls/{outcome.id}"))
    assert (reply["status"], reply["output"]) == ("failed", "é\n")
    assert [tool["name"] for tool in ok(api.get("/tools"))] == [tool.name for tool in run.tools()]
    assert "did you mean shell" in ok(api.post(f"{at}/calls", json={"tool": "shel"}))["text"]


def test_job_control(api, at):
    call = {"tool": "shell", "args": {"command": "echo up; cat", "interactive": True}, "until": "UP"}
    job = f"{at}/calls/{ok(api.post(f'{at}/calls', json=call))['id']}"
    assert ok(api.post(f"{job}/send", json={"text": "one"})) is None
    assert ok(api.post(f"{job}/wait", json={"until": ["one"]}))["status"] == "running"
    assert ok(api.get(f"{job}/output", params={"cursor": 3, "limit": 2}))["text"] == "on"
    assert "two" in ok(api.post(f"{job}/send", json={"text": "two", "wait": "30s"}))["text"]
    assert ok(api.post(f"{job}/cancel"))["status"] == "cancelled"
    assert [each["status"] for each in ok(api.get(f"{at}/jobs"))] == ["cancelled"]
    assert len(ok(api.get(f"{at}/completions"))) == 1
    assert ok(api.post(f"{job}/wait"))["status"] == "cancelled"
    assert ok(api.get(f"{at}/completions")) == []


def test_the_job_tools_that_a_notice_names_can_be_offered_and_used(api, at):
    job = ok(api.post(f"{at}/calls", json={"tool": "shell", "args": {"command": "sleep 600"}, "soft": 0.1}))
    offered = [tool["name"] for tool in ok(api.get("/job-tools"))]
    assert "job_wait" in job["text"] and "job_wait" in offered
    assert f"{at}/tool-calls" in api.post(f"{at}/calls", json={"tool": "job_wait"}).json()["detail"]
    assert job["id"] in ok(api.post(f"{at}/job-tools/job_list"))["text"]
    assert "cancelled" in ok(api.post(f"{at}/job-tools/job_cancel", json={"args": {"id": job["id"]}}))["text"]
    for name in offered:
        reply = ok(api.post(f"{at}/job-tools/{name}", json={"args": {"colour": "red"}}))
        assert reply["is_error"] and "unknown argument" in reply["text"]


def test_budgets_children_landing_and_resuming(api, tmp_path):
    new = {"workspace": str(tmp_path), "name": str(tmp_path), "env": {"WHO": "me"}}
    new["budget"] = {"steps": 1, "tokens": 100, "step": "1m", "calls_per_step": 1, "reserve": 0}
    id = ok(api.post("/runs", json=new))["id"]
    at, call = f"/runs/{id}", {"tool": "shell", "args": {"command": "echo $WHO"}}
    assert ok(api.post("/runs", json=new))["id"] == id
    step = ok(api.post(f"{at}/steps"))
    assert step["index"] == 1 and 0 < step["remaining"]["seconds"] <= 60
    assert ok(api.post(f"{at}/calls", json=call))["output"] == "me\n"
    assert ok(api.post(f"{at}/calls", json=call))["expiry"]["clock"] == "step_call_cap"
    ok(api.delete(f"{at}/steps/1"))
    assert ok(api.post(f"{at}/calls", json=call))["status"] == "succeeded"

    child = ok(api.post(f"{at}/children", json={"agent": "helper"}))
    ok(api.post(f"/runs/{child['id']}/spending", json={"tokens": 30}))
    assert (child["parent"], ok(api.get(at))["remaining"]["tokens"]) == (id, 70)
    assert problem(api.post(f"{at}/spending", json={"tokens": 71, "strict": True})) == (409, "expired")
    assert api.post(f"{at}/steps").json()["expiry"]["clock"] == "run_step_cap"

    assert problem(api.get(f"{at}/landing")) == (404, "not_found")
    assert "run_step_cap" in ok(api.post(f"{at}/landing"))["prompt"]
    assert ok(api.patch(f"{at}/landing", json={"summary": "Half done."}))["finished"][0]["output"] == "me\n"
    assert ok(api.delete(at))["state"] == "closed"
    assert problem(api.post(f"{at}/calls", json=call)) == (409, "run_closed")
    assert "Half done." in ok(api.post("/runs", json={"resume": id}))["resumed"]["briefing"]


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        (b'{"tool": ', 400, "is not JSON: EOF"),
        (b'{"tool": "\xff"}', 400, "is not JSON"),
        (b'{"tool": "\\ud800"}', 400, "is not JSON"),
        (b'{"tool": "t", "soft": NaN}', 400, "is not JSON"),
        (b"[" * 10**6, 400, "nested too deeply"),
        (b'{"tool": "t", "args": {"a": %s}}' % (b"[" * 50 + b"]" * 50), 422, "max_argument_depth"),
        (b'{"tool": "t", "args": {"a": "%s"}}' % (b"x" * 5 * 2**20), 422, "max_argument_size"),
        (b" " * 13 * 2**20, 413, "the body is over 12,648,448 bytes"),
        (b'{"tool": "t", "soft": "%s!"}' % (b"1" * 10**6), 422, "is not a duration"),
        (b'{"tool": "t", "soft": 1e999}', 422, "soft: inf is not a duration"),
        (b'{"tool": "t", "call_id": ""}', 422, "call_id must be"),
        (b'{"tool": "t", "until": []}', 422, "until must be"),
        (b'{"tol": "t"}', 422, "tol is not a field"),
        (b"[]", 422, "body must be a JSON object"),
        (b"", 422, "body: Field required"),
    ],
    ids=lambda value: repr(value[:30]) if isinstance(value, bytes) else "",
)
def test_a_bad_body_is_refused_with_its_cause(api, at, body, status, cause):
    response = api.post(f"{at}/calls", content=body, headers=JSON)
    assert response.status_code == status and cause in response.json()["detail"]
    assert len(response.content) < 1000 and ok(api.get(at))["calls"] == 0


def test_other_bad_requests(api, at):
    endless = (b" " * 2**20 for _ in range(14))
    assert problem(api.post(f"{at}/calls", content=endless, headers=JSON)) == (413, "too_large")
    with raw(api, "POST", f"{at}/calls", headers=f"Content-Length: {10**12}") as connection:
        assert connection.recv(12) == b"HTTP/1.1 413"
    assert problem(api.post(f"{at}/calls", data={"tool": "t"})) == (415, "unsupported_media_type")
    assert problem(api.get(f"{at}/completions", params={"timeout": "-1"})) == (422, "invalid")
    assert problem(api.get("/runs/unknown")) == problem(api.get(f"{at}/calls/x")) == (404, "not_found")
    assert problem(api.put(at)) == (405, "method_not_allowed")


def test_every_route_needs_a_token_before_its_body_is_read(server):
    with httpx.Client(base_url=server.url, trust_env=False) as stranger:
        for path, methods in stranger.get("/openapi.json").json()["paths"].items():
            for method in methods:
                for token in ({}, {"Authorization": f"Bearer {TOKEN}x"}):
                    response = stranger.request(method, path, content=b"{", headers=JSON | token)
                    assert problem(response) == (401, "unauthorized"), path


def test_a_dropped_call_goes_on_and_its_call_id_finds_it(api, at, tmp_path):
    call = {"tool": "shell", "args": GATED, "call_id": "mine", "soft": 60}
    with raw(api, "POST", f"{at}/calls", json.dumps(call).encode()):
        until((tmp_path / "began").exists)
    with ThreadPoolExecutor() as pool:
        again = pool.submit(api.post, f"{at}/calls", json=call)
        assert ok(api.get(at))["unfinished"] == 1
        (tmp_path / "go").touch()
    reply = ok(again.result())
    assert (reply["output"], reply["promoted"]) == ("through\n", False)
    assert (tmp_path / "began").read_text() == "once\n"


def test_a_dropped_call_without_a_call_id_becomes_a_job(api, run, at, tmp_path):
    with raw(api, "POST", f"{at}/calls", json.dumps({"tool": "shell", "args": GATED, "soft": 60}).encode()):
        until((tmp_path / "began").exists)
    until(run.jobs)
    (tmp_path / "go").touch()
    assert [job["output"] for job in ok(api.get(f"{at}/completions?timeout=30"))] == ["through\n"]


def test_dropped_waits_leave_the_completion_and_let_go_of_the_run(api, shared, run, at, tmp_path):
    job = run.call("shell", GATED, background=True)
    for request in (("POST", f"{at}/calls/{job.id}/wait"), ("GET", f"{at}/completions?timeout=1h")):
        with raw(api, *request):
            until(lambda: listeners(shared, run) == 2)
        until(lambda: listeners(shared, run) == 1)
    with events(api, at):
        until(lambda: listeners(shared, run) == 2)
    until(lambda: listeners(shared, run) == 1)
    (tmp_path / "go").touch()
    for _ in range(2):
        assert [each["id"] for each in ok(api.get(f"{at}/completions?timeout=30"))] == [job.id]


def test_events_come_once_a_connection_until_they_are_acknowledged(api, run, at):
    def finish(word):
        return run.call("shell", {"command": f"printf '{word}\\n\\nevent: end'"}, background=True).id

    with events(api, at) as stream:
        for word in ("first", "second"):
            id, (name, job) = finish(word), next(stream)
            assert (name, job["id"], job["output"]) == ("completion", id, f"{word}\n\nevent: end")
    assert api.post(f"{at}/completions/{id}/ack").status_code == 204
    with events(api, at, timeout=0) as stream:
        assert [data.get("output", "")[:5] or data for _, data in stream] == ["first", {"closed": False}]
    with events(api, at) as stream:
        assert next(stream)[0] == "completion"
        run.close()
        assert list(stream) == [("end", {"closed": True})]


def test_a_call_outlives_its_server(api, shared, at, tmp_path):
    leaving, call = serve(shared), {"tool": "shell", "args": GATED, "call_id": "mine", "soft": 60}
    with connect(leaving) as old, ThreadPoolExecutor() as pool, events(old, at) as stream:
        waiting = pool.submit(old.post, f"{at}/calls", json=call)
        until((tmp_path / "began").exists)
        assert leaving.stop(signal.SIGTERM) == 0
        assert problem(waiting.result()) == (503, "stopping")
        assert [(name, data["error"]) for name, data in stream] == [("problem", "stopping")]
    (tmp_path / "go").touch()
    assert ok(api.post(f"{at}/calls", json=call))["output"] == "through\n"
    assert "Traceback" not in leaving.log


def test_it_does_not_start_without_a_token(shared):
    done = shared.command("serve")
    assert done.returncode == 2 and "REPRIEVE_API_TOKENS" in done.stderr


EXAMPLE = ROOT / "examples/typescript"


@pytest.mark.skipif(
    not (EXAMPLE / "node_modules").exists(), reason="needs scripts/install-programs typescript"
)
def test_the_typescript_example(server, client, tmp_path):
    for name in ("package.json", "tsconfig.json", "agent.ts"):
        shutil.copy(EXAMPLE / name, tmp_path)
    (tmp_path / "node_modules").symlink_to(EXAMPLE / "node_modules")
    env = os.environ | {"REPRIEVE_URL": server.url, "REPRIEVE_TOKEN": TOKEN}
    command = ["npm", "start", "--silent", "--no-update-notifier"]
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    _, promoted, completed, _, landed, closed = done.stdout.split("\n-- ")
    with client.attach(closed.split()[1]) as run:
        (job,) = run.jobs()
        assert (job.promoted_by, run.completions()) == ("soft", [])
    assert f"[Job {job.id} " in promoted and completed == f"step 2\n{job}".rstrip()
    assert "run_step_cap" in landed and closed.endswith("3 steps and 1800 tokens\n")
