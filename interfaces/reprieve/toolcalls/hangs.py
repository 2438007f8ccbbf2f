"""What a model can do about a job that may hang: read its stacks, and press Ctrl-C."""

import re

from reprieve.client.async_run import AsyncRun
from reprieve.toolcalls.reply import ToolReply
from reprieve.toolcalls.reports import new_output, state_of
from reprieve_scheduler.results import job_state, phrasing

# JSON has no \x03, so a model often sends the key's name, or its escape with the backslash intact.
_CTRL_C = re.compile(r"(?:(?:\^|c-|ctrl[-+ ]|control[-+ ])c|\x03|\\x03|\\u0003|\\003)\n?", re.IGNORECASE)
_MOST_CHARS = 16_000


def is_ctrl_c(text: str) -> bool:
    return bool(_CTRL_C.fullmatch(text))


async def press_ctrl_c(run: AsyncRun, id: str) -> ToolReply:
    job = await run.interrupt(id)
    job = await run.wait(id, 0) if job.done else job
    new = await new_output(run, job)
    if job.done or job_state.wants_input(job):
        return ToolReply(f"{phrasing.notice(job)}\n{new}".lstrip("\n"), outcomes=[job] if job.done else [])
    # Cancelling one that is at work would lose the report that it is about to print.
    advice = "job_cancel stops it." if job_state.has_reacted(job) else job_state.WAIT_OR_CANCEL
    return ToolReply(f"[Job {id} got Ctrl-C, and has not ended ({state_of(job)}). {advice}]\n{new}")


async def read_stacks(run: AsyncRun, id: str) -> ToolReply:
    text = await run.stacks(id)
    if len(text) <= _MOST_CHARS:
        return ToolReply(text)
    shown = text[:_MOST_CHARS].rpartition("\n")[0]
    return ToolReply(f"{shown}\n[{len(text) - len(shown):,} more characters of stacks are left out.]")
