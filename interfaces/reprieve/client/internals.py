"""What our own front ends need of a client beyond its public methods. None of this is exported."""

from reprieve.client.async_client import AsyncClient
from reprieve.client.async_run import AsyncRun, AsyncStep
from reprieve_scheduler.dispatch.catalog import Catalog
from reprieve_scheduler.ledger.store import Ledger


def ledger_of(run: AsyncRun) -> Ledger:
    return run._ledger


async def catalog_of(holder: AsyncClient | AsyncRun) -> Catalog:
    """As it was last read."""
    return await holder._connection.dispatcher.catalog()


def retention_of(run: AsyncRun) -> float:
    return run._record.rules.retention


async def seconds_left(run: AsyncRun) -> float | None:
    """To the end of the step under way, whoever began it, or else of the run."""
    step = (await run._ledger.read_run(run.id)).run.step
    return (await AsyncStep(run, step.index if step else 0).remaining()).seconds
