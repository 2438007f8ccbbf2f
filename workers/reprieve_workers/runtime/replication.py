"""Holds a tool back until replicas have its claim, so that a failover cannot start it a second time."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

from reprieve_scheduler.ledger.store import Ledger
from reprieve_workers.runtime.execution import Execution, Result

log = logging.getLogger("reprieve.worker")

_PAUSE = 0.05
_NOTE = "[not started: it starts by itself once Redis's replicas are in step]"


async def once_replicated(
    ledger: Ledger, token: str, execute: Callable[[Execution], Awaitable[Result]], execution: Execution
) -> Result:
    """The call's limits run meanwhile, and it can be cancelled."""
    while not await ledger.is_replicated(token):
        if execution.output.show_instead(_NOTE):
            log.warning("%s waits for Redis's replicas to hold its claim", token.partition("/")[0])
        await asyncio.sleep(_PAUSE)
    execution.output.show_instead("")
    return await execute(execution)
