"""The half of a worker that does the work, on an event loop beside Celery's.

It has its own connections to Redis, so limits and leases hold while Celery is busy reconnecting.
"""

import asyncio
import logging
import time
from collections.abc import Callable, Collection, Coroutine
from contextlib import suppress
from typing import Any, Protocol

from reprieve_scheduler.encoding import pairs
from reprieve_scheduler.errors import ReprieveError, Unreachable
from reprieve_scheduler.ledger.keys import key
from reprieve_scheduler.ledger.store import Ledger
from reprieve_scheduler.redis.link import Argument
from reprieve_scheduler.redis.notices import Notices
from reprieve_scheduler.settings.model import Settings
from reprieve_workers.processes.guardian import Guardian
from reprieve_workers.runtime.execution import Result
from reprieve_workers.runtime.redis_checks import check_redis
from reprieve_workers.runtime.supervisor import Supervisor
from reprieve_workers.runtime.toolbox import Toolbox

log = logging.getLogger("reprieve.worker")

_BEATS_PER_LEASE = 8
# The sweep gives a worker up after this many leases, so by then its copies must be stopping.
_FROZEN_LEASES = 1.5


class Capacity(Protocol):
    def figures(self) -> dict[str, Any]: ...
    def is_revoked(self, id: str) -> bool: ...


class Station:
    def __init__(
        self, settings: Settings, name: str, categories: Collection[str], environment: dict[str, str]
    ) -> None:
        self.settings, self.name, self._categories = settings, name, categories
        self.ledger = Ledger(settings)
        self._notices = Notices(settings)
        self._guardian = Guardian()
        self.toolbox = Toolbox(settings, self._guardian, environment)
        self._supervisors: dict[str, Supervisor] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._beat_at = 0.0
        self._leave_at: float | None = None
        self._leaving = False

    async def open(self) -> None:
        await check_redis(self.ledger)
        await self.toolbox.start(self._categories)
        await self._publish()
        await self._notices.listen(key("worker_channel", self.name), self._hear)

    async def _publish(self) -> None:
        catalog = self.toolbox.catalog
        await catalog.publish(self.ledger, self._categories)
        self._published = catalog
        self._identity = {
            "name": self.name,
            "lease": self.settings.lease,
            "rules": catalog.digest(),
            "serves": {category: catalog.digest(category) for category in self._categories},
        }

    async def report_for_duty(self, capacity: Capacity) -> None:
        # Not sooner: the imports of start-up can hold the loop for seconds.
        self._guardian.patience = self.settings.lease * _FROZEN_LEASES
        with suppress(Unreachable):
            await self._beat(capacity)
        self.launch(self._keep_beating(capacity))

    def take(self, id: str, on_background: Callable[[], None], on_done: Callable[[], None]) -> None:
        if self._leaving:
            on_done()  # The call stays queued in the ledger, and the sweep sends its message again.
            return
        supervisor = Supervisor(self, id, on_background)
        self.supervise(supervisor, supervisor.run()).add_done_callback(lambda _: on_done())

    def cancel(self, id: str) -> None:
        self.launch(self.insist("cancel", id=id, why="it was revoked through Celery or Flower"))

    def supervise(self, supervisor: Supervisor, work: Coroutine[Any, Any, None]) -> "asyncio.Task[None]":
        self._supervisors[supervisor.token] = supervisor
        task = self.launch(work)
        task.add_done_callback(lambda _: self._supervisors.pop(supervisor.token))
        return task

    def launch(self, work: Coroutine[Any, Any, Any]) -> "asyncio.Task[None]":
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._forget)
        return task

    def _forget(self, task: "asyncio.Task[None]") -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            log.error("%s", error, exc_info=None if isinstance(error, ReprieveError) else error)

    async def insist(self, script: str, /, *payloads: Argument, **fields: Any) -> Any:
        """Apply a script however long Redis is away."""
        while True:
            try:
                return await self.ledger.apply(script, *payloads, **fields)
            except Unreachable:
                await asyncio.sleep(0.1)

    def leave_within(self, seconds: float) -> None:
        self._leave_at = min(time.monotonic() + seconds, self._leave_at or float("inf"))

    async def drain(self) -> None:
        """Let calls finish until the time given to `leave_within`, then end the rest."""
        while self._supervisors and time.monotonic() < (self._leave_at or 0):
            await asyncio.sleep(0.02)
        self._leaving = True
        for supervisor in self._supervisors.values():
            supervisor.stop(Result("lost", error=f"worker {self.name} was shut down before it finished"))
        give_up = time.monotonic() + self.settings.grace + self.settings.redis_timeout
        while self._supervisors and time.monotonic() < give_up:
            await asyncio.sleep(0.02)

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        if self._beat_at:
            with suppress(ReprieveError):
                await self.ledger.apply("retire", worker=self.name, patience=1)
        await asyncio.gather(
            *(executor.close() for executor in self.toolbox.executors), return_exceptions=True
        )
        await self._guardian.close()
        await self._notices.close()
        await self.ledger.link.close()

    def _hear(self, token: bytes | None) -> None:
        if token and (supervisor := self._supervisors.get(token.decode())):
            self.launch(supervisor.fetch_orders())

    async def _keep_beating(self, capacity: Capacity) -> None:
        trouble = None
        while True:
            try:
                await self._beat(capacity)
                await self.ledger.sweep()
                if trouble:
                    log.warning("Redis is back")
                trouble = None
            except ReprieveError as error:
                if not trouble:
                    log.warning("%s. Limits still hold, and results are kept for its return", error)
                trouble = error
            for supervisor in self._supervisors.values():
                # Celery has no request for a leftover process, so cannot pass its termination on.
                if supervisor.working and capacity.is_revoked(supervisor.id):
                    self.cancel(supervisor.id)
            await asyncio.sleep(self.settings.lease / _BEATS_PER_LEASE)

    async def _beat(self, capacity: Capacity) -> None:
        record = self._identity | capacity.figures() | {"draining": self._leave_at is not None}
        now, claimed = time.monotonic(), [each for each in self._supervisors.values() if each.claimed]
        activity = {
            each.id: now - each.execution.active_at
            for each in claimed
            if each.execution and each.execution.active_at and each.execution.active_at > self._beat_at
        }
        runs = [run for executor in self.toolbox.executors for run in executor.runs()]
        answer = await self.ledger.apply("heartbeat", worker=record, activity=activity, runs=runs, patience=2)
        self._beat_at, held = now, pairs(answer["held"])
        for supervisor in claimed:
            # Either it has orders, or it was given up for lost and must stop its copy.
            if supervisor.working and int(held.get(supervisor.token, -1)) != supervisor.orders_seen:
                self.launch(supervisor.fetch_orders())
        for token in held.keys() - self._supervisors.keys():
            error = f"its result from worker {self.name} did not stay in Redis"
            self.launch(self.insist("finish", "null", "", token=token, status="lost", error=error))
        for executor in self.toolbox.executors:
            for run in set(executor.runs()).intersection(answer["ended_runs"]):
                self.launch(executor.end_run(run))
        if not answer["has_catalog"] or self._published is not self.toolbox.catalog:
            await self._publish()
