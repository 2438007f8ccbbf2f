"""Routes for tools, runs and their budgets."""

from typing import Annotated, Literal

from fastapi import APIRouter, Path, Request, Response

from reprieve.api import bodies, for_clients
from reprieve.api.replies import described, reply
from reprieve.api.requests import Attached, GuardedRoute, TokenBackend, while_wanted
from reprieve.client.backend import RunRequest
from reprieve.client.owned import until_made
from reprieve.client.wire import Run, ServerLimits, Step
from reprieve_policies.limits.budget import Remaining
from reprieve_scheduler.dispatch.listing import UnfinishedCall
from reprieve_scheduler.dispatch.toolspec import ToolInfo
from reprieve_scheduler.errors import NotFound
from reprieve_scheduler.results.facts import RunInfo
from reprieve_scheduler.results.landing import Landing

router = APIRouter(route_class=GuardedRoute)
router.include_router(for_clients.router)


@router.get("/tools")
async def list_tools(backend: TokenBackend) -> list[ToolInfo]:
    """Every tool that the token may call by `/calls`, with its JSON schema."""
    return await backend.tools()


@router.get("/limits")
async def get_limits(backend: TokenBackend) -> ServerLimits:
    """What a request may hold."""
    rules = await backend.rules(fresh=True)
    return ServerLimits(rules.max_argument_size, rules.max_argument_depth, rules.store.max_size)


@router.get("/calls")
async def list_unfinished_calls(backend: TokenBackend) -> list[UnfinishedCall]:
    """The queued and running calls of all the token's runs, oldest first."""
    return await backend.unfinished()


@router.get("/runs")
async def list_runs(backend: TokenBackend) -> list[RunInfo]:
    """The token's open runs, oldest first. Listing a run does not keep it from being abandoned."""
    return await backend.runs()


@router.post("/runs", response_model=Run)
async def start_run(request: Request, backend: TokenBackend, body: bodies.NewRun | None = None) -> Response:
    """A run holds an agent's calls, jobs, shell state and budget."""
    body = body or bodies.NewRun()
    asked = RunRequest(budget=body.limits(), **body.model_dump(exclude={"budget", "lazily"}))
    run = await backend.start_run(asked)
    if (body.source or body.resume) and not body.lazily:
        await while_wanted(request, until_made(run))
    return await described(run)


@router.get("/runs/{run}", response_model=Run)
async def get_run(handle: Attached) -> Response:
    """What it has used, and has left."""
    return await described(handle)


@router.delete("/runs/{run}", response_model=Run)
async def close_run(handle: Attached) -> Response:
    """End the run, its children and their jobs. Results stay readable for the retention time."""
    await handle.close()
    return await described(handle)


@router.get("/runs/{run}/remaining")
async def get_remaining(handle: Attached, step: Literal["any"] | int | None = None) -> Remaining:
    """What the run has left. With `step`, `seconds` is cut to that step's deadline, if it is under way."""
    return await handle.remaining(step)


@router.post("/runs/{run}/steps")
async def start_step(handle: Attached) -> Step:
    """Begin a step, which ends the one before. When a run clock is out, the answer is 409 `expired`."""
    index = await handle.begin_step()
    return Step(index, await handle.remaining(index))


@router.delete("/runs/{run}/steps/{index}", response_model=Run)
async def end_step(handle: Attached, index: Annotated[int, Path(ge=1, le=bodies.LARGEST_COUNT)]) -> Response:
    """End a step, unless a later one has begun."""
    await handle.end_step(index)
    return await described(handle)


@router.post("/runs/{run}/spending", response_model=Run)
async def spend(handle: Attached, body: bodies.Spending) -> Response:
    """Charge a model's tokens to the run's budget."""
    await handle.spend(body.tokens, bool(body.strict))
    return await described(handle)


@router.post("/runs/{run}/children", response_model=Run)
async def start_child(handle: Attached, body: bodies.NewChild | None = None) -> Response:
    """A sub-agent's run. It inherits the remainder, charges this run, and ends with it."""
    body = body or bodies.NewChild()
    return await described(await handle.child(body.limits(), body.agent))


@router.post("/runs/{run}/landing", response_model=Landing)
async def land(handle: Attached) -> Response:
    """Stop what is running and sum the run up, for one last model call without tools."""
    return reply(await handle.land())


@router.get("/runs/{run}/landing", response_model=Landing)
async def get_landing(handle: Attached) -> Response:
    """The summary that landing the run made."""
    if not (landing := await handle.landing()):
        raise NotFound(f"run {handle.id} has not landed")
    return reply(landing)


@router.patch("/runs/{run}/landing", response_model=Landing)
async def conclude(handle: Attached, body: bodies.Conclusion) -> Response:
    """Keep the model's partial answer with the landing, for a run that resumes this one."""
    await handle.conclude(body.summary)
    return await get_landing(handle)
