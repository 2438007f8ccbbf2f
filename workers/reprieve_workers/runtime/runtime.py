"""The half of a worker that does the work, on an event loop beside Celery's.

It has its own connections to Redis, so limits and leases hold while Celery is busy reconnecting.
"""

import asyncio
import logging
import math
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import TYPE_CHECKING

from reprieve_scheduler.dispatch.questions import Questions
from reprieve_scheduler.dispatch.stacks import STACKS
from reprieve_scheduler.errors import ReprieveError, SettingsError
from reprieve_scheduler.ledger.keys import key
from reprieve_scheduler.ledger.store import Ledger
from reprieve_scheduler.redis.notices import Notices
from reprieve_scheduler.settings.model import Settings
from reprieve_scheduler.settings.signs_of_life import show_life
from reprieve_workers.processes import system_calls
from reprieve_workers.processes.guardian import Guardian
from reprieve_workers.processes.open_files import allow_many_files
from reprieve_workers.processes.stacks.reader import StackReader
from reprieve_workers.runtime import death_notice
from reprieve_workers.runtime.context import WorkerContext
from reprieve_workers.runtime.disks import Disks
from reprieve_workers.runtime.execution import Executor, Result
from reprieve_workers.runtime.heartbeat import Heartbeat, Pool
from reprieve_workers.runtime.redis_checks import check_redis, migrate, require_password
from reprieve_workers.runtime.supervisor import Supervisor, Supervisors
from reprieve_workers.runtime.sweeping import keep_sweeping
from reprieve_workers.runtime.toolbox import Toolbox

if TYPE_CHECKING:
    from reprieve_workers.runtime.webhooks.courier import Courier

log = logging.getLogger("reprieve.worker")

# However short `lost_after` is, the sweep waits this many leases before it gives a worker up.
_FEWEST_LEASES = 1.5


class Runtime:
    def __init__(
        self,
        settings: Settings,
        name: str,
        categories: Collection[str],
        make_executors: Callable[[Settings, Guardian], list[Executor]],
    ) -> None:
        allow_many_files()
        self._settings, self._categories = settings, categories
        self._ledger, self._notices, self._guardian = Ledger(settings), Notices(settings), Guardian()
        toolbox = Toolbox(settings, make_executors(settings, self._guardian))
        disks = Disks([*toolbox.roots.own, toolbox.roots.work_folder], settings.shared_folders)
        patient, stacks = self._ledger.with_timeout(math.inf), StackReader(self._guardian)
        self.worker = WorkerContext(settings, name, patient, toolbox, disks, stacks)
        self._supervisors: Supervisors = {}
        self._heartbeat = Heartbeat(self.worker, self._supervisors, categories)
        self._courier: Courier | None = None
        self._leave_at = math.inf
        self._leaving = False

    async def open(self) -> None:
        if self._settings.webhooks():
            from reprieve_workers.runtime.webhooks import courier

            self._courier = courier.Courier(self._settings, self.worker.name, self._ledger)
        if system_calls.ARE_HIDDEN:
            log.warning(
                "this kernel has no /proc/PID/syscall, as under gVisor, so prompts, servers and locks are "
                "not recognised: a blocked call becomes a job only at its soft limit"
            )
        await check_redis(self._settings, self._ledger)
        if self._settings.sandbox.enabled:
            await require_password(self._settings, self._ledger)
        await self.worker.toolbox.start(self._categories)
        if self._settings.traces:
            try:
                from reprieve_workers.runtime.tracing import Tracing
            except ModuleNotFoundError:
                raise SettingsError("traces needs the otel extra: install it, or turn traces off") from None
            self.worker.tracing = Tracing(self._ledger)
            self.worker.tasks.launch(self.worker.tracing.keep_exporting())
        await migrate(self._ledger)
        await self._heartbeat.publish_tools()
        self.worker.tasks.launch(self.worker.watcher.run())
        self.worker.tasks.launch(keep_sweeping(self._settings, self._ledger))
        sharing = self.worker.watcher.share_jobs(
            self._ledger, self.worker.host, self.worker.name, self._notices
        )
        self.worker.tasks.launch(sharing)
        self.worker.tasks.launch(self.worker.accountant.run(self._notices))
        await self._notices.listen(key("worker_channel", self.worker.name), self._hear)
        await self.worker.toolbox.owner.join(self._ledger, self._notices, self.worker.name)
        questions = Questions(self._ledger, self._notices)
        await questions.answer(self.worker.name, STACKS, self._stacks_of, self.worker.tasks.launch)
        await self.worker.logs.open(self._ledger, questions, self.worker.tasks)
        if self._courier:
            await self._notices.listen(key("outbox_channel"), self._courier.wake)
            self.worker.tasks.launch(self._courier.keep_delivering())

    async def _stacks_of(self, token: str) -> str:
        supervisor = self._supervisors.get(token)
        return await supervisor.stacks() if supervisor else ""

    async def start_beating(self, pool: Pool) -> "asyncio.Task[object]":
        """The task ends, giving a NewerFormat, if this release can no longer use the data."""
        # Set only now, because the imports of start-up can hold the loop for seconds.
        self._guardian.frozen_limit = max(self._settings.lost_after, self._settings.lease * _FEWEST_LEASES)
        notice = death_notice.prepare(
            self.worker.name, self._settings.address(), self._settings.redis_timeout
        )
        self._guardian.run_at_our_death(*notice)
        await self._heartbeat.beat(pool)
        self.worker.tasks.launch(self.worker.toolbox.owner.look_after())
        self.worker.tasks.launch(show_life(self._settings, self.worker.name))
        return self.worker.tasks.launch(self._heartbeat.keep_beating(pool))

    async def wake_intake(self, requests: int) -> None:
        """Answers that many of Celery's requests for a message with a blank one."""
        own_queue = key("own_queue", self.worker.name)
        with suppress(ReprieveError):  # They then end at their timeouts.
            await asyncio.gather(
                self._ledger.command("RPUSH", own_queue, *[""] * requests),
                self._ledger.command("EXPIRE", own_queue, 60),
            )

    def take(
        self, id: str, tool: str, queue: str, on_background: Callable[[], None], on_done: Callable[[], None]
    ) -> None:
        if self._leaving:
            on_done()  # The call stays queued in the ledger, and the sweep sends its message again.
            return
        supervisor = Supervisor(self.worker, self._supervisors, id, on_background)
        supervisor.start(supervisor.claim_and_run(tool, queue, on_done))

    def leave_within(self, seconds: float) -> None:
        self._leave_at = min(time.monotonic() + seconds, self._leave_at)
        self._heartbeat.draining = True
        self.worker.toolbox.owner.begin_leaving()

    async def drain(self) -> None:
        """Let calls finish until the time given to `leave_within`, then end the rest."""
        supervisors = self._supervisors
        while supervisors and time.monotonic() < self._leave_at:
            await asyncio.sleep(0.02)
        self._leaving = True
        for supervisor in supervisors.values():
            supervisor.stop(
                Result("lost", error=f"worker {self.worker.name} was shut down before it finished")
            )
        give_up = time.monotonic() + self._settings.grace + self._settings.redis_timeout
        while supervisors and time.monotonic() < give_up:
            await asyncio.sleep(0.02)
        await self.worker.toolbox.owner.leave()
        if self._courier:
            await self._courier.last_round()

    async def close(self) -> None:
        await self.worker.tasks.cancel()
        if self._heartbeat.last_at:
            with suppress(ReprieveError):
                await self._ledger.with_timeout(1).retire(self.worker.name, "was shut down")
        executors = self.worker.toolbox.executors
        await asyncio.gather(*(executor.close() for executor in executors), return_exceptions=True)
        await self._guardian.close()
        if self.worker.tracing:
            await self.worker.tracing.close()
        await self._notices.close()
        await self._ledger.link.close()

    def _hear(self, token: bytes | None) -> None:
        if token and (supervisor := self._supervisors.get(token.decode())):
            supervisor.instructions.read_soon()
