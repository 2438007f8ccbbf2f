"""The tools a model uses to follow its jobs. They run in the agent's process, not on a worker."""

from collections.abc import Mapping
from typing import Any

from reprieve.client.async_run import AsyncRun
from reprieve.client.internals import catalog_of, ledger_of, seconds_left
from reprieve.toolcalls.reply import ToolReply
from reprieve_policies.quantities import format_duration
from reprieve_scheduler.dispatch.arguments import ArgumentChecker, BadArguments, encode_arguments
from reprieve_scheduler.dispatch.toolspec import ToolInfo, ToolSpec
from reprieve_scheduler.errors import NotFound, UsageError
from reprieve_scheduler.results import phrasing
from reprieve_scheduler.results.outcome import Outcome, outcome_from

# Each bounds what one reply adds to a model's context.
_MOST_DELIVERED = 10
_MOST_FINISHED_LISTED = 20
_PAGE_CHARS = 16_000

# Starts the call_id of a call whose result, if it is promoted, an MCP client fetches as a task.
TASK_PREFIX = "mcp-task:"

_ID = {"type": "string", "minLength": 1, "maxLength": 100, "description": "The job's id."}


def _tool(name: str, description: str, *required: str, idempotent: bool, **properties: Any) -> ToolInfo:
    schema = {
        "type": "object",
        "properties": properties,
        "required": list(required),
        "additionalProperties": False,
    }
    return ToolInfo(name, description, schema, "jobs", idempotent, None)


JOB_TOOLS: list[ToolInfo] = [
    _tool(
        "job_list",
        "List your jobs: the calls that were slow enough to go to the background, or were started there.",
        idempotent=True,
    ),
    _tool(
        "job_output",
        "Read a job's output so far, without waiting. Also reads what a long result left out.",
        "id",
        idempotent=True,
        id=_ID,
        cursor={
            "type": "integer",
            "minimum": 0,
            "maximum": 2**48,
            "description": "The cursor that the last read gave, to get only what is new.",
        },
    ),
    _tool(
        "job_wait",
        "Wait for a job to end and get its result. Use it when you have nothing else to do, "
        "instead of sleeping or polling. The job goes on if the wait runs out.",
        idempotent=False,
        id=_ID | {"description": "The job's id. Leave it out to wait for whichever job ends first."},
        timeout={"type": "number", "minimum": 0, "description": "The most seconds to wait."},
    ),
    _tool(
        "job_send",
        "Write a line to the input of a command that was started with interactive=true.",
        "id",
        "text",
        idempotent=False,
        id=_ID,
        text={"type": "string", "description": "A newline is added."},
        eof={"type": "boolean", "description": "Close the input afterwards."},
    ),
    _tool("job_cancel", "Stop a job and get its output so far.", "id", idempotent=False, id=_ID),
]
JOB_TOOL_NAMES = frozenset(tool.name for tool in JOB_TOOLS)
_CHECKERS = {
    tool.name: ArgumentChecker(ToolSpec(name=tool.name, parameters=tool.parameters)) for tool in JOB_TOOLS
}


def is_task(outcome: Outcome) -> bool:
    return outcome.call_id.startswith(TASK_PREFIX) and outcome.promoted_by in ("soft", "step")


async def use_job_tool(run: AsyncRun, name: str, args: Mapping[str, Any], longest_wait: float) -> ToolReply:
    """Raises BadArguments for a model's mistake."""
    try:
        encode_arguments(args, (await catalog_of(run)).rules)
        # Models under a strict schema write null for what they leave out.
        given = {key: value for key, value in args.items() if value is not None}
        _CHECKERS[name].check(given)
        match name:
            case "job_list":
                return ToolReply(_listing(await run.jobs()))
            case "job_output":
                return await _read(run, given["id"], int(given.get("cursor", 0)))
            case "job_wait":
                limits = (given.get("timeout"), longest_wait, await seconds_left(run))
                seconds = min(limit for limit in limits if limit is not None)
                if "id" in given:
                    return _report(await run.wait(given["id"], seconds))
                return await _wait_for_any(run, seconds)
            case "job_send":
                await run.send(given["id"], given["text"], eof=given.get("eof", False))
                return ToolReply("[Sent. job_output reads what it prints.]")
            case _:
                await run.cancel(given["id"])
                return _report(await run.wait(given["id"], 0))
    except NotFound as error:
        raise BadArguments(f"{error}. job_list gives the ids") from None
    except UsageError as error:
        raise BadArguments(str(error)) from None


async def take_completions(run: AsyncRun, *, leave_tasks: bool = False) -> ToolReply:
    """Take the oldest completions off the run's channel. The text is empty if there are none."""
    taken = await ledger_of(run).take_completions(
        run.id, _MOST_DELIVERED, TASK_PREFIX if leave_tasks else None
    )
    outcomes = [outcome_from(view) for view in taken.calls]
    notes = [f"[{taken.more} more jobs have ended: job_wait gives their results.]"] if taken.more else []
    return ToolReply("\n\n".join([*map(str, outcomes), *notes]), outcomes=outcomes)


def _report(outcome: Outcome) -> ToolReply:
    return ToolReply(str(outcome), outcomes=[outcome] if outcome.done else [])


async def _wait_for_any(run: AsyncRun, seconds: float) -> ToolReply:
    if any(not job.done for job in await run.jobs()):
        await run.completions(seconds)
    # Listed before collecting, so that a job which ends in between is not missed by both.
    running = [job for job in await run.jobs() if not job.done]
    ended = await take_completions(run)
    if ended.text:
        return ended
    if not running:
        return ToolReply("[No job is running, so there is nothing to wait for.]")
    return ToolReply(f"[No job ended in {format_duration(seconds)}. These go on:]\n{_listing(running)}")


async def _read(run: AsyncRun, id: str, cursor: int) -> ToolReply:
    page = await run.output(id, cursor, limit=_PAGE_CHARS)
    if page.done:
        note = f"Job {id} has ended, and this is the last of its output. job_wait gives its result."
    elif len(page.text) >= _PAGE_CHARS:
        note = f"Job {id} has more output: read on with cursor={page.cursor}."
    else:
        nothing = "" if page.text else ", and has printed nothing new"
        note = f"Job {id} has not ended{nothing}. Read on with cursor={page.cursor}."
    return ToolReply(f"[{note}]\n{page.text}".rstrip("\n"))


def _listing(jobs: list[Outcome]) -> str:
    hidden = {job.id for job in [job for job in jobs if job.done][:-_MOST_FINISHED_LISTED]}
    lines = [f"[{len(hidden)} older jobs that have ended are left out.]"] if hidden else []
    lines += [f"{job.id} ({state_of(job)}): {job.tool} {job.label}" for job in jobs if job.id not in hidden]
    return "\n".join(lines) or "[You have no jobs.]"


def state_of(job: Outcome) -> str:
    elapsed = None if job.ran_s is None else format_duration(job.ran_s)
    return ", ".join(filter(None, [job.status, elapsed, phrasing.activity(job)]))
