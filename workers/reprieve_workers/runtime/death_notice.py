"""The program that a guardian starts when its worker dies, so that its calls need not wait for its lease.

It runs the ledger's `retire` script itself, as importing the typed ledger takes seconds on a busy machine.
"""

import asyncio
import json
import pickle
import sys
from contextlib import suppress

from reprieve_scheduler.errors import ReprieveError
from reprieve_scheduler.ledger.scripts import run_script
from reprieve_scheduler.redis.link import Link
from reprieve_scheduler.settings.address import Address


def prepare(worker: str, address: Address, timeout: float) -> tuple[list[str], str]:
    """The program's command line and its input."""
    return [sys.executable, "-P", "-m", __name__], pickle.dumps((worker, address, timeout)).hex()


async def _retire(worker: str, address: Address, timeout: float) -> None:
    link, given = (
        Link(lambda: address, timeout),
        json.dumps({"db": address.db, "worker": worker, "why": "died"}),
    )
    with suppress(ReprieveError):  # The sweep will find the worker silent instead.
        while await run_script(link, "retire", (given,), timeout) != b"true":
            pass
    await link.close()


if __name__ == "__main__":
    # The input ends when the guardian exits, which is once the worker's processes are all gone.
    asyncio.run(_retire(*pickle.loads(bytes.fromhex(sys.stdin.read()))))
