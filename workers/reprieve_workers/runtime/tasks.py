"""Tasks that nobody awaits. They are kept alive, their errors are logged, and they end with the worker."""

import asyncio
import logging
from collections.abc import Coroutine
from typing import Any

from reprieve_scheduler.errors import ReprieveError

log = logging.getLogger("reprieve.worker")


class Tasks:
    def __init__(self) -> None:
        self._running: set[asyncio.Task[object]] = set()

    def launch(self, work: Coroutine[Any, Any, object]) -> "asyncio.Task[object]":
        task = asyncio.create_task(work)
        self._running.add(task)
        task.add_done_callback(self._forget)
        return task

    async def cancel(self) -> None:
        for task in self._running:
            task.cancel()
        await asyncio.gather(*self._running, return_exceptions=True)

    def _forget(self, task: "asyncio.Task[object]") -> None:
        self._running.discard(task)
        if not task.cancelled() and (error := task.exception()):
            log.error("%s", error, exc_info=None if isinstance(error, ReprieveError) else error)
