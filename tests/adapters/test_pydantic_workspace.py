"""pydantic-ai's own suite for a workspace, and what it leaves out."""

import asyncio

import pytest
from pydantic_ai import Agent, RunContext
from pydantic_ai.models.test import TestModel as ToolCallingModel
from pydantic_ai.workspaces import (
    Workspace,
    WorkspaceRef,
    WorkspaceTimeoutError,
    WorkspaceUnavailableError,
    conformance,
)

from reprieve import UsageError
from reprieve.adapters.pydantic_ai import ReprieveWorkspace
from tests.support.api_server import TOKEN
from tests.support.cluster import until
from tests.support.gates import sh

pytestmark = pytest.mark.anyio


@pytest.mark.redis_only  # The suite's `backend` hides the fixture that chooses ours.
class TestTheFrameworksSuite(conformance.WorkspaceBackendSuite):
    @pytest.fixture
    async def own_client(self, shared):
        async with shared.async_client() as client:
            yield client

    @pytest.fixture
    async def fresh_backend(self, own_client, tmp_path):
        made = []

        def make():
            made.append(ReprieveWorkspace(own_client, workspace=tmp_path))
            return made[-1]

        yield make
        for ref in filter(None, (each.ref for each in made)):
            await (await own_client.attach(ref.id)).close()

    @pytest.fixture
    def backend(self, fresh_backend):
        return fresh_backend()

    @pytest.fixture
    def attach_backend(self, shared, server):
        """By a blocking client over HTTP, so that the suite meets each kind."""
        with shared.client(url=server.url, token=TOKEN) as client:
            yield lambda ref: ReprieveWorkspace(client, ref=ref)

    @pytest.fixture
    def destroy_environment(self, own_client):
        async def destroy(backend):
            await (await own_client.attach(backend.ref.id)).close()

        return destroy


def test_an_agents_tool_works_in_the_run_and_apart_from_its_shell(run, tmp_path):
    agent = Agent(ToolCallingModel())

    @agent.tool
    async def build(ctx: RunContext) -> str:
        await ctx.workspace.write_text("notes/a.txt", "kept")
        return (await ctx.workspace.run("cat notes/a.txt; echo $STRAY", shell=True)).stdout

    sh(run, "export STRAY=stray; cd /")
    result = agent.run_sync("Build.", workspace=ReprieveWorkspace(run))
    assert result.output == '{"build":"kept\\n"}'
    assert result.response.workspace_ref == WorkspaceRef(provider="reprieve", id=run.id)
    assert (tmp_path / "notes/a.txt").read_text() == "kept"


async def test_a_copy_and_a_move_keep_modes_and_links(run, tmp_path):
    sh(run, "mkdir tree; touch tree/run; chmod 750 tree/run; ln -s run tree/link")
    workspace = Workspace(ReprieveWorkspace(run))
    await workspace.copy("tree", "copied")
    await workspace.move("copied", "new/moved")
    assert {path.name for path in tmp_path.iterdir()} == {"new", "tree"}
    assert (tmp_path / "new/moved/run").stat().st_mode & 0o777 == 0o750
    assert (tmp_path / "new/moved/link").readlink().name == "run"


async def test_a_timeout_keeps_the_output_so_far(run):
    with pytest.raises(WorkspaceTimeoutError) as raised:
        await ReprieveWorkspace(run).run("echo out; echo err >&2; sleep 60", shell=True, timeout=1)
    assert (raised.value.stdout, raised.value.stderr) == ("out\n", "err\n")


async def test_a_run_that_lands_is_unavailable(run, tmp_path):
    command = asyncio.create_task(ReprieveWorkspace(run).run("touch up; sleep 60", shell=True, timeout=50))
    await asyncio.to_thread(until, (tmp_path / "up").exists)
    run.land()
    with pytest.raises(WorkspaceUnavailableError):
        await command


async def test_a_first_use_that_is_cancelled_keeps_its_run(client, tmp_path):
    before = {run.id for run in client.runs()}
    workspace = ReprieveWorkspace(client, workspace=tmp_path)
    first = asyncio.create_task(workspace.working_dir())
    await asyncio.sleep(0)
    first.cancel()
    assert await workspace.working_dir() == str(tmp_path.resolve())
    assert {run.id for run in client.runs()} - before == {workspace.ref.id}
    client.attach(workspace.ref.id).close()


async def test_misuse_is_named(client, run):
    with pytest.raises(UsageError, match="'local'"):
        ReprieveWorkspace(client, ref=WorkspaceRef(provider="local", id="/"))
    with pytest.raises(UsageError, match="need a client"):
        ReprieveWorkspace(run, agent="tester")
    with pytest.raises(WorkspaceUnavailableError):
        await ReprieveWorkspace(client, ref=WorkspaceRef(provider="reprieve", id="0" * 12)).working_dir()
