import pytest

from reprieve.toolcalls.job_tools import use_job_tool
from tests.support.cluster import until
from tests.support.gates import gated

pytestmark = pytest.mark.anyio


async def test_a_job_that_ends_just_as_a_wait_runs_out_is_reported(shared, run, tmp_path, monkeypatch):
    job = run.call("shell", gated(), background=True)
    async with shared.async_client() as client, await client.attach(run.id) as attached:
        completions = type(attached).completions

        async def then_the_job_ends(self, timeout=0):
            found = await completions(self, timeout)
            (tmp_path / "gate").touch()
            until(lambda: run.get(job.id).done)
            return found

        monkeypatch.setattr(type(attached), "completions", then_the_job_ends)
        reply = await use_job_tool(attached, "job_wait", {"timeout": 0.01}, longest_wait=1)
    assert [outcome.id for outcome in reply.outcomes] == [job.id], reply.text
