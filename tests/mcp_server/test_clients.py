"""What each client is sent: only what its revision has, within limits, and news of the tools."""

import sys

import anyio
import httpx2
import pytest
from mcp_types import ToolListChangedNotification

from tests.mcp_server.conftest import TOKEN, over_http, over_stdio, serve
from tests.servers import scripted_mcp_server
from tests.servers.test_mcp_replies import SAY, line, saying
from tests.support.cluster import Cluster, free_port

pytestmark = pytest.mark.anyio


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    servers = {"s": {"command": [sys.executable, scripted_mcp_server.__file__]}}
    folder, limits = tmp_path_factory.mktemp("clients"), {"mcp": {"soft_floor": 30}}
    with Cluster(folder, mcp=servers, categories=limits) as stack:
        stack.worker("mcp")
        stack.url = serve(stack, folder, free_port(), "30s").url
        yield stack


async def test_a_large_embedded_resource_stays_within_the_output_limit(stack):
    async def sent_for(**contents):
        block = {"type": "resource", "resource": {"uri": "file:///a", **contents}}
        return (await mcp.call_tool(SAY, {"raw": line(result={"content": [block]})})).content

    async with over_http(stack.url) as mcp:
        for large in ({"text": "line\n" * 112_000}, {"blob": "AAAA" * 140_000}):
            blocks = await sent_for(**large)
            assert {block.type for block in blocks} == {"text"} and "file:///a" in blocks[-1].text
            assert sum(len(block.text) for block in blocks) < 17_000
        assert (await sent_for(text="small"))[-1].resource.text == "small"
        assert (await sent_for(blob="AAAA" * 9000, mimeType="image/png"))[-1].type == "image"


async def test_an_old_client_gets_only_what_its_revision_has(stack):
    blocks = [
        {"type": "audio", "data": "AAAA", "mimeType": "audio/wav"},
        {"type": "resource_link", "uri": "file:///a", "name": "a"},
    ]
    call = {"name": SAY, "arguments": {"raw": line(result={"content": blocks})}}
    hello = {"capabilities": {}, "clientInfo": {"name": "old", "version": "1"}}
    async with httpx2.AsyncClient(timeout=60) as http:

        async def post(**fields):
            return await http.post(stack.url, json={"jsonrpc": "2.0"} | fields)

        for revision, kinds in [("2024-11-05", "text text text"), ("2025-03-26", "text audio text")]:
            http.headers = {
                "Authorization": f"Bearer {TOKEN}",
                "Accept": "application/json, text/event-stream",
            }
            greeted = await post(id=1, method="initialize", params=hello | {"protocolVersion": revision})
            http.headers["Mcp-Session-Id"] = greeted.headers["Mcp-Session-Id"]
            await post(method="notifications/initialized")
            content = (await post(id=2, method="tools/call", params=call)).json()["result"]["content"]
            assert [block["type"] for block in content] == kinds.split()
            assert "file:///a" in content[-1]["text"]


async def test_clients_hear_that_the_tools_changed(stack, tmp_path):
    told = {"http": anyio.Event(), "stdio": anyio.Event()}

    def old_client(transport):
        async def hear(message):
            if isinstance(message, ToolListChangedNotification):
                told[transport].set()

        return {"mode": "legacy", "message_handler": hear}

    async with (
        over_http(stack.url, **old_client("http")) as http,
        over_stdio(stack.environment(), tmp_path, **old_client("stdio")) as stdio,
        over_http(stack.url) as modern,
    ):
        for client in (http, stdio, modern):
            assert client.server_capabilities.tools.list_changed
            await client.list_tools()
        changed = '{"jsonrpc": "2.0", "method": "notifications/tools/list_changed"}\n'
        grow = {"pages": [[None, {"tools": ["say", "x" * 70]}]], "raw": changed + saying("ok")}
        with anyio.fail_after(60):
            async with modern.listen(tools_list_changed=True) as changes:
                await modern.call_tool(SAY, grow)
                await anext(changes)
            for event in told.values():
                await event.wait()
        (name,) = [tool.name for tool in (await http.list_tools()).tools if "xxx" in tool.name]
        assert len(name) == 64
        assert (await http.call_tool(name, {"raw": saying("called")})).content[0].text == "called"
