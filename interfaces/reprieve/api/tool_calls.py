"""Routes for a model: the tools to offer it, and its calls as it wrote them."""

from fastapi import APIRouter, Request, Response

from reprieve.api import bodies
from reprieve.api.problems import Interrupted
from reprieve.api.replies import reply
from reprieve.api.requests import Attached, GuardedRoute, TokenBackend, while_wanted
from reprieve.client.async_run import AsyncRun
from reprieve.client.once import once
from reprieve.toolcalls.calling import reply_to, with_completions
from reprieve.toolcalls.job_tools import JOB_TOOLS
from reprieve.toolcalls.offered_tools import offered_tools
from reprieve.toolcalls.reply import ToolReply, joined
from reprieve_scheduler.dispatch.toolspec import ToolInfo

router = APIRouter(route_class=GuardedRoute)

# nginx and most load balancers give up on a reply after a minute.
_LONGEST_WAIT = 50.0


@router.get("/model-tools")
async def list_model_tools(backend: TokenBackend) -> list[ToolInfo]:
    """What to offer a model for `/tool-calls`: the tools that can run, and the job tools.

    Names and schemas are those that providers accept.
    """
    return offered_tools(await backend.tools())


@router.post("/runs/{run}/tool-calls", response_model=ToolReply)
async def call_tool(request: Request, handle: Attached, body: bodies.ToolCall) -> Response:
    """A model's call as it wrote it, and the reply to give it, which includes the jobs that have ended.

    A model's mistake is a reply with `is_error`, so that the model can correct it.
    """
    run, longest = AsyncRun(handle), body.max_wait or _LONGEST_WAIT
    calling = reply_to(
        run, body.name, body.arguments or {}, call_id=body.call_id, max_wait=longest, outlives_caller=True
    )
    with once(body.call_id):
        try:
            own = await while_wanted(request, calling)
        except Interrupted as error:
            error.call_id = body.call_id
            raise
        return reply(joined(await with_completions(run, own)))


@router.get("/job-tools")
async def list_job_tools() -> list[ToolInfo]:
    """A job's notice tells the model to use these, so offer them beside those of `/tools`."""
    return JOB_TOOLS


@router.post("/runs/{run}/job-tools/{name}", response_model=ToolReply)
async def use_job_tool(
    request: Request, handle: Attached, name: bodies.JobTool, body: bodies.JobToolCall | None = None
) -> Response:
    """A job tool, for a program that makes its other calls by `/calls`. It acknowledges what it reports."""
    return reply(await while_wanted(request, reply_to(AsyncRun(handle), name, (body and body.args) or {})))
