"""Tells a model of its jobs, without showing it the same long output twice."""

import asyncio
from contextlib import suppress

from reprieve.client.async_run import AsyncRun
from reprieve.toolcalls.reply import ToolReply
from reprieve_policies.quantities import format_duration
from reprieve_scheduler.errors import Unreachable
from reprieve_scheduler.results import job_state, output_text, phrasing
from reprieve_scheduler.results.outcome import Outcome
from reprieve_scheduler.results.output_text import Shown

# Starts the call_id of a call whose result, if it is promoted, an MCP client fetches as a task.
TASK_PREFIX = "mcp-task:"

# Each bounds what one reply adds to a model's context.
_MOST_DELIVERED = 10
_MOST_FINISHED_LISTED = 20
# Output up to this length is cheap, and easier to follow whole, so it is shown again.
_SHORT = 500


def is_new_task(outcome: Outcome) -> bool:
    """A client waits a task out, so a job that needs the model's decision is reported as a plain result."""
    return _began_as_task(outcome) and not outcome.done and not job_state.may_never_end(outcome)


def _began_as_task(outcome: Outcome) -> bool:
    return outcome.call_id.startswith(TASK_PREFIX) and outcome.promoted_by in ("soft", "step")


async def report(run: AsyncRun, job: Outcome) -> str:
    shown = (await mark_shown(run, job)).unbroken
    # The client fetches a task's result for the model, so asking for it again is never a retry.
    repeat = shown <= _SHORT and not (job.done and _began_as_task(job))
    return phrasing.describe(job, 0 if repeat else output_text.line_start(job, shown))


async def report_answer(run: AsyncRun, job: Outcome) -> str:
    """After input, only what is new."""
    new = await new_output(run, job)
    if job.done or job_state.wants_input(job):
        return f"{phrasing.notice(job)}\n{new}".lstrip("\n")
    return f"[Job {job.id} has not asked for more input ({state_of(job)}). job_wait waits for that.]\n{new}"


async def new_output(run: AsyncRun, job: Outcome) -> str:
    shown = (await mark_shown(run, job)).unbroken
    return output_text.body(job, output_text.line_start(job, shown)) or "[No new output.]"


async def mark_shown(run: AsyncRun, job: Outcome) -> Shown:
    """Note that the model is getting all that the job has so far. Returns how much it had already got."""
    return await mark(run, job.id, 0, output_text.length(job))


async def mark(run: AsyncRun, id: str, start: int, stop: int) -> Shown:
    # The result may have been acknowledged by now, so it must get through, even if some of it is a repeat.
    with suppress(Unreachable):
        return await run.backend.mark_shown(id, start, stop)
    return Shown()


async def take_completions(run: AsyncRun, *, leave_tasks: bool = False, count_rest: bool = True) -> ToolReply:
    """Take the oldest completions off the run's channel. The text is empty if there are none."""
    taking = run.backend.taking_completions(_MOST_DELIVERED, TASK_PREFIX if leave_tasks else None)
    async with taking as (outcomes, more):
        texts = await asyncio.gather(*(report(run, outcome) for outcome in outcomes))
    notes = [f"[{more} more jobs have ended: job_wait gives their results.]"] if more and count_rest else []
    return ToolReply("\n\n".join([*texts, *notes]), outcomes=outcomes)


def listing(jobs: list[Outcome]) -> str:
    hidden = {job.id for job in [job for job in jobs if job.done][:-_MOST_FINISHED_LISTED]}
    lines = [f"[{len(hidden)} older jobs that have ended are left out.]"] if hidden else []
    lines += [f"{job.id} ({state_of(job)}): {job.tool} {job.label}" for job in jobs if job.id not in hidden]
    return "\n".join(lines) or "[You have no jobs.]"


def state_of(job: Outcome) -> str:
    elapsed = None if job.ran_s is None else format_duration(job.ran_s)
    return ", ".join(filter(None, [job.status, elapsed, job_state.activity(job)]))
