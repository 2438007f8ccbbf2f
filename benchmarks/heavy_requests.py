"""The longest that one request holds the API, the MCP server or a worker, each under a cap on its memory.

Each process runs with a task that notes the CPU time between two turns of its event loop. So the figures
are the loop's own work, and a busy machine changes them little.
"""

import json
import random
import resource
import socket
import sys
import time
from contextlib import suppress

import httpx

from benchmarks.measuring import cluster, show
from reprieve import tool
from reprieve_scheduler.dispatch.arguments import BadArguments
from reprieve_scheduler.dispatch.schema_checks import ArgumentChecker
from reprieve_scheduler.dispatch.toolspec import ToolSpec
from tests.support.cluster import free_port, until
from tests.support.hard_schemas import HARD_CHECKS

TOKEN, TARGET, MEMORY, MANY = "t" * 32, 0.5, 2**30, 99_000
HEADERS = {
    "Authorization": f"Bearer {TOKEN}",
    "Content-Type": "application/json",
    "Accept": "application/json, text/event-stream",
}
WATCHED = """
import asyncio, os, time, uvloop
from reprieve.__main__ import launch

def watched_loop(make=uvloop.new_event_loop):
    def turn(before):
        if (now := time.thread_time()) - before > 0.01:
            os.write(2, b"held %f\\n" % (now - before))
        loop.call_later(0.001, turn, now)

    loop = make()
    loop.call_soon(lambda: turn(time.thread_time()))
    return loop

uvloop.new_event_loop = watched_loop
uvloop.run = lambda main: asyncio.Runner(loop_factory=watched_loop).run(main)
launch()
"""


@tool
def take(data: list | dict) -> int:
    return len(data)


@tool
def give(chars: int = 0, rows: int = 0, empties: int = 0) -> list:
    return ["x" * chars, *({"n": n, "name": "row"} for n in range(rows)), *[[]] * empties]


def _calls():
    names = random.Random(0).sample(range(10**6), MANY)
    return {
        "300,000 zeros as paths": ("multi_file_read", {"paths": [0] * 300_000}),
        "99,000 zeros as paths": ("multi_file_read", {"paths": [0] * MANY}),
        "99,000 valid paths": ("multi_file_read", {"paths": ["a"] * MANY}),
        "4 million []": ("take", {"data": [[]] * 4_000_000}),
        "99,000 []": ("take", {"data": [[]] * MANY}),
        "99,000 names, shuffled": ("take", {"data": {f"n{n}": 0 for n in names}}),
        "99,000 unknown names": ("shell", {f"n{n}": 0 for n in names}),
        "an unknown name of 4 MB": ("shell", {"c" * 4_000_000: 0}),
        "a tool's name of 12 MB": ("t" * 12_000_000, {}),
        "3,300 lists nested 30 deep": ("take", {"data": [json.loads("[" * 30 + "]" * 30)] * 3300}),
        "99,000 floats": ("take", {"data": [1.2345678901234567e-300] * MANY}),
        "2,090 numbers of 2,000 digits": ("take", {"data": [10**1999] * 2090}),
        "2,900 numbers of 4,290 digits": ("take", {"data": [10**4289] * 2900}),
        "2 million escaped quotes": ("take", {"data": ['"' * 2_000_000]}),
        "a command of 4 MB of here-documents": (
            "shell",
            {"command": "exit\n" + ":<<a\na\n" * 440_000 + "😀"},
        ),
        "a URL of 4 MB": ("web_fetch", {"url": "none://a" + "\u0315\u0300" * 900_000}),
    }


def _envelopes():
    names = {f"n{n}": 0 for n in range(MANY)}
    return {
        "99,000 unknown fields": names,
        "9,000 unknown fields": dict(list(names.items())[:9000]),
        "an env of 99,000 zeros": {"env": names},
        "an env of 10,000 variables": {"env": {f"n{n}": "v" * 150 for n in range(10_000)}},
        "a duration of 12 MB": {"budget": {"wall": "\u0315" * 6_000_000}},
    }


def _encoded(body):
    return json.dumps(body, separators=(",", ":"), ensure_ascii=False).encode()


class Meter:
    def __init__(self, **services):
        self._services, self.longest = services, 0.0

    def measure(self, label, send, *arguments, **options):
        starts = {name: len(service.log) for name, service in self._services.items()}
        answer = send(*arguments, **options)
        time.sleep(0.1)
        held = {}
        for name, service in self._services.items():
            log = service.log[starts[name] :]
            assert "Traceback" not in log and service.process.poll() is None, log
            held[name] = max(
                [float(line[5:]) for line in log.splitlines() if line.startswith("held ")] or [0]
            )
        self.longest = max(self.longest, *held.values())
        figures = ", ".join(f"{name} {seconds * 1000:.0f} ms" for name, seconds in held.items() if seconds)
        show(f"{label} ({getattr(answer, 'status_code', answer)})", figures or "under 10 ms")


def _in_tiny_chunks(url, token):
    head = f"POST {url.path} HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {token}\r\n"
    head += "Content-Type: application/json\r\nTransfer-Encoding: chunked\r\n\r\n"
    with socket.create_connection((url.host, url.port)) as connection:
        connection.sendall(head.encode() + b"1\r\n \r\n" * 200_000 + b"0\r\n\r\n")
        connection.shutdown(socket.SHUT_WR)
        while connection.recv(2**16):
            pass
    return "read"


def _measure_listings(meter, web, api, client, folder):
    for label, count, args in [
        ("2,000 jobs of 2 KB", 2000, {"chars": 2000}),
        ("400 jobs of 60 KB", 400, {"chars": 60_000}),
        ("6 jobs of 8 MB", 6, {"chars": 8_000_000}),
        ("3 jobs of 50,000 rows", 3, {"rows": 50_000}),
        ("3 jobs of 300,000 rows", 3, {"rows": 300_000}),
        ("3 jobs of 8 MB of []", 3, {"empties": 2_700_000}),
        ("200 jobs of 4,900 []", 200, {"empties": 4900}),
    ]:
        run = client.start_run(folder)
        for _ in range(count):
            run.call("give", args, background=True)
        until(lambda run=run: all(job.done for job in run.jobs()), 300, 1)
        call = {"tool": "give", "args": args}
        meter.measure(f"{label}: one call", web.post, f"{api}/runs/{run.id}/calls", json=call)
        for method, path in [
            ("GET", "jobs"),
            ("GET", "completions"),
            ("POST", "landing"),
            ("GET", "landing"),
        ]:
            meter.measure(f"{label}: {method} /{path}", web.request, method, f"{api}/runs/{run.id}/{path}")


def main():
    for label, (schema, value) in HARD_CHECKS.items():
        checker = ArgumentChecker(ToolSpec(name="t", parameters=schema))
        args, began = {"it": value()}, time.thread_time()
        with suppress(BadArguments):
            checker.check(args)
        took = time.thread_time() - began
        show(f"schema: {label}", f"{took * 1000:.0f} ms", "0.5 s", took < TARGET)

    own = {"api_tokens": TOKEN, "mcp_tokens": TOKEN, "tool_modules": ["benchmarks.heavy_requests"]}
    with (
        cluster(reprieve=[sys.executable, "-P", "-c", WATCHED], **own) as stack,
        httpx.Client(headers=HEADERS, timeout=120, trust_env=False) as web,
    ):
        services = {
            "worker": stack.worker(),
            "API": stack.service("serve", "--port", free_port()),
            "MCP": stack.service("mcp", "--http", "--port", free_port()),
        }
        api, mcp = (services[name].until_logged(r"http://\S+")[0] for name in ("API", "MCP"))
        for service in services.values():
            resource.prlimit(service.pid, resource.RLIMIT_AS, (MEMORY, MEMORY))
        api, meter = f"{api}/v1", Meter(**services)
        at = f"{api}/runs/{web.post(f'{api}/runs').json()['id']}"
        hello = {
            "protocolVersion": "2025-06-18",
            "capabilities": {},
            "clientInfo": {"name": "", "version": ""},
        }

        def rpc(method, params):
            body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
            return web.post(mcp, content=_encoded(body))

        for count in (MANY, 9000):
            icons = {"clientInfo": {"icons": [{}] * count}}
            meter.measure(f"MCP: {count:,} empty icons", rpc, "initialize", hello | icons)
        web.headers["Mcp-Session-Id"] = rpc("initialize", hello).headers["mcp-session-id"]
        for label, (name, args) in _calls().items():
            meter.measure(
                f"API: {label}", web.post, f"{at}/calls", content=_encoded({"tool": name, "args": args})
            )
            meter.measure(f"MCP: {label}", rpc, "tools/call", {"name": name, "arguments": args})
        for label, body in _envelopes().items():
            meter.measure(f"API: {label}", web.post, f"{api}/runs", content=_encoded(body))
        for label, texts in {"99,000 zeros": [0] * MANY, "99,000 texts": ["a"] * MANY}.items():
            meter.measure(f"API: until, {label}", web.post, f"{at}/calls", json={"tool": "t", "until": texts})
            wait = {"args": {"until": texts}}
            meter.measure(f"API: job_wait, {label}", web.post, f"{at}/job-tools/job_wait", json=wait)
        query = "&".join(f"{n}=" for n in range(9000))
        meter.measure("API: 9,000 query parameters", web.get, f"{at}/jobs?{query}")
        meter.measure("API: /openapi.json", web.get, api.replace("/v1", "/openapi.json"))
        for url in (f"{api}/runs", mcp):
            for who, token in (("with", TOKEN), ("without", "unknown")):
                meter.measure(f"200,000 chunks, {who} a token", _in_tiny_chunks, httpx.URL(url), token)
        web.headers["Accept"] = "application/json"
        _measure_listings(meter, web, api, stack.client(), stack.folder)
        show("the longest hold", f"{meter.longest * 1000:.0f} ms", "0.5 s", meter.longest < TARGET)
