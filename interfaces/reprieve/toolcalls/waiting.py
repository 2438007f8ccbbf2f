"""job_wait. A wait ends early if a job needs the model, which would otherwise sit it out in vain."""

import asyncio
import time
from collections.abc import Callable

from reprieve.client.async_run import AsyncRun
from reprieve.toolcalls.reply import ToolReply
from reprieve.toolcalls.reports import listing, report, take_completions
from reprieve_policies.quantities import format_duration
from reprieve_scheduler.results import job_state
from reprieve_scheduler.results.outcome import Outcome

_LOOK_EVERY = 0.5
# Healthy work has silences too, and ending the wait costs the model a turn.
_LONG_SILENCE = 30


async def wait_for_one(run: AsyncRun, id: str, seconds: float, exact: bool) -> ToolReply:
    """`exact` says that the model chose the time itself."""
    give_up = time.monotonic() + seconds
    job = await run.wait(id, 0)
    needs_the_model = _needing_the_model([job], exact)
    while not (job.done or needs_the_model(job)) and (left := give_up - time.monotonic()) > 0:
        job = await run.wait(id, min(left, _LOOK_EVERY))
    return ToolReply(await report(run, job), outcomes=[job] if job.done else [])


async def wait_for_any(run: AsyncRun, seconds: float, exact: bool) -> ToolReply:
    began = time.monotonic()
    if running := await running_jobs(run):
        # With several jobs, the model may well be waiting for another than the one that wants input.
        await watch(run, running, seconds, _needing_the_model(running, exact or len(running) > 1))
    # The jobs are listed before completions are taken, so that one which ends in between is not missed.
    running = await running_jobs(run)
    if (ended := await take_completions(run)).text:
        return ended
    if not running:
        return ToolReply("[No job is running, so there is nothing to wait for.]")
    waited = f" in {format_duration(min(seconds, time.monotonic() - began))}" if seconds else ""
    return ToolReply(f"[No job ended{waited}. These go on:]\n{listing(running)}")


async def running_jobs(run: AsyncRun) -> list[Outcome]:
    return [job for job in await run.backend.jobs(brief=True) if not job.done]


async def watch(
    run: AsyncRun, jobs: list[Outcome], seconds: float, wanted: Callable[[Outcome], bool]
) -> None:
    """Return when the run has a completion, one of these jobs has ended or is `wanted`, or time is up."""
    give_up = time.monotonic() + seconds
    while not any(job.done or wanted(job) for job in jobs):
        left = max(0, give_up - time.monotonic())
        if await run.completions(min(left, _LOOK_EVERY)) or left <= _LOOK_EVERY:
            return
        jobs = await asyncio.gather(*(run.get(job.id) for job in jobs))


def _needing_the_model(at_start: list[Outcome], exact: bool) -> Callable[[Outcome], bool]:
    """If a job was already in this state, the model has been told, and has chosen to wait."""
    asking = {job.id for job in at_start if job_state.wants_input(job)}
    stalled = {job.id for job in at_start if job_state.may_never_end(job)}

    def needs_the_model(job: Outcome) -> bool:
        if job_state.wants_input(job):
            return not (exact and job.id in asking)
        seconds = job.ran_s if job_state.may_be_looping(job) else job.quiet_s  # A loop is never quiet.
        silent = (seconds or 0) >= _LONG_SILENCE
        return not exact and silent and job_state.may_never_end(job) and job.id not in stalled

    return needs_the_model
