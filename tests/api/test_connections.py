"""Clients that stall lose their connections, and those that wait for a reply keep theirs."""

import json
import resource
import select
import signal
import socket
import time
from contextlib import ExitStack, suppress

import httpx
import psutil
import pytest

from tests.api.conftest import connect, ok
from tests.api.impatient import FILES, PATIENCE
from tests.support.api_server import TOKEN
from tests.support.cluster import RUN_MODULE, Service, free_port, until

COMMANDS = {"api": ["serve"], "mcp": ["mcp", "--http"], "metrics": ["metrics"]}
PATHS = {"api": "/v1/runs", "mcp": "/mcp", "metrics": "/metrics"}
HEADERS = {
    "Authorization": f"Bearer {TOKEN}",
    "Content-Type": "application/json",
    "Accept": "application/json",
}


@pytest.fixture(scope="module")
def servers(shared):
    started, env = {}, shared.environment(api_tokens=TOKEN, mcp_tokens=TOKEN)
    with ExitStack() as cleanup:
        for name, command in COMMANDS.items():
            port = free_port()
            argv = [*RUN_MODULE, "tests.api.impatient", *command, "--port", str(port)]
            server = started[name] = Service(argv, shared.folder, env)
            cleanup.callback(server.stop, 15)
            server.port, server.url = port, f"http://127.0.0.1:{port}"
        for server in started.values():
            server.until_logged("http://")
        yield started
    assert not [server.log for server in started.values() if "Traceback" in server.log]


def head(method, path, **headers):
    lines = "".join(f"{name.replace('_', '-')}: {value}\r\n" for name, value in (HEADERS | headers).items())
    return f"{method} {path} HTTP/1.1\r\nHost: test\r\n{lines}\r\n".encode()


@pytest.fixture
def dial():
    with ExitStack() as cleanup:

        def dial(server, sent=b""):
            connection = cleanup.enter_context(socket.create_connection(("127.0.0.1", server.port), 30))
            connection.sendall(sent)
            return connection

        yield dial


def is_closed(connection, drip=b""):
    try:
        connection.sendall(drip)
        return bool(select.select([connection], [], [], 0)[0]) and not connection.recv(2**16)
    except ConnectionError:
        return True


def test_connections_that_stall_or_drip_are_closed(servers, dial):
    stalled = {}
    for name, server in servers.items():
        upload = head("POST", PATHS[name], Content_Length=1000)
        for what, sent, drip in [
            ("nothing", b"", b""),
            ("a dripping head", b"GET /", b"a"),
            ("a second head", head("GET", "/") + b"GET /", b"a"),
            ("half a body", upload + b"{", b""),
            ("a dripping body", upload, b" "),
            (
                "a refused body",
                head("POST", PATHS[name], Authorization="no", Content_Length=10**12),
                b" " * 9000,
            ),
        ]:
            stalled[name, what] = dial(server, sent), drip

    def all_closed():
        for case in [case for case, client in stalled.items() if is_closed(*client)]:
            del stalled[case]
        return not stalled

    with suppress(AssertionError):
        until(all_closed, every=0.05)
    assert not list(stalled)


def test_a_reader_that_never_reads_is_dropped_and_a_slow_one_is_not(servers, dial, run):
    job = run.call("letters", {"count": 6_000_000}, background=True)
    until(lambda: run.get(job.id).done)
    server, path = servers["api"], f"/v1/runs/{run.id}/completions"
    deaf = [
        dial(server, head("GET", path, Accept=kind)) for kind in ("application/json", "text/event-stream")
    ]
    slow, received = dial(server, head("GET", path, Connection="close")), b""
    while piece := slow.recv(2**16):
        received += piece
        time.sleep(PATIENCE / 40)
    assert len(json.loads(received.partition(b"\r\n\r\n")[2])[0]["value"]) == 6_000_000
    ports = {each.getsockname()[1] for each in deaf}
    process = psutil.Process(server.pid)
    until(lambda: not [each for each in process.net_connections() if each.raddr and each.raddr.port in ports])


def test_waits_streams_steady_uploads_and_kept_connections_outlast_the_deadline(servers, dial, run, tmp_path):
    server, at = servers["api"], f"/v1/runs/{run.id}"
    job = run.call("until_file", {"path": "go"}, background=True)
    waiting = dial(server, head("POST", f"{at}/calls/{job.id}/wait"))
    stream = dial(server, head("GET", f"{at}/completions", Accept="text/event-stream"))
    kept = dial(server, head("GET", at))
    pieces = [b" " * 2**15] * 18 + [b'{"tokens": 1}']
    upload = dial(server, head("POST", f"{at}/spending", Content_Length=sum(map(len, pieces))))
    for piece in pieces:
        upload.sendall(piece)
        time.sleep(PATIENCE / 10)
    assert upload.recv(12) == b"HTTP/1.1 200"
    assert not any(is_closed(each) for each in (waiting, stream, kept) for _ in range(3))
    (tmp_path / "go").touch()
    assert waiting.recv(12) == b"HTTP/1.1 200"


@pytest.mark.parametrize("name", COMMANDS)
def test_the_limit_on_files_is_raised(servers, name):
    assert resource.prlimit(servers[name].pid, resource.RLIMIT_NOFILE) == (FILES, FILES)


def test_more_idle_connections_than_files_lock_nobody_out(servers, dial, run, tmp_path):
    server, at = servers["api"], f"/v1/runs/{run.id}"
    job = run.call("until_file", {"path": "go"}, background=True)
    waiting = dial(server, head("POST", f"{at}/calls/{job.id}/wait"))
    for _ in range(FILES + 50):  # Each is then kept alive, so no deadline makes room.
        assert dial(server, head("GET", "/absent")).recv(12) == b"HTTP/1.1 404"
    with connect(server) as api:
        assert ok(api.get(f"/runs/{run.id}"))["state"] == "open"
    (tmp_path / "go").touch()
    assert waiting.recv(12) == b"HTTP/1.1 200"


def test_idle_connections_never_use_up_the_metrics_servers_files(servers, dial):
    server = servers["metrics"]
    server.send(signal.SIGSTOP)  # So that they all arrive within one deadline.
    for _ in range(FILES + 50):
        dial(server)
    server.send(signal.SIGCONT)
    assert "reprieve_redis_up 1" in httpx.get(f"{server.url}/metrics", timeout=30, trust_env=False).text
    assert "Too many open files" not in server.log


@pytest.mark.parametrize(
    ("name", "body", "cause"),
    [
        ("api", {"env": [[]] * 400_000}, "over 100,000 values"),
        ("api", {"env": dict.fromkeys(map(str, range(20_000)), 0)}, "env: it has over 10,000 names"),
        ("api", dict.fromkeys(map(str, range(20_000)), 0), "body: it has over 10,000 names"),
        (
            "mcp",
            {"method": "tools/call", "params": {"arguments": {"a": [0] * 300_000}}},
            "over 100,000 values",
        ),
        ("mcp", {"method": "initialize", "params": {"icons": [0] * 20_000}}, "outside a tool's arguments"),
    ],
    ids=["values", "env", "fields", "arguments", "envelope"],
)
def test_a_body_of_too_many_values_is_refused(servers, name, body, cause):
    content = json.dumps(body, separators=(",", ":"))
    response = httpx.post(servers[name].url + PATHS[name], content=content, headers=HEADERS, trust_env=False)
    assert response.status_code in (413, 422) and cause in response.text
