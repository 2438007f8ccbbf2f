"""What a program does with a workspace that its run owns. `AsyncRun` describes each."""

import asyncio
import time

from reprieve.client.backend import RunBackend
from reprieve.client.program_calls import succeeded, to_the_end
from reprieve_policies.limits.program_calls import DIFF, OPEN, RESTORE, SNAPSHOT
from reprieve_scheduler.errors import RunClosed, StoreError, UsageError
from reprieve_scheduler.storage.parcels import Parcel

_SAVED_WITHIN = 60


async def until_made(run: RunBackend) -> None:
    """A run whose workspace cannot be made is closed, since its caller never gets a handle on it."""
    try:
        if await _is_unmade(run):
            await succeeded(run, OPEN, {})
    except BaseException:
        await to_the_end(_let_go(run))
        raise


async def _is_unmade(run: RunBackend) -> bool:
    owned = (await run.info()).owned
    return owned is not None and owned.state == "unmade"


async def _let_go(run: RunBackend) -> None:
    """One that was found by its name may hold work."""
    try:
        if await _is_unmade(run):
            await run.close()
    finally:
        await run.detach()


async def snapshot(run: RunBackend, with_source: bool = False) -> str:
    """`with_source` is for a run that is to resume this one, and have the same `diff`."""
    try:
        return str((await succeeded(run, SNAPSHOT, {"with_source": with_source}))["snapshot"])
    except RunClosed:
        give_up, pause = time.monotonic() + _SAVED_WITHIN, 0.02
        # A child's closing saves nothing.
        while (owned := (info := await run.info()).owned) and owned.state == "on_disk" and not info.parent:
            if time.monotonic() >= give_up:
                latest = f". Its latest snapshot is {owned.snapshot}" if owned.snapshot else ""
                raise StoreError(
                    f"run {run.id} is closed, and its workspace stays on its disk until a worker there has "
                    f"saved it: try again, or read that worker's log{latest}"
                ) from None
            await asyncio.sleep(pause := min(2 * pause, 1))
        if owned and owned.state == "saved" and owned.snapshot:
            return owned.snapshot
        raise


async def restore(run: RunBackend, id: str) -> None:
    await succeeded(run, RESTORE, {"snapshot": _checked(id)})


async def patch_of(run: RunBackend, since: str | None) -> Parcel:
    return Parcel(
        **(await succeeded(run, DIFF, {} if since is None else {"snapshot": _checked(since)}))["patch"]
    )


def _checked(id: str) -> str:
    if not (isinstance(id, str) and id.strip()):
        raise UsageError(f"{id!r:.80} is not a snapshot's id: pass what `snapshot` returned")
    return id.strip()
