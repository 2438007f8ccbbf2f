"""FastMCP's client, which shares no code with our side of the Tasks extension."""

import os
from types import SimpleNamespace

import anyio
import pytest
from mcp import MCPError

from tests.mcp_server.conftest import OTHER_TOKEN, TOKEN, text_of
from tests.support.cluster import alive
from tests.support.gates import gated, pids_in

pytestmark = pytest.mark.anyio


@pytest.fixture(scope="module")
def fastmcp():
    """It takes a second to import, and every process collects this file."""
    from fastmcp import Client
    from fastmcp_tasks import call_tool_task

    return SimpleNamespace(Client=Client, call_tool_task=call_tool_task)


async def test_a_promoted_call_completes_as_a_task_and_is_not_reported_again(fastmcp, url, tmp_path):
    async with fastmcp.Client(url, auth=TOKEN) as mcp:
        assert text_of(await mcp.call_tool("add", {"a": 2})).endswith("3")
        task = await fastmcp.call_tool_task(
            mcp, "shell", gated(tmp_path / "gate", after="echo $((6 * 7)) passed")
        )
        assert (await task.status()).status == "working"
        (tmp_path / "gate").touch()
        assert "42 passed" in text_of(await task.result())
        assert "42 passed" not in text_of(await mcp.call_tool("job_wait"))


async def test_a_tools_failure_is_a_completed_task(fastmcp, url, tmp_path):
    async with fastmcp.Client(url, auth=TOKEN) as mcp:
        task = await fastmcp.call_tool_task(
            mcp, "shell", gated(tmp_path / "gate", after="exit 3"), raise_on_error=False
        )
        (tmp_path / "gate").touch()
        assert (await task.result()).is_error and (await task.status()).status == "completed"


async def test_only_its_owner_can_cancel_a_task(fastmcp, url, tmp_path):
    async with fastmcp.Client(url, auth=TOKEN) as mcp, fastmcp.Client(url, auth=OTHER_TOKEN) as other:
        task = await fastmcp.call_tool_task(mcp, "shell", {"command": f"echo $$ >{tmp_path}/pids; sleep 600"})
        [pid] = pids_in(tmp_path / "pids")
        with pytest.raises(MCPError) as refusal:
            await type(task)(other, "shell", task.create_result).cancel()
        assert refusal.value.code == -32602 and alive(pid)
        await task.cancel()
        assert (await task.status()).status == "cancelled" and not alive(pid)


async def test_job_wait_does_not_repeat_a_tasks_result(fastmcp, url, tmp_path):
    async with fastmcp.Client(url, auth=TOKEN) as mcp:
        task = await fastmcp.call_tool_task(
            mcp, "shell", gated(tmp_path / "gate", after="echo $((6 * 7)) passed")
        )
        (tmp_path / "gate").touch()
        assert "42 passed" in text_of(await task.result())
        assert "42 passed" not in text_of(await mcp.call_tool("job_wait", {"id": task.task_id}))


async def test_a_stuck_call_is_no_task_and_its_result_still_comes(fastmcp, patient_url, tmp_path):
    os.mkfifo(fifo := tmp_path / "fifo")
    async with fastmcp.Client(patient_url, auth=TOKEN) as mcp:
        assert "may be stuck" in text_of(await mcp.call_tool("shell", {"command": f"cat {fifo}"}))
        fifo.write_text("let through")
        with anyio.fail_after(30):
            while "let through" not in text_of(await mcp.call_tool("noop")):
                await anyio.sleep(0.02)


async def test_a_task_that_gets_stuck_tells_the_model_and_its_result_still_comes(fastmcp, url, tmp_path):
    os.mkfifo(fifo := tmp_path / "fifo")
    async with fastmcp.Client(url, auth=TOKEN) as mcp:
        task = await fastmcp.call_tool_task(mcp, "shell", gated(tmp_path / "gate", after=f"cat {fifo}"))
        (tmp_path / "gate").touch()
        with anyio.fail_after(30):
            assert "may be stuck" in text_of(await task.result())
            fifo.write_text("let through")
            assert (await task.status()).status == "completed"
            while "let through" not in text_of(await mcp.call_tool("noop")):
                await anyio.sleep(0.02)
