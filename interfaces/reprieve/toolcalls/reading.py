"""job_output: a page of a call's output, or some of its lines."""

from reprieve.client.async_run import AsyncRun
from reprieve.toolcalls.reply import ToolReply
from reprieve.toolcalls.reports import mark, state_of
from reprieve_scheduler.results import output_text, phrasing
from reprieve_scheduler.results.outcome import Outcome

# It bounds what one reply adds to a model's context.
_PAGE_CHARS = 16_000


async def read_page(run: AsyncRun, id: str, cursor: int) -> ToolReply:
    """Once a call has ended, a page also gives its result, so that no completion repeats it."""
    job = await run.get(id)
    page = await run.output(id, cursor, limit=_PAGE_CHARS)
    text, stop = page.text, page.cursor
    notes = (
        [f"[This page lacks {page.omitted:,} characters: it says where, and why.]"] if page.omitted else []
    )
    if job.done or page.done:
        job = await run.wait(id, 0)
        notes.append(phrasing.notice(job) or f"[Call {id} succeeded.]")
    if page.done:
        value = output_text.value_after(job, stop)[: max(0, _PAGE_CHARS - len(text))]
        text, stop = "\n".join(filter(None, [text.rstrip("\n"), value])), stop + len(value)
    await mark(run, id, cursor, stop)

    if stop < output_text.length(job) and (job.done or len(text) >= _PAGE_CHARS):
        notes.append(f"[There is more: read on with cursor={stop}{_shortcut(job, stop)}.]")
    elif not job.done:
        nothing = "" if text else ", and has printed nothing new"
        notes.append(f"[Job {id} has not ended ({state_of(job)}){nothing}. Read on with cursor={stop}.]")
    ended = [job] if job.done and job.promoted else []
    return ToolReply("\n".join(filter(None, [*notes, text])), outcomes=ended)


async def read_lines(run: AsyncRun, id: str, cursor: int, pattern: str | None, tail: int | None) -> ToolReply:
    """A job's result is not among them, so its completion still comes."""
    job = await run.get(id)
    lines = await run.output(id, cursor, limit=_PAGE_CHARS, pattern=pattern, tail=tail)
    parts = [lines.text.rstrip("\n")]
    if lines.text:
        await mark(run, id, lines.cursor, lines.cursor)
    after = f" after cursor={cursor}" if cursor else ""
    if pattern and not lines.text.partition("\n")[2 if lines.omitted else 0]:
        parts.append(f"[No line{after} matches{' in the part that was searched' * bool(lines.omitted)}.]")
    elif not lines.text:
        parts.append(f"[It has printed nothing{after}.]")
    if not (job.done or lines.done):
        parts.append(f"[Job {id} has not ended ({state_of(job)}).]")
    elif output_text.value_after(job, 0):
        parts.append(f"[That leaves out its value, which cursor={len(job.output) + job.omitted} reads.]")
    return ToolReply("\n".join(filter(None, parts)))


def _shortcut(job: Outcome, stop: int) -> str:
    return ", or use pattern or tail" if len(job.output) + job.omitted - stop > _PAGE_CHARS else ""
