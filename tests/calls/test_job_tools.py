import asyncio

import pytest

from reprieve import Unreachable
from reprieve.adapters import call_tool
from reprieve.toolcalls.job_tools import use_job_tool
from reprieve_scheduler.ledger.keys import key
from reprieve_scheduler.redis.link import Link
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


def ended_jobs(run, count):
    jobs = [run.call("add", {"a": number}, background=True).id for number in range(count)]
    until(lambda: len(run.completions()) == count)
    return sorted(jobs)


def jobs_in(*replies):
    return sorted(outcome.id for reply in replies for outcome in reply.outcomes if outcome.promoted)


async def test_calls_made_at_once_share_out_the_completions(shared, run):
    jobs = ended_jobs(run, 5)
    async with shared.async_client() as client, await client.attach(run.id) as attached:
        replies = await asyncio.gather(*(call_tool(attached, "job_list", {}) for _ in range(4)))
    assert jobs_in(*replies) == jobs


@pytest.mark.parametrize("outage", ["one lost answer", "lasting"])
@pytest.mark.redis_only
def test_no_completion_is_lost_when_redis_goes_away_as_they_are_taken(shared, run, monkeypatch, outage):
    jobs, ask, lost = ended_jobs(run, 3), Link.ask, []

    async def failing(self, *command, **options):
        if lost and outage == "lasting":
            raise Unreachable("Redis is away")
        answer = await ask(self, *command, **options)
        if not lost and shared.redis.zcard(key("completions", run.id)) < len(jobs):
            lost.append(answer)
            if outage == "one lost answer":
                raise Unreachable("the answer was lost")
        return answer

    with shared.client(redis_timeout=0.5) as client, monkeypatch.context() as patch:
        attached = client.attach(run.id)
        patch.setattr(Link, "ask", failing)
        first = call_tool(attached, "job_list", {})
    assert lost and jobs_in(first, call_tool(run, "job_list", {})) == jobs
