"""A model's wait for a text. It is about what the model has not read, as a watcher prints one text again."""

import asyncio
import time
from collections.abc import Sequence

from reprieve.client.async_run import AsyncRun
from reprieve.toolcalls.reply import ToolReply
from reprieve.toolcalls.reports import mark, mark_shown
from reprieve_scheduler.dispatch.until import texts_of
from reprieve_scheduler.results import output_text, phrasing
from reprieve_scheduler.results.outcome import Outcome

Texts = str | Sequence[str]

# A result is often several lines, of which the text may be in the first.
_PAUSE, _LONGEST_RESULT = 0.2, 1.0
# A watcher notices an edit within the first of these. Once it has begun, it gets the second to finish.
_WAKES_WITHIN, _PATIENCE = 0.6, 10.0
# A job that neither prints nor works in this time is taken to have nothing to do.
_STIRS_WITHIN = 2.0
_NOT_AGAIN = "[It has not printed the awaited text again since you last read it. To wait on, give a timeout.]"


async def wait_for_text(run: AsyncRun, id: str, seconds: float, exact: bool, until: Texts) -> ToolReply:
    """`exact` says that the model chose the time itself."""
    give_up = time.monotonic() + seconds
    cursor = (await mark(run, id, 0, 0)).furthest
    if line := await run.backend.find_line(id, until, cursor):
        job = await _after_any_rebuild(run, id, until, line, give_up)
        return await report_text(run, job, until, give_up, cursor)
    # The model may only be making sure of a text that it has read, and that will not come again.
    is_doubtful = not exact and cursor and await run.backend.find_line(id, until)
    patient_until = time.monotonic() + _PATIENCE
    while True:
        part = _left(give_up, _STIRS_WITHIN if is_doubtful else seconds)
        job = await run.wait(id, part, until=until, cursor=cursor)
        has_begun = output_text.length(job) > cursor and time.monotonic() < patient_until
        is_at_work = not job.done and (has_begun or job.activity == "working")
        goes_on = is_doubtful and is_at_work and time.monotonic() < give_up
        if not goes_on or await run.backend.find_line(id, until, cursor):
            return await report_text(run, job, until, give_up, cursor)


async def report_text(
    run: AsyncRun, job: Outcome, until: Texts, give_up: float, cursor: int = 0
) -> ToolReply:
    """What the job has printed after `cursor`, and the line that has the text."""
    line = None if job.done else await run.backend.find_line(job.id, until, cursor)
    printed: bool | None = line is not None
    remark = ""
    if printed:
        await _until_it_pauses(run, job, min(give_up, time.monotonic() + _LONGEST_RESULT))
        remark = f"[Matched: {await run.backend.find_line(job.id, until, cursor) or line}]"
        job = await run.wait(job.id, 0)  # Last, since it may acknowledge the result.
    elif cursor and not job.done and await run.backend.find_line(job.id, until):
        printed, remark = None, _NOT_AGAIN
    elif not job.done and any(text in output_text.body(job, cursor) for text in texts_of(until)):
        remark = "[The text counts only where it starts a word.]"
    await mark_shown(run, job)
    start = output_text.line_start(job, cursor)
    skipped = output_text.not_repeated(job, start) if start else ""
    parts = [phrasing.notice(job, printed), remark, skipped, output_text.body(job, start)]
    return ToolReply("\n".join(filter(None, parts)) or str(job), outcomes=[job] if job.done else [])


async def _after_any_rebuild(run: AsyncRun, id: str, until: Texts, line: str, give_up: float) -> Outcome:
    """A line that came before the wait may be older than the model's last edit, so another may follow."""
    job, stop = await run.get(id), min(give_up, time.monotonic() + _PATIENCE)
    cursor = output_text.length(job)
    while True:
        job = await run.wait(id, _left(stop, _WAKES_WITHIN), until=until, cursor=cursor)
        has_moved_on = output_text.length(job) > cursor or job.output.rpartition(line)[2].strip()
        is_rebuilding = has_moved_on and job.activity == "working" and time.monotonic() < stop
        if not is_rebuilding or await run.backend.find_line(id, until, cursor):
            return job


async def _until_it_pauses(run: AsyncRun, job: Outcome, give_up: float) -> None:
    while not job.done and (left := _left(give_up, _PAUSE)):
        await asyncio.sleep(left)
        before, job = job, await run.get(job.id)
        if output_text.length(job) == output_text.length(before):
            return


def _left(give_up: float, most: float) -> float:
    return max(0, min(give_up - time.monotonic(), most))
