import base64
import json
import signal
import subprocess

import anyio
import httpx2
import psutil
import pytest

from reprieve.adapters import call_tool
from reprieve.mcp_server.results import result_of
from tests.mcp_server.conftest import OTHER_TOKEN, calls_in, ended, over_http, over_stdio, serve, text_of
from tests.support.cluster import REPRIEVE, alive, clean_environment, free_port, until
from tests.support.gates import gated, pids_in
from tests.support.pictures import picture, write_screenshot_and_notebook

pytestmark = pytest.mark.anyio


async def start(client, gate, **words):
    result = await client.call_tool("shell", gated(gate, **words))
    assert not result.is_error and calls_in(result)[0]["promoted"]
    return calls_in(result)[0]["id"]


@pytest.mark.parametrize("mode", ["auto", "legacy"])
@pytest.mark.parametrize("transport", ["stdio", "http"])
async def test_a_slow_call_becomes_a_job_and_is_reported_once(shared, url, tmp_path, transport, mode):
    stdio = transport == "stdio"
    async with (
        over_stdio(shared.environment(), tmp_path, mode=mode) if stdio else over_http(url, mode=mode) as mcp
    ):
        names = {tool.name for tool in (await mcp.list_tools()).tools}
        assert {"shell", "add", "job_wait", "job_cancel"} <= names and "lsp_hover" not in names
        added = calls_in(await ended(mcp, "add", {"a": 2}))[0]
        assert added["value"] == 3 and added["usage"]["peak_memory"] > 2**20
        refused = await mcp.call_tool("add", {"a": "two"})
        assert refused.is_error and "bad arguments" in text_of(refused)

        job = await start(mcp, tmp_path / "gate", after="echo $((6 * 7)) passed")
        assert job in text_of(await mcp.call_tool("job_list"))
        (tmp_path / "gate").touch()
        while "42 passed" not in text_of(await mcp.call_tool("noop")):
            await anyio.sleep(0.02)
        assert "42 passed" not in text_of(await mcp.call_tool("noop"))


async def test_jobs_can_be_read_written_to_waited_on_and_cancelled(url, tmp_path):
    async with over_http(url) as mcp:
        command = {"command": "echo name?; read x; echo hi $x", "interactive": True, "background": True}
        asking = calls_in(await mcp.call_tool("shell", command))[0]["id"]
        endless = await start(mcp, tmp_path / "never")
        while "name?" not in text_of(await mcp.call_tool("job_output", {"id": asking})):
            await anyio.sleep(0.02)
        said = text_of(await mcp.call_tool("job_send", {"id": asking, "text": "Ada"}))
        while "hi Ada" not in said:
            said = text_of(await mcp.call_tool("job_wait"))
        assert "was cancelled" in text_of(await mcp.call_tool("job_cancel", {"id": endless}))
        assert "nothing to wait for" in text_of(await mcp.call_tool("job_wait"))


async def test_structured_content_never_hides_text(shared, tmp_path):
    (tmp_path / "hay").write_text("needle\n")
    async with over_stdio(shared.environment(), tmp_path, "--max-wait", "50s") as mcp:
        found = await ended(mcp, "grep", {"pattern": "needle"})
        assert "hay" in text_of(found) and found.structured_content is None
        job = calls_in(await mcp.call_tool("shell", gated() | {"background": True}))[0]["id"]
        (tmp_path / "gate").touch()
        while job not in text_of(with_news := await mcp.call_tool("add", {"a": 2})):
            await anyio.sleep(0.02)
        assert with_news.structured_content is None


def test_a_bare_value_is_structured_content(run):
    assert result_of(call_tool(run, "add", {"a": 2}))["structuredContent"] == {"result": 3}


def test_settings_are_read_in_the_workspace(shared, tmp_path):
    (tmp_path / "reprieve.toml").write_text("slotts = 1")
    assert "slotts" in shared.command("mcp", "--workspace", tmp_path).stderr


async def test_a_token_is_required_and_sees_only_its_own(shared, url, tmp_path):
    for headers in ({}, {"Authorization": f"Bearer {'c' * 32}"}):
        assert httpx2.post(url, json={}, headers=headers).status_code == 401
    assert "REPRIEVE_MCP_TOKENS" in shared.command("mcp", "--http").stderr
    async with over_http(url) as owner, over_http(url, OTHER_TOKEN) as other:
        job = await start(owner, tmp_path / "never")
        assert job not in text_of(await other.call_tool("job_list"))
        for tool in ("job_output", "job_wait", "job_cancel"):
            assert (await other.call_tool(tool, {"id": job})).is_error
        assert "was cancelled" in text_of(await owner.call_tool("job_cancel", {"id": job}))


async def test_a_handle_survives_a_restart_of_the_server(shared, tmp_path):
    port = free_port()
    first = serve(shared, tmp_path, port)
    async with over_http(first.url) as mcp:
        job = await start(mcp, "gate", after="echo $((6 * 7))")
    first.stop(signal.SIGKILL)
    (tmp_path / "gate").touch()
    with serve(shared, tmp_path, port) as second:
        async with over_http(second.url) as mcp:
            assert text_of(await ended(mcp, "job_wait", {"id": job})).endswith("\n42")


def test_with_no_stack_it_starts_one_and_leaves_nothing(tmp_path):
    env = clean_environment() | {"XDG_STATE_HOME": str(tmp_path / "state")}
    call = {"name": "shell", "arguments": {"command": "echo $$ >pids; sleep 600", "background": True}}
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "t", "version": "1"}}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([*REPRIEVE, "mcp"], cwd=tmp_path, env=env, **pipes) as server:
        for id, method, params in ((1, "initialize", hello), (2, "tools/call", call)):
            request = {"jsonrpc": "2.0", "id": id, "method": method, "params": params}
            print(json.dumps(request), file=server.stdin, flush=True)
            assert "result" in json.loads(server.stdout.readline())
        pids_in(tmp_path / "pids")
        family = [child.pid for child in psutil.Process(server.pid).children(recursive=True)]
    assert server.returncode == 0
    until(lambda: not any(map(alive, family)))


@pytest.mark.parametrize("mode", ["auto", "legacy"])
@pytest.mark.parametrize("transport", ["stdio", "http"])
async def test_progress_is_sent_while_a_call_is_waited_for(shared, patient_url, tmp_path, transport, mode):
    heard, gate = [], tmp_path / "gate"

    async def hear(progress, _total, _message):
        heard.append(progress)
        gate.touch()

    stdio = over_stdio(shared.environment(), tmp_path, "--max-wait", "20s", mode=mode)
    async with stdio if transport == "stdio" else over_http(patient_url, mode=mode) as mcp:
        result = await mcp.call_tool("shell", gated(gate), progress_callback=hear)
    assert heard and calls_in(result)[0]["status"] == "succeeded"


def test_a_private_stack_keeps_what_it_learned_for_its_workspace(tmp_path):
    env = clean_environment() | {"XDG_STATE_HOME": str(tmp_path / "state")}

    async def reply_after(calls):
        async with over_stdio(env, tmp_path, "--max-wait", "20s") as mcp:
            for _ in range(calls):
                await mcp.call_tool("shell", {"command": "sleep 0"})
            return text_of(await ended(mcp, "shell", {"command": "sleep 0.3", "wait": 0.05}))

    assert "usually" in anyio.run(reply_after, 6)
    assert "usually" in anyio.run(reply_after, 0)


async def test_a_model_reads_a_screenshot_and_a_notebook(url, workspace):
    write_screenshot_and_notebook(workspace)
    async with over_http(url) as mcp:
        for path, text in [("shot.png", "a PNG image"), ("plot.ipynb", '[cell 0, id "plot", code]')]:
            result = await ended(mcp, "read_file", {"path": path})
            images = [base64.b64decode(block.data) for block in result.content if block.type == "image"]
            assert images == [picture()] and text in text_of(result)
