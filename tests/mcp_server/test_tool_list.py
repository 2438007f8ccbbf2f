import json

import pytest

from tests.mcp_server.conftest import over_http, over_stdio, text_of

pytestmark = pytest.mark.anyio


async def test_the_shell_and_the_job_tools_list_in_900_tokens(shared, tmp_path):
    async with over_stdio(shared.environment(), tmp_path, "--tools", "shell,job_*") as mcp:
        listing = await mcp.list_tools()
        refusal = await mcp.call_tool("write_file", {"path": "made", "content": ""})
    assert [tool.name for tool in listing.tools if not tool.name.startswith("job_")] == ["shell"]
    assert len(listing.tools) == 6
    assert len(json.dumps(listing.model_dump(mode="json", by_alias=True, exclude_none=True))) <= 4 * 900
    assert refusal.is_error and "not offered" in text_of(refusal) and not (tmp_path / "made").exists()


@pytest.mark.parametrize(("choice", "complaint"), [("shel", "did you mean shell"), (" , ", "needs a name")])
def test_a_wrong_choice_of_tools_is_explained(shared, choice, complaint):
    assert complaint in shared.command("mcp", "--tools", choice).stderr


async def test_only_tools_that_change_nothing_are_hinted_as_read_only(url):
    async with over_http(url) as mcp:
        hints = {tool.name: tool.annotations for tool in (await mcp.list_tools()).tools}
    read_only = {name for name in hints if hints[name].read_only_hint}
    assert {"read_file", "grep", "git_diff", "web_fetch", "job_output"} <= read_only
    # The last is a user's tool that is idempotent, and writes.
    assert not {"shell", "write_file", "git_commit", "job_send", "job_cancel", "tally_then_wait"} & read_only
    assert [hints[name].open_world_hint for name in ("grep", "web_fetch")] == [False, True]
