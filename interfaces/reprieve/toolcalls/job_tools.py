"""The tools a model uses to follow its jobs. They run in the agent's process, not on a worker."""

from collections.abc import Mapping
from typing import Any

from reprieve.client.async_run import AsyncRun
from reprieve.toolcalls.controls import UNTIL, checked_until
from reprieve.toolcalls.hangs import is_ctrl_c, press_ctrl_c, read_stacks
from reprieve.toolcalls.reading import read_lines, read_page
from reprieve.toolcalls.reply import ToolReply
from reprieve.toolcalls.reports import listing, report_answer
from reprieve.toolcalls.until import wait_for_text
from reprieve.toolcalls.waiting import running_jobs, wait_for_any, wait_for_one
from reprieve_policies.limits.rules import Rules
from reprieve_scheduler.dispatch.arguments import BadArguments, encode_arguments
from reprieve_scheduler.dispatch.schema_checks import ArgumentChecker
from reprieve_scheduler.dispatch.toolspec import ToolInfo, ToolSpec
from reprieve_scheduler.dispatch.whole_output import LAST_CURSOR
from reprieve_scheduler.errors import NotFound, UsageError

# A program that goes back to work after its input is not waited for longer than this.
_ANSWER_SECONDS = 10.0

_DEFAULT_RULES = Rules()
_ID = {"type": "string"}


def _tool(
    name: str, description: str, *required: str, read_only: bool = False, **properties: Any
) -> ToolInfo:
    schema = {"type": "object", "properties": properties} | ({"required": list(required)} if required else {})
    # A second job_wait gives another result.
    idempotent = read_only and name != "job_wait"
    return ToolInfo(name, description, schema, "jobs", idempotent, None, {"readOnlyHint": read_only})


JOB_TOOLS: list[ToolInfo] = [
    _tool("job_list", "List your jobs, and what each is doing or waiting on.", read_only=True),
    _tool(
        "job_output",
        "Read or search the whole output of a job or call, without waiting.",
        "id",
        read_only=True,
        id=_ID,
        cursor={
            "type": "integer",
            "minimum": 0,
            "description": "Where to start, as an earlier reply gave it.",
        },
        pattern={"type": "string", "description": "Only lines that match this regex."},
        tail={"type": "integer", "minimum": 0, "description": "Only the last N lines."},
        stacks={"type": "boolean", "description": "Instead, where its Python code is now."},
    ),
    _tool(
        "job_wait",
        "Wait for a job's result, instead of sleeping or polling. The job goes on if the wait runs out.",
        read_only=True,
        id=_ID | {"description": "Default: whichever ends first."},
        timeout={"type": "number", "minimum": 0, "description": "Seconds."},
        until=UNTIL | {"description": "Return once output that you have not read has this."},
    ),
    _tool(
        "job_send",
        "Type a line into a job started with tty or interactive, and get its answer.",
        "id",
        "text",
        id=_ID,
        text={"type": "string", "description": "A newline is added. ^C is Ctrl-C, for any job."},
        eof={"type": "boolean", "description": "Then close its input."},
    ),
    _tool("job_cancel", "Stop a job.", "id", id=_ID),
]
JOB_TOOL_NAMES = frozenset(tool.name for tool in JOB_TOOLS)
_CHECKERS = {
    tool.name: ArgumentChecker(
        ToolSpec(name=tool.name, parameters=tool.parameters | {"additionalProperties": False})
    )
    for tool in JOB_TOOLS
}


async def use_job_tool(run: AsyncRun, name: str, args: Mapping[str, Any], longest_wait: float) -> ToolReply:
    """Raises BadArguments for a model's mistake."""
    try:
        encode_arguments(args, _DEFAULT_RULES, by_model=True)
        # Models under a strict schema write null for what they leave out.
        given = {key: value for key, value in args.items() if value is not None}
        _CHECKERS[name].check(given)
        return await _use(run, name, given, longest_wait)
    except NotFound as error:
        raise BadArguments(f"{error}. job_list gives the ids") from None
    except UsageError as error:
        raise BadArguments(str(error)) from None


async def _use(run: AsyncRun, name: str, args: dict[str, Any], longest_wait: float) -> ToolReply:
    match name:
        case "job_list":
            return ToolReply(listing(await run.backend.jobs(brief=True)))
        case "job_output" if args.get("stacks"):
            return await read_stacks(run, args["id"])
        case "job_output":
            cursor = min(int(args.get("cursor", 0)), LAST_CURSOR)
            # Some models write an empty text or 0 for what they mean to leave out.
            pattern, tail = args.get("pattern") or None, min(int(args.get("tail", 0)), LAST_CURSOR) or None
            if pattern or tail:
                return await read_lines(run, args["id"], cursor, pattern, tail)
            return await read_page(run, args["id"], cursor)
        case "job_wait":
            seconds, exact = await _within_limits(run, args.get("timeout"), longest_wait), "timeout" in args
            if until := checked_until(args.get("until")):
                return await wait_for_text(run, args.get("id") or await _only_job(run), seconds, exact, until)
            if "id" in args:
                return await wait_for_one(run, args["id"], seconds, exact)
            return await wait_for_any(run, seconds, exact)
        case "job_send" if is_ctrl_c(args["text"]):
            return await press_ctrl_c(run, args["id"])
        case "job_send":
            seconds = await _within_limits(run, _ANSWER_SECONDS, longest_wait)
            await run.send(args["id"], args["text"], eof=args.get("eof", False), wait=seconds)
            job = await run.wait(args["id"], 0)
            return ToolReply(await report_answer(run, job), outcomes=[job] if job.done else [])
        case _:
            await run.cancel(args["id"])
            return await wait_for_one(run, args["id"], 0, exact=True)


async def _within_limits(run: AsyncRun, wanted: float | None, longest: float) -> float:
    left = (await run.backend.remaining("any")).seconds
    return min(limit for limit in (wanted, longest, left) if limit is not None)


async def _only_job(run: AsyncRun) -> str:
    if len(jobs := await running_jobs(run)) != 1:
        raise BadArguments("until needs an id, unless exactly one job is running. job_list gives the ids")
    return jobs[0].id
