"""Deletes from the store what nobody will collect, as when a client or a worker has died."""

import asyncio
import itertools
import logging
import time
from contextlib import suppress

from reprieve_scheduler.errors import StoreError, Unreachable
from reprieve_scheduler.ledger.store import Ledger
from reprieve_scheduler.settings.model import Settings
from reprieve_scheduler.storage.parcels import TRANSFERS
from reprieve_scheduler.storage.store import Store, detached

log = logging.getLogger("reprieve.worker")

_EVERY = 60
_TURNS_FOR_SNAPSHOTS = 30
_STILL_READ_FOR = 600  # Closing a run stops its commands, whose callers then fetch their output.


async def keep_sweeping(settings: Settings, ledger: Ledger) -> None:
    store, has_failed = Store(settings), False
    for turn in itertools.count(1):
        try:
            with suppress(Unreachable):
                await sweep_transfers(store, ledger, settings.retention)
            if turn % _TURNS_FOR_SNAPSHOTS == 2:  # Not the first, while the worker is starting.
                await detached(_sweep_snapshots, store)
            has_failed = False
        except StoreError as error:
            if not has_failed:
                log.warning("%s", error)
            has_failed = True
        await asyncio.sleep(_EVERY)


def _sweep_snapshots(store: Store) -> None:
    from reprieve_scheduler.trees.snapshots import remove_expired

    remove_expired(store)


async def sweep_transfers(store: Store, ledger: Ledger, retention: float) -> None:
    """A run that this Redis does not know may be another installation's, so only its age counts."""
    found = await detached(store.entries, TRANSFERS)
    entries = [(each, each.key.split("/")[1]) for each in found if "/" in each.key]
    states = await ledger.read_runs(list({run for _, run in entries}))
    closed = {state.run.id for state in states if state.run.closed}
    for entry, run in entries:
        if time.time() - entry.touched > (_STILL_READ_FOR if run in closed else max(retention, 3600)):
            await detached(store.delete, entry.key)
