"""A model questions its jobs over MCP."""

import re
import sys

import pytest

from tests.mcp_server.conftest import calls_in, ended, over_http, text_of

pytestmark = pytest.mark.anyio


@pytest.mark.skipif(sys.platform != "linux", reason="stacks are read through /proc")
async def test_a_hang_is_named_read_and_interrupted(patient_url, workspace, tmp_path):
    name = f"{tmp_path.name}.py"
    (workspace / name).write_text(f"def take():\n    open('{tmp_path}/queue').read()\ntake()\n")
    async with over_http(patient_url) as client:
        command = f"mkfifo {tmp_path}/queue; {sys.executable} -S {name}"
        first = await client.call_tool("shell", {"command": command})
        assert f"It is at {name}:2 in take." in text_of(first)
        job = {"id": calls_in(first)[0]["id"]}
        assert f"{name}:3 in <module>" in text_of(
            await client.call_tool("job_output", job | {"stacks": True})
        )
        assert "KeyboardInterrupt" in text_of(await client.call_tool("job_send", job | {"text": "^C"}))


async def test_a_line_that_redis_does_not_hold_is_found_and_read_on_from(url):
    async with over_http(url) as client:
        result = await ended(client, "shell", {"command": "seq 400000"})

        async def read(**how):
            return text_of(await client.call_tool("job_output", {"id": calls_in(result)[0]["id"], **how}))

        assert "pattern" in text_of(result) and await read(tail=2) == "399999\n400000"
        found = await read(pattern="^100000$")
        assert "\n100000:100000\n" in found
        assert "]\n99998\n99999\n100000\n" in await read(cursor=int(re.search(r"cursor=(\d+)", found)[1]))
