import httpx2
import pytest
from mcp import MCPError

from tests.mcp_server.conftest import TOKEN, calls_in, ended, over_http, text_of
from tests.support.cluster import free_port
from tests.tenants.conftest import TOKENS

pytestmark = pytest.mark.anyio

HELLO = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "t", "version": "1"}}
APP = "https://app.example.com"


@pytest.fixture(scope="module")
def url(teams):
    """The server has only the tokens. The tenants' rules come from the worker."""
    server = teams.service(
        *("mcp", "--http", "--port", free_port(), "--workspace", "blue/app", "--max-wait", "1s"),
        env={f"REPRIEVE_TENANTS__{name.upper()}__TOKENS": token for name, token in TOKENS.items()},
        mcp_tokens=TOKEN,
        mcp_origins=f"{APP},http://dev.example.com:*",
    )
    return server.until_logged(r"http://\S+")[0]


def post(url, token, method, params, **headers):
    headers |= {"Authorization": f"Bearer {token}", "Accept": "application/json, text/event-stream"}
    return httpx2.post(
        url, json={"jsonrpc": "2.0", "id": 1, "method": method, "params": params}, headers=headers
    )


@pytest.mark.parametrize(
    ("token", "folder", "can_write"),
    [(TOKENS["blue"], "blue/app", True), (TOKENS["green"], "green", False)],
    ids=["blue", "green"],
)
async def test_a_token_gets_its_tenants_folder_and_tools(teams, url, token, folder, can_write):
    async with over_http(url, token) as mcp:
        assert text_of(await ended(mcp, "shell", {"command": "pwd"})).endswith(str(teams.folder / folder))
        assert ("write_file" in {tool.name for tool in (await mcp.list_tools()).tools}) == can_write
        written = await ended(mcp, "write_file", {"path": f"by-{token[:4]}", "content": "x"})
        assert written.is_error != can_write


async def test_a_token_with_no_tenant_does_not_work_in_a_tenants_folder(url):
    async with over_http(url, TOKEN) as mcp:
        result = await mcp.call_tool("shell", {"command": "pwd"})
        assert result.is_error and "leads into a tenant's folder" in text_of(result)


async def test_anothers_job_is_like_one_that_does_not_exist(url):
    async with over_http(url, TOKENS["blue"]) as blue, over_http(url, TOKENS["green"]) as green:
        job = calls_in(await blue.call_tool("shell", {"command": "sleep 600", "background": True}))[0]["id"]
        missing = f"{'0' * 14}-{'0' * 12}"
        assert job not in text_of(await green.call_tool("job_list"))
        for tool in ("job_output", "job_wait", "job_cancel"):
            answer, absent = [text_of(await green.call_tool(tool, {"id": id})) for id in (job, missing)]
            assert answer == absent.replace(missing, job)
        assert "was cancelled" in text_of(await blue.call_tool("job_cancel", {"id": job}))


async def test_anothers_task_cannot_be_read_or_cancelled(url):
    # They take a second to import, and every process collects this file.
    import fastmcp
    from fastmcp_tasks import call_tool_task

    async with (
        fastmcp.Client(url, auth=TOKENS["blue"]) as blue,
        fastmcp.Client(url, auth=TOKENS["green"]) as green,
    ):
        task = await call_tool_task(blue, "shell", {"command": "sleep 600"})
        borrowed = type(task)(green, "shell", task.create_result)
        for attempt in (borrowed.status, borrowed.cancel):
            with pytest.raises(MCPError, match="there is no task"):
                await attempt()
        assert (await task.status()).status == "working"
        await task.cancel()


def test_a_session_is_its_tokens_own(url):
    session = {"Mcp-Session-Id": post(url, TOKENS["blue"], "initialize", HELLO).headers["Mcp-Session-Id"]}
    assert [post(url, TOKENS[name], "ping", {}, **session).status_code for name in ("green", "blue")] == [
        404,
        200,
    ]


@pytest.mark.parametrize(
    ("origin", "allowed"),
    [
        (APP, True),
        ("http://dev.example.com:3000", True),
        (f"{APP}.org", False),
        ("http://localhost:3000", False),
    ],
)
def test_origins(url, origin, allowed):
    assert post(url, TOKEN, "initialize", HELLO, Origin=origin).status_code == (200 if allowed else 403)
    asking = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization"}
    answer = httpx2.options(url, headers={"Origin": origin, **asking})
    assert answer.headers.get("Access-Control-Allow-Origin") == (origin if allowed else None)
