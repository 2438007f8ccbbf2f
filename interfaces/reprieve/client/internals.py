"""What our own front ends need of a client beyond its public methods. None of this is exported."""

from copy import copy

from reprieve.client.async_client import AsyncClient
from reprieve.client.async_run import AsyncRun, AsyncStep
from reprieve.client.blocking import Client
from reprieve_scheduler.dispatch.offers import MergedCatalog
from reprieve_scheduler.ledger.store import Ledger
from reprieve_scheduler.results.outcome import Outcome


def as_tenant(client: AsyncClient, tenant: str | None) -> AsyncClient:
    """A client for the holder of a token. Only this tenant's runs exist for it, or with None, those of none.

    It shares the connection of `client`, so it costs nothing to make and needs no closing.
    """
    confined = copy(client)
    confined._scope, confined._trusted = tenant or "", False
    return confined


def as_model(run: AsyncRun) -> AsyncRun:
    """A handle whose calls count as a model's. It borrows `run`, and needs no closing."""
    borrowed = copy(run)
    borrowed._by_model = True
    return borrowed


def mark_as_local(client: Client) -> None:
    """Its stack is its own, so `start_run` raises for a workspace that the stack's settings do not suit."""
    client._inner._local = True


def act_as(run: AsyncRun, actor: str) -> None:
    """Names who cancels and closes through this handle, such as "token:blue", for the audit trail."""
    run._actor = actor


def ledger_of(run: AsyncRun) -> Ledger:
    return run._ledger


async def catalog_of(holder: AsyncClient | AsyncRun, *, fresh: bool = False) -> MergedCatalog:
    """As it was last read, unless `fresh`. It holds every tenant's tools and rules."""
    return await holder._connection.dispatcher.catalog(fresh=fresh)


async def jobs_in_brief(run: AsyncRun) -> list[Outcome]:
    """Without large results, for whoever only asks how the jobs stand."""
    return await run._jobs(brief=True)


def let_calls_outlive_callers(run: AsyncRun) -> None:
    """From now on, interrupting a call on this handle ends only the wait for it."""
    run._interruption_cancels = False


async def begin_step(run: AsyncRun) -> AsyncStep:
    """For a step that lasts longer than this handle. Raises Expired when a run clock is out."""
    return await run._begin_step()


async def unseen_completions(run: AsyncRun, seen: set[str], seconds: float) -> tuple[list[str], bool]:
    """The ids of completions not in `seen`, as soon as there is one, and whether the run is closed."""
    return await run._unseen_completions(seen, seconds)


def retention_of(run: AsyncRun) -> float:
    return run._record.rules.retention


async def seconds_left(run: AsyncRun) -> float | None:
    """To the end of the step under way, whoever began it, or else of the run."""
    step = (await run._ledger.read_run(run.id)).run.step
    return (await AsyncStep(run, step.index if step else 0).remaining()).seconds
