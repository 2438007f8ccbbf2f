"""Renews a worker's lease, publishes its tools, and brings its calls back in step with the ledger."""

import asyncio
import logging
import time
from collections.abc import Collection
from dataclasses import replace
from typing import Protocol

from reprieve_scheduler.errors import NewerFormat, OlderFormat, ReprieveError
from reprieve_scheduler.ledger.messages import Report
from reprieve_scheduler.ledger.records import WorkerRecord
from reprieve_workers.runtime.context import WorkerContext
from reprieve_workers.runtime.supervisor import Supervisors

log = logging.getLogger("reprieve.worker")

_BEATS_PER_LEASE = 8
_BEAT_WITHIN = 2


class Pool(Protocol):
    directions: str

    def with_load(self, record: WorkerRecord) -> WorkerRecord: ...
    def is_revoked(self, id: str) -> bool: ...


class Heartbeat:
    def __init__(self, worker: WorkerContext, supervisors: Supervisors, categories: Collection[str]) -> None:
        self._worker, self._supervisors, self._categories = worker, supervisors, categories
        self._ledger = worker.ledger.with_timeout(_BEAT_WITHIN)
        self._trouble: Exception | None = None
        self.last_at = 0.0
        self.draining = False

    async def publish_tools(self) -> None:
        catalog = self._worker.toolbox.catalog
        offer = await self._worker.toolbox.publish(self._ledger, self._worker.name, self._categories)
        self._published = catalog
        self._record = WorkerRecord(
            name=self._worker.name,
            lease=self._worker.settings.lease,
            lost_after=self._worker.settings.lost_after,
            offer=offer,
            rules=catalog.digest(),
            serves={category: catalog.digest(category) for category in self._categories},
        )

    async def keep_beating(self, pool: Pool) -> NewerFormat:
        """Until a later release has migrated the data."""
        while not isinstance(self._trouble, NewerFormat):
            await asyncio.sleep(self._worker.settings.lease / _BEATS_PER_LEASE)
            await self.beat(pool)
        return self._trouble

    async def beat(self, pool: Pool) -> None:
        """Never raises: if the beats stopped, every call of this worker would be given up for lost."""
        try:
            for supervisor in self._supervisors.values():
                # Celery has no request for a leftover process, so it cannot pass a termination on.
                if supervisor.working and pool.is_revoked(supervisor.id):
                    self._worker.revoke(supervisor.id)
            if isinstance(self._trouble, OlderFormat):  # A failover, or a backup, has undone the migration.
                await self._ledger.migrate()
            await self._renew(pool)
            await self._ledger.sweep()
            if isinstance(self._trouble, ReprieveError):
                log.warning("Redis is back")
            self._trouble = None
        except Exception as error:
            if not isinstance(error, NewerFormat) and type(error) is not type(self._trouble):
                if isinstance(error, ReprieveError):
                    log.warning("%s. Limits still hold, and results are kept for its return", error)
                else:
                    log.exception("a heartbeat failed, and the next will be tried")
            self._trouble = error

    async def _renew(self, pool: Pool) -> None:
        worker, executors = self._worker, self._worker.toolbox.executors
        now, claimed = (
            time.monotonic(),
            [each for each in self._supervisors.values() if each.listed.is_set()],
        )
        activity = {
            each.id: now - each.execution.active_at
            for each in claimed
            if each.execution and each.execution.active_at and each.execution.active_at > self.last_at
        }
        worker.disks.refresh()
        has = worker.disks.names | {worker.host: True}
        folder = str(worker.toolbox.roots.work_folder)
        record = pool.with_load(
            replace(
                self._record,
                draining=self.draining,
                has=has,
                disks=worker.disks.digest,
                work_folder=folder,
                work_disk=worker.disks.holding(folder).name,
            )
        )
        beat = await self._ledger.heartbeat(
            record, activity, [run for each in executors for run in each.runs()], pool.directions
        )
        self.last_at = now
        unreported = beat.held.keys() - self._supervisors.keys()
        # A report that Redis has lost may be what lists a leftover job, so it is sent again first.
        for supervisor in [] if unreported else claimed:
            # Either it missed an instruction, or its call was given up for lost and it must stop its copy.
            if supervisor.working and beat.held.get(supervisor.token) != supervisor.instructions.seen:
                supervisor.instructions.read_soon()
        for token in unreported:
            lost = Report(status="lost", error=f"its result from worker {worker.name} did not stay in Redis")
            worker.tasks.launch(worker.ledger.finish_again(token, otherwise=lost))
        if beat.ended_runs:
            self._end_runs(set(beat.ended_runs))
        if not beat.has_catalog or self._published is not worker.toolbox.catalog:
            await self.publish_tools()

    def _end_runs(self, ended: set[str]) -> None:
        # A call that is being stopped needs its run's sandbox and servers until it has tidied up.
        working = [each.execution for each in self._supervisors.values() if each.working and each.execution]
        ended = ended.difference(*((each.run, each.family) for each in working))
        for executor in self._worker.toolbox.executors:
            for run in ended.intersection(executor.runs()):
                self._worker.tasks.launch(executor.end_run(run))
