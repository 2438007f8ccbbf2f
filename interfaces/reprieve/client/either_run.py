"""Lets code that is written once, for AsyncRun, serve the blocking Run too."""

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

from reprieve.client.async_run import AsyncRun
from reprieve.client.blocking import Run
from reprieve_scheduler.errors import UsageError

T = TypeVar("T")


def as_async_run(run: Run | AsyncRun) -> AsyncRun:
    """A Run's coroutines belong to its client's loop, so pass them to one of the functions below."""
    if not isinstance(run, Run | AsyncRun):
        raise UsageError(f"expected the Run or AsyncRun from start_run(), not a {type(run).__name__}")
    return run._inner if isinstance(run, Run) else run


async def on_loop_of(run: Run | AsyncRun, work: Coroutine[Any, Any, T]) -> T:
    if isinstance(run, AsyncRun):
        return await work
    if run._thread.stopped:
        work.close()
        raise UsageError("this run's client is closed")
    return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, run._thread._loop))


def result_or_awaitable(run: Run | AsyncRun, work: Coroutine[Any, Any, T]) -> T | Coroutine[Any, Any, T]:
    """The result for a Run, and something to await for an AsyncRun."""
    return blocking(run, work) if isinstance(run, Run) else work


def blocking(run: Run | AsyncRun, work: Coroutine[Any, Any, T]) -> T:
    if isinstance(run, AsyncRun):
        work.close()
        raise UsageError("an AsyncRun cannot serve a blocking call: await the agent, or use a Client's run")
    return run._thread.run(work)
