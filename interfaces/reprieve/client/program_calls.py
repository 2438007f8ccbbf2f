"""Calls that a program waits for to their end, and the bytes that go with them."""

import asyncio
import errno
import math
from collections.abc import AsyncIterator, Awaitable, Mapping
from contextlib import asynccontextmanager
from typing import Any

from pydantic_core import from_json

from reprieve.client.backend import RunBackend
from reprieve_scheduler import ids
from reprieve_scheduler.errors import (
    NotFound,
    NotInStore,
    ReprieveError,
    StoreError,
    TooLarge,
    TreeError,
    UsageError,
)
from reprieve_scheduler.results.executed import CallFailed
from reprieve_scheduler.results.facts import JsonText
from reprieve_scheduler.results.outcome import Outcome
from reprieve_scheduler.storage.parcels import Contents, Parcel, in_chunks

# The soft limit only frees the call's slot, and being the caller's own, it opens no breaker.
_LIMITS = {"soft": 15, "on_soft": "promote"}
_RAISED = {
    kind.__name__: kind for kind in (StoreError, NotInStore, TooLarge, TreeError, NotFound, UsageError)
}


async def to_its_end(
    run: RunBackend,
    tool: str,
    args: Mapping[str, Any],
    timeout: float | None = None,
    call_id: str | None = None,
) -> tuple[Outcome, dict[str, Any]]:
    """Its outcome and value. Raises what the worker met. With no `call_id`, an interruption cancels it."""
    limits, outlives = _LIMITS | {"hard": timeout or "run"}, call_id is not None
    # As plain text, or a result that its caller missed would become a completion.
    call_id = ids.new_id() + ids.new_id() if call_id is None else call_id
    outcome = await run.call(tool, args, call_id, limits, outlives_caller=outlives)
    try:
        while not outcome.done:
            outcome = await run.wait(outcome.id, math.inf)
    except asyncio.CancelledError:
        if not outlives:
            await to_the_end(run.cancel(outcome.id))
        raise
    value = from_json(outcome.value.text) if isinstance(outcome.value, JsonText) else outcome.value or {}
    if (raises := value.get("raises")) == "OSError":
        path = [value["path"]] if value["path"] else []
        raise OSError(getattr(errno, value["errno"], errno.EIO), value["cause"], *path)
    if raises:
        raise _RAISED.get(raises, ReprieveError)(f"{value['cause']}{where_output_is_kept(outcome)}")
    return outcome, value


def where_output_is_kept(outcome: Outcome) -> str:
    return f". What it printed is kept as text, as the output of call {outcome.id}" if outcome.output else ""


async def succeeded(run: RunBackend, tool: str, args: Mapping[str, Any]) -> dict[str, Any]:
    """Its value. Raises CallFailed, or what the worker met."""
    outcome, value = await to_its_end(run, tool, args)
    if outcome.status != "succeeded":
        raise CallFailed(outcome)
    return value


@asynccontextmanager
async def packed(run: RunBackend, contents: Contents) -> AsyncIterator[Parcel]:
    """For a call's arguments. Its worker deletes it from the store, but the call may reach none."""
    parcel = await run.pack(contents)
    try:
        yield parcel
    finally:
        await discard(run, parcel)


def contents_of(run: RunBackend, parcel: Parcel) -> AsyncIterator[bytes]:
    return run.fetch(parcel.stored) if parcel.stored else in_chunks(parcel.inline())


async def received(run: RunBackend, parcel: Parcel) -> bytes:
    """All of a result's parcel, which is then deleted."""
    try:
        return b"".join([chunk async for chunk in contents_of(run, parcel)])
    finally:
        await discard(run, parcel)


async def discard(run: RunBackend, parcel: Parcel) -> None:
    if parcel.stored:
        await to_the_end(run.discard(parcel.stored))


async def to_the_end(work: Awaitable[object]) -> None:
    """Ignores its errors. It gets a task, since some frameworks cancel every await after the first."""
    task = asyncio.ensure_future(work)
    task.add_done_callback(lambda _: task.cancelled() or task.exception())
    await asyncio.wait([task])
