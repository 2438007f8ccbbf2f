"""Routes for tools, runs and their budgets."""

from typing import Annotated

from fastapi import APIRouter, Path

from reprieve.api import bodies, replies
from reprieve.api.requests import Attached, GuardedRoute, TokenClient
from reprieve.client.async_client import LISTING_BYTES
from reprieve.client.async_run import AsyncRun
from reprieve.client.internals import begin_step, ledger_of
from reprieve.toolcalls.job_tools import JOB_TOOLS
from reprieve_scheduler.dispatch.listing import run_info
from reprieve_scheduler.dispatch.toolspec import ToolInfo
from reprieve_scheduler.errors import NotFound
from reprieve_scheduler.results.landing import landing_from

router = APIRouter(route_class=GuardedRoute)


async def _describe(run: AsyncRun) -> replies.Run:
    return replies.Run.of(run_info(await ledger_of(run).read_run(run.id)), run.resumed)


async def _leave_open(run: AsyncRun) -> replies.Run:
    await run.detach()
    return await _describe(run)


@router.get("/tools")
async def list_tools(client: TokenClient) -> list[ToolInfo]:
    return await client.tools()


@router.get("/job-tools")
async def list_job_tools() -> list[ToolInfo]:
    """A job's notice tells the model to use these, so offer them beside the others."""
    return JOB_TOOLS


@router.post("/runs")
async def start_run(client: TokenClient, body: bodies.NewRun | None = None) -> replies.Run:
    body = body or bodies.NewRun()
    options = body.model_dump(exclude={"budget"}, exclude_none=True)
    return await _leave_open(await client.start_run(budget=body.limits(), **options))


@router.get("/runs/{run}")
async def get_run(handle: Attached) -> replies.Run:
    return await _describe(handle)


@router.delete("/runs/{run}")
async def close_run(handle: Attached) -> replies.Run:
    """End the run, its children and their jobs. Results stay readable for the retention time."""
    await handle.close()
    return await _describe(handle)


@router.post("/runs/{run}/steps")
async def start_step(handle: Attached) -> replies.Step:
    """Begin a step, which ends the one before. When a run clock is out, the answer is 409 `expired`."""
    step = await begin_step(handle)
    return replies.Step(step.index, await step.remaining())


@router.delete("/runs/{run}/steps/{index}")
async def end_step(
    handle: Attached, index: Annotated[int, Path(ge=1, le=bodies.LARGEST_COUNT)]
) -> replies.Run:
    """End a step, unless a later one has begun."""
    await ledger_of(handle).end_step(handle.id, index)
    return await _describe(handle)


@router.post("/runs/{run}/spending")
async def spend(handle: Attached, body: bodies.Spending) -> replies.Run:
    await handle.spend(body.tokens, strict=bool(body.strict))
    return await _describe(handle)


@router.post("/runs/{run}/children")
async def start_child(handle: Attached, body: bodies.NewChild | None = None) -> replies.Run:
    """A sub-agent's run. It inherits the remainder, charges this run, and ends with it."""
    body = body or bodies.NewChild()
    return await _leave_open(await handle.child(body.limits(), agent=body.agent))


@router.post("/runs/{run}/landing")
async def land(handle: Attached) -> replies.Landing:
    """Stop what is running and sum the run up, for one last model call without tools."""
    return replies.Landing.of(await handle.land())


@router.get("/runs/{run}/landing")
async def get_landing(handle: Attached) -> replies.Landing:
    if not (landing := await ledger_of(handle).read_landing(handle.id, room=LISTING_BYTES)):
        raise NotFound(f"run {handle.id} has not landed")
    return replies.Landing.of(landing_from(landing))


@router.patch("/runs/{run}/landing")
async def conclude(handle: Attached, body: bodies.Conclusion) -> replies.Landing:
    """Keep the model's partial answer with the landing, for a run that resumes this one."""
    await handle.conclude(body.summary)
    return await get_landing(handle)
