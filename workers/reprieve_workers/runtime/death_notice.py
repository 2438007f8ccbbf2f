"""The program that a guardian starts when its worker dies, so that its calls need not wait for its lease."""

import asyncio
import json
import sys
from contextlib import suppress

from reprieve_scheduler.errors import ReprieveError
from reprieve_scheduler.ledger.store import Ledger
from reprieve_scheduler.settings.model import Settings


async def _retire(settings: Settings, worker: str) -> None:
    ledger = Ledger(settings)
    with suppress(ReprieveError):  # The sweep will find the worker silent instead.
        await ledger.retire(worker, "died")
    await ledger.link.close()


if __name__ == "__main__":
    # The input ends when the guardian exits, which is once the worker's processes are all gone.
    asyncio.run(_retire(Settings(**json.load(sys.stdin)), sys.argv[1]))
