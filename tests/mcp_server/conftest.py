from contextlib import asynccontextmanager

import httpx2
import pytest
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client

from tests.support.cluster import REPRIEVE, free_port
from tests.support.stand_in import stand_in_for

TOKEN, OTHER_TOKEN = "a" * 32, "b" * 32


def serve(shared, workspace, port, max_wait="1s"):
    flags = ("--http", "--port", port, "--workspace", workspace, "--max-wait", max_wait)
    server = shared.service("mcp", *flags, mcp_tokens=f"{TOKEN},{OTHER_TOKEN}")
    server.url = server.until_logged(r"http://\S+")[0]
    return server


@pytest.fixture(scope="package")
def workspace(tmp_path_factory):
    return tmp_path_factory.mktemp("served")


@pytest.fixture(scope="package")
def base_url(shared, workspace, backend):
    with serve(shared, workspace, free_port()) as server:
        yield server.url


@pytest.fixture
def url(base_url, tmp_path):
    return f"{base_url}?conversation={tmp_path.name}"


@pytest.fixture(scope="package")
def patient_base_url(shared, workspace, backend):
    with serve(shared, workspace, free_port(), "20s") as server:
        yield server.url


@pytest.fixture
def patient_url(patient_base_url, tmp_path):
    return f"{patient_base_url}?conversation={tmp_path.name}"


@asynccontextmanager
async def over_http(url, token=TOKEN, **options):
    async with (
        httpx2.AsyncClient(headers={"Authorization": f"Bearer {token}"}, timeout=60) as http,
        Client(streamable_http_client(url, http_client=http), **options) as client,
    ):
        yield client


@asynccontextmanager
async def over_stdio(env, cwd, *flags, **options):
    with stand_in_for([*REPRIEVE, "mcp", "--max-wait", "1s", *flags], cwd, env) as (command, *arguments):
        async with Client(StdioServerParameters(command=command, args=arguments), **options) as client:
            yield client


def text_of(result):
    return "\n".join(block.text for block in result.content if block.type == "text")


def calls_in(result):
    return result.meta["reprieve/calls"]


async def ended(client, tool, args):
    """A call's final result, even if a busy machine made it a job."""
    result = await client.call_tool(tool, args)
    while (call := calls_in(result)[0:1]) == [] or call[0]["status"] in ("queued", "running"):
        result = await client.call_tool("job_wait", {"id": call[0]["id"]} if call else args)
    return result
