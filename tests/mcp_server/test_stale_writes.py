import pytest

from tests.mcp_server.conftest import ended, over_http, text_of


@pytest.mark.anyio
async def test_what_a_model_read_is_remembered_between_connections(patient_url, workspace):
    async def call(tool, **args):
        async with over_http(patient_url) as client:
            return text_of(await ended(client, tool, {"path": "shared.txt", **args}))

    (workspace / "shared.txt").write_text("first")
    assert "first" in await call("read_file")
    (workspace / "shared.txt").write_text("a person's")
    assert "changed since you last read" in await call("write_file", content="the model's")
    assert (workspace / "shared.txt").read_text() == "a person's"
    assert "Wrote" in await call("write_file", content="the model's")
