"""What serving a call over MCP adds to its median, the SDK's client included."""

import asyncio

from mcp import Client, StdioServerParameters

from benchmarks.measuring import cluster, show_added, succeeded
from tests.mcp_server.conftest import over_http, serve
from tests.support.cluster import REPRIEVE, free_port

TARGET_MS = 5


async def _compare(label, direct, mcp):
    async def served():
        assert not (await mcp.call_tool("noop")).is_error

    await show_added(label, direct, served, TARGET_MS)


async def _measure(stack):
    stdio = StdioServerParameters(
        command=REPRIEVE[0], args=[*REPRIEVE[1:], "mcp"], env=stack.environment(), cwd=stack.folder
    )
    async with stack.async_client() as client, await client.start_run(stack.folder) as run:

        async def direct():
            succeeded(await run.call("noop"))

        async with Client(stdio) as mcp:
            await _compare("stdio", direct, mcp)
        async with over_http(serve(stack, stack.folder, free_port()).url) as mcp:
            await _compare("streamable HTTP", direct, mcp)


def main():
    with cluster() as stack:
        stack.worker("default")
        asyncio.run(_measure(stack))
