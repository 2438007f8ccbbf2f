"""Holds a tool back until replicas have its claim, so that a failover cannot start it a second time."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

from reprieve_scheduler.ledger.store import Ledger
from reprieve_workers.runtime.execution import Execution, Result

log = logging.getLogger("reprieve.worker")

_PAUSE = 0.05


async def once_replicated(
    ledger: Ledger, token: str, execute: Callable[[Execution], Awaitable[Result]], execution: Execution
) -> Result:
    """The call's limits run meanwhile, and it can be cancelled."""
    note = f"[not started: this tool waits until Redis has {ledger.replicas.wanted} replica(s) in step]"
    while not await ledger.is_replicated(token):
        if execution.output.show_instead(note):
            log.warning("%s waits for the replicas that redis_replicas asks for", token.partition("/")[0])
        await asyncio.sleep(_PAUSE)
    execution.output.show_instead("")
    return await execute(execution)
