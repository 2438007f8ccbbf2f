"""The way to the ledger, for commands about the whole installation. Those about runs use a client."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

from reprieve.client.async_client import require_url_for_token
from reprieve_scheduler.dispatch.connection import Connection
from reprieve_scheduler.errors import Unreachable, UsageError
from reprieve_scheduler.settings.model import Settings

T = TypeVar("T")


def settings_with_redis() -> Settings:
    require_url_for_token(settings := Settings())
    try:
        settings.address()
    except Unreachable:
        if settings.url:
            raise UsageError(
                "this command needs Redis itself, and url reaches only runs and calls: run it where the "
                "workers run, or set REPRIEVE_REDIS_URL"
            ) from None
    return settings


def with_connection(work: Callable[[Connection], Awaitable[T]]) -> T:
    results = []  # Not returned by the task: asyncio.run takes its repr, which for a journal lasts seconds.

    async def connected() -> None:
        connection = Connection(settings_with_redis())
        try:
            results.append(await work(connection))
        finally:
            await connection.close()

    asyncio.run(connected())
    return results[0]
