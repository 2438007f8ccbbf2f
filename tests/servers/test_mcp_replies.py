"""What an MCP server may send, well formed or not, over each transport."""

import asyncio
import json
import os
import queue
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from random import Random

import pytest

from reprieve_scheduler.settings.model import Settings
from reprieve_scheduler.settings.servers import McpServer
from reprieve_workers.executors.mcp.executor import McpExecutor
from tests.servers import scripted_mcp_server
from tests.servers.direct import driving, eventually, mutated

SAY = "mcp__s__say"
NO_ID = '{"jsonrpc": "2.0", "id": null, "error": {"code": -32600, "message": "too large"}}'


def line(**fields):
    return json.dumps({"jsonrpc": "2.0", "id": "@ID"} | fields).replace('"@ID"', "@ID")


def saying(text, **fields):
    return line(result={"content": [{"type": "text", "text": text}]}, **fields)


class Handler(BaseHTTPRequestHandler):
    def reply(self, status, body="", kind="application/json"):
        self.send_response(status)
        for header in {"Content-Type": kind, "Mcp-Session-Id": self.server.session, "Retry-After": 7}.items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body.encode())

    def do_GET(self):
        if self.path != "/sse":
            return self.reply(405)
        events = self.server.streams[self.server.session] = queue.Queue()
        self.reply(200, f"event: endpoint\ndata: /post/{self.server.session}\n\n", "text/event-stream")
        while (text := events.get()) is not None:
            self.wfile.write(f"data: {text}\n\n".encode())
        return None

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        session = self.headers["Mcp-Session-Id"] or self.path.partition("/post/")[2]
        if session and session != self.server.session:
            self.reply(400, "Bad Request")
        elif refusal := request.get("params", {}).get("arguments", {}).get("refuse"):
            self.reply(*refusal)
        elif "id" not in request:
            self.reply(202)
        elif self.path == "/mcp":
            self.reply(200, scripted_mcp_server.answer(request))
        else:
            self.server.streams[session].put(scripted_mcp_server.answer(request))
            self.reply(202)

    def log_message(self, *_):
        pass


@contextmanager
def http_server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.session, server.streams = "first", {}
        threading.Thread(target=server.serve_forever, args=(0.005,)).start()
        try:
            yield server
        finally:
            for events in server.streams.values():
                events.put(None)
            server.shutdown()


@pytest.fixture
def talk(tmp_path):
    """Runs `script(driven)` against the scripted server, on a transport."""

    async def drive(script, server, http):
        def executor(guardian):
            return McpExecutor("s", server, guardian, dict(os.environ), Settings(), None)

        async with driving(executor, tmp_path) as driven:
            driven.http = http
            await script(driven)

    def talk(script, transport="stdio", command=(scripted_mcp_server.__file__,), **settings):
        with http_server() as http:
            way = {"url": f"http://127.0.0.1:{http.server_port}/{transport}", "sse": transport == "sse"}
            way = {"command": [sys.executable, *command]} if transport == "stdio" else way
            asyncio.run(drive(script, McpServer(**way, **settings), http))

    return talk


@pytest.mark.parametrize("transport", ["mcp", "sse"])
def test_a_session_refused_with_400_is_replaced(talk, transport):
    async def script(server):
        server.http.session = "second"
        results = await asyncio.gather(*(server.call(SAY, raw=saying("back")) for _ in range(3)))
        assert [result.value for result in results] == ["back"] * 3

    talk(script, transport)


@pytest.mark.parametrize("transport", ["mcp", "sse"])
def test_an_http_error_gives_its_status_and_an_outage_counts(talk, transport):
    async def script(server):
        for status, body, said, counts in [
            (401, '{"error": "invalid_token"}', "invalid_token", False),
            (429, "", "Retry-After: 7", True),
            (502, "upstream down", "upstream down", True),
            (503, NO_ID, "too large", True),
            (500, NO_ID, "too large", False),
            (400, NO_ID, "too large", False),
        ]:
            result = await server.call(SAY, refuse=[status, body])
            assert f"HTTP {status}" in result.error and said in result.error
            assert result.transport == counts
        assert (await server.call(SAY, raw=saying("fine"))).value == "fine"

    talk(script, transport)


@pytest.mark.parametrize("transport", ["stdio", "sse"])
def test_a_faulty_reply_ends_its_call(talk, transport):
    async def script(server):
        for raw, cause in [
            (NO_ID, "too large"),
            ('{"jsonrpc": "2.0", "error": {"code": 1, "message": "no id"}}', "no id"),
            (line(error="only words"), "only words"),
            (line(error={"message": "no code"}), "no code"),
            (line(result=None), "not valid MCP"),
            (saying("cut short")[:-9], "not JSON"),
            (line(result="@").replace('"@"', "[" * 5000 + "]" * 5000), "not JSON"),
        ]:
            assert cause in (await server.call(SAY, raw=raw)).error

    talk(script, transport)


def test_an_error_without_an_id_ends_the_first_call_of_a_session(talk):
    async def script(server):
        assert "too large" in (await server.call(SAY, raw=NO_ID)).error

    talk(script, command=(scripted_mcp_server.__file__, "--silent-on-notifications"), stateful=True)


def test_a_usable_reply_arrives_however_untidy(talk):
    async def script(server):
        notice = '{"jsonrpc": "2.0", "method": "notifications/unknown"}'
        for raw in [
            saying("ok", error=None),
            f"[{saying('ok')}]",
            notice + saying("ok"),
            "log {level: 1} " + saying("ok") + " done",
            '{"error": "a log line", "level": 50}\n' + saying("ok"),
            saying("ok").replace('"jsonrpc": "2.0", ', ""),
            saying("ok").replace("@ID", '"@ID"'),
        ]:
            assert (await server.call(SAY, raw=raw)).value == "ok", raw

    talk(script)


def test_an_error_without_an_id_never_fails_another_call(talk):
    async def script(server):
        notice = '{"jsonrpc": "2.0", "method": "notifications/unknown"}'
        healthy = asyncio.create_task(server.call(SAY, raw=notice))
        faulty = asyncio.create_task(server.call(SAY, raw=NO_ID))
        last = asyncio.create_task(server.call(SAY, raw=saying("#").replace("#", "@ID")))
        number = int((await last).value)
        assert not healthy.done()
        await server.call(SAY, raw=saying("late", id=number - 2) + "\n" + saying("ok"))
        assert (await healthy).value == "late"
        assert "too large" in (await faulty).error

    talk(script)


def test_text_is_not_read_as_a_terminal_would(talk):
    async def script(server):
        result = await server.call(SAY, raw=saying("first\rsecond\r\n\x1b[31mred\x1b[0m \x1b]x\x07"))
        assert result.value == "first␍second\nred ␛]x␇"

    talk(script)


@pytest.mark.parametrize(
    ("second_page", "names"),
    [({"tools": ["b"]}, "say a b"), ({"tools": ["say", "a"], "nextCursor": ""}, "say a"), (None, "say a")],
)
def test_changed_tools_are_listed_through_an_empty_cursor(talk, second_page, names):
    async def script(server):
        pages = [[None, {"tools": ["say", "a"], "nextCursor": ""}], ["", second_page]]
        changed = '{"jsonrpc": "2.0", "method": "notifications/tools/list_changed"}\n'
        await server.call(SAY, pages=pages, raw=changed + saying("ok"))
        await eventually(lambda: len(server.specs) > 1)
        assert [spec.name.removeprefix("mcp__s__") for spec in server.specs] == names.split()

    talk(script)


def test_changed_tools_are_heard_of_by_subscription(talk):
    async def script(server):
        for name in ("one", "two"):
            count = len(server.specs)
            await server.call("mcp__s__grow", name=name)
            await eventually(lambda count=count: len(server.specs) > count)

    talk(script, command=[scripted_mcp_server.__file__.replace("scripted_mcp", "sample_mcp")])


@pytest.mark.parametrize("transport", ["stdio", "sse", "mcp"])
def test_no_reply_hangs_its_call_or_harms_the_next(talk, transport):
    blocks = [
        {"type": "text", "text": "a"},
        {"type": "image", "data": "eA==", "mimeType": "image/png"},
        {"type": "resource", "resource": {"uri": "file:///a", "text": "b"}},
    ]
    result = {"content": blocks, "structuredContent": {"a": 1}, "isError": False, "resultType": "complete"}
    replies = [{"result": result}, {"error": {"code": 1, "message": "no", "data": {}}}]
    noises = [
        {"method": "notifications/progress", "params": {"progressToken": "@ID", "progress": 1, "total": 2}},
        {"method": "notifications/message", "params": {"level": "info", "data": "x"}},
        {"method": "roots/list", "id": "theirs", "params": {}},
    ]

    async def script(server):
        random = Random(13)
        for _ in range(200 if transport == "stdio" else 40):
            ((key, value),) = random.choice(replies).items()
            raw = line(**{key: mutated(value, random)})
            if transport == "stdio":
                noise = random.choice(noises)
                noise = {"jsonrpc": "2.0"} | noise | {"params": mutated(noise["params"], random)}
                raw = json.dumps(noise).replace('"@ID"', "@ID") + random.choice(["\n", "\r\n", ""]) + raw
            outcome = await server.call(SAY, raw=raw)
            assert not outcome.transport and (outcome.status == "succeeded" or outcome.error), raw
        assert (await server.call(SAY, raw=saying("well"))).value == "well"

    talk(script, transport)
