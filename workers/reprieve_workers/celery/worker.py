"""Starts and stops one worker: Celery on the main thread, the runtime on another."""

import asyncio
import faulthandler
import gc
import logging
import secrets
import signal
import socket
import threading
from collections.abc import Callable, Coroutine, Sequence
from importlib import import_module
from typing import Any, TypeVar

import uvloop

from reprieve_scheduler.errors import NewerFormat, SettingsError
from reprieve_scheduler.ledger.keys import key
from reprieve_scheduler.masking import Masker
from reprieve_scheduler.settings.credentials import credentials
from reprieve_scheduler.settings.model import Settings
from reprieve_workers.executors.registry import all_executors
from reprieve_workers.runtime.runtime import Runtime

T = TypeVar("T")
log = logging.getLogger("reprieve.worker")

# Someone at a terminal wants the worker gone, and will not wait an hour for a dev server.
_DRAIN_AT_CTRL_C = 5
_CLOSE_WITHIN = 12


class Worker:
    def __init__(
        self,
        settings: Settings,
        categories: Sequence[str],
        label: str | None,
        on_ready: Callable[[], None] | None,
        shares: Sequence[Sequence[str]],
        on_draining: Callable[[], None] | None,
    ) -> None:
        for category in categories:
            try:
                settings.require_category(category, "--category")
            except ValueError as error:
                raise SettingsError(str(error)) from None
        self._settings, self._shares = settings, shares
        self._categories = list(dict.fromkeys(categories or settings.categories))
        label = label or (categories[0] if len(categories) == 1 else "worker")
        # New at each start, so that a restarted worker cannot renew its dead predecessor's lease.
        self.name = f"{label}-{secrets.token_hex(3)}@{socket.gethostname()}"
        self._loop = uvloop.new_event_loop()
        self._draining = False
        self._outdated: NewerFormat | None = None
        self._tell_ready, self._tell_draining = on_ready, on_draining

    def run(self) -> int:
        """Blocks until the worker has drained. Returns its exit code."""
        thread = threading.Thread(target=self._loop.run_forever, name="runtime", daemon=True)
        thread.start()
        self._runtime = runtime = self._wait_for(self._make_runtime())
        try:
            # Celery takes as long to load as the tools do, so both load at once.
            opening = asyncio.run_coroutine_threadsafe(runtime.open(), self._loop)
            try:
                import_module("reprieve_workers.celery.consumer")
            finally:
                opening.result()
            self._celery = self._make_celery()
            for number in (signal.SIGTERM, signal.SIGINT, signal.SIGQUIT):
                signal.signal(number, self._on_signal)
            self._celery.start()
            # Celery also stops by itself, on an error that it cannot recover from.
            runtime.leave_within(self._settings.drain)
            self._wait_for(runtime.drain())
            if self._outdated:
                raise self._outdated
            return int(self._celery.exitcode or 0)
        finally:
            self._wait_for(runtime.close())
            # A loop that is still running while the interpreter shuts down can crash it.
            self._loop.call_soon_threadsafe(self._loop.stop)
            thread.join()

    def _wait_for(self, work: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    async def _make_runtime(self) -> Runtime:
        return Runtime(self._settings, self.name, self._categories, all_executors)

    def _make_celery(self) -> Any:
        from celery.worker import WorkController

        from reprieve_workers.celery.app import make_app
        from reprieve_workers.celery.consumer import PromptConsumer
        from reprieve_workers.celery.pool import RuntimePool

        queues = [key("queue", category) for category in self._categories]
        app = make_app(self._settings, [*queues, key("own_queue", self.name)])
        celery = WorkController(
            app=app,
            hostname=self.name,
            pool_cls=RuntimePool,
            consumer_cls=PromptConsumer,
            concurrency=self._settings.slots * max(1, len(self._shares)),
            ready_callback=self._on_ready,
            without_mingle=True,
            without_gossip=True,
            task_events=True,
        )
        celery.pool.connect(self._runtime, self._loop, celery, self._shares)
        return celery

    def _on_ready(self, _consumer: object) -> None:
        beating = self._wait_for(self._runtime.start_beating(self._celery.pool))
        self._loop.call_soon_threadsafe(beating.add_done_callback, self._on_last_beat)
        gc.freeze()  # Nothing loaded so far becomes garbage, so collections need not pause calls to scan it.
        if self._tell_ready:
            self._tell_ready()
        log.info(
            "%s is ready: %d slots for %s", self.name, self._celery.pool.limit, ", ".join(self._categories)
        )

    def _on_last_beat(self, beating: "asyncio.Task[object]") -> None:
        if not beating.cancelled() and isinstance(error := beating.result(), NewerFormat):
            self._outdated = error
            self._begin_drain(signal.SIGQUIT)

    def _on_signal(self, number: int, _frame: object) -> None:
        # The handler may have interrupted Celery anywhere, so the work is done on the runtime's loop.
        self._loop.call_soon_threadsafe(self._begin_drain, number)

    def _begin_drain(self, number: int) -> None:
        seconds = self._settings.drain
        if number == signal.SIGQUIT or self._draining:
            seconds = 0
        elif number == signal.SIGINT and "drain" not in self._settings.model_fields_set:
            seconds = _DRAIN_AT_CTRL_C
        self._runtime.leave_within(seconds)
        if not self._draining:
            self._draining = self._celery.pool.draining = True
            if seconds:
                log.info("draining for up to %g s; signal again to end running calls now", seconds)
                if self._tell_draining:
                    self._tell_draining()
            self._runtime.worker.tasks.launch(self._drain())

    async def _drain(self) -> None:
        # Celery's warm shutdown would stop hearing control commands, and could trap a message. So it
        # stops consuming first, and is told to shut down only when nothing is left.
        stopped = self._loop.create_future()

        def stop_consuming() -> None:
            try:
                for category in self._categories:
                    self._celery.consumer.cancel_task_queue(key("queue", category))
            finally:
                self._loop.call_soon_threadsafe(stopped.set_result, None)

        self._celery.pool.on_celery_thread(stop_consuming)
        await asyncio.wait([stopped], timeout=1)
        await self._runtime.drain()
        # No call is left to protect. If shutting down sticks, log where, and exit.
        faulthandler.dump_traceback_later(2 * self._settings.redis_timeout + _CLOSE_WITHIN, exit=True)
        self._celery.state.should_stop = 0
        self._celery.pool.on_celery_thread(lambda: None)  # It looks at that whenever it wakes.


class _MaskingFormatter(logging.Formatter):
    def __init__(self, plain: logging.Formatter, masker: Masker) -> None:
        super().__init__()
        self._plain, self._masker = plain, masker

    def format(self, record: logging.LogRecord) -> str:
        return self._masker.clipped(self._plain.format(record))


def run_worker(
    settings: Settings,
    categories: Sequence[str] = (),
    label: str | None = None,
    on_ready: Callable[[], None] | None = None,
    shares: Sequence[Sequence[str]] = (),
    on_draining: Callable[[], None] | None = None,
) -> int:
    """With `shares`, each of those groups of categories has `slots` to itself."""
    logging.basicConfig(format="%(asctime)s %(levelname)s %(name)s: %(message)s")
    if masker := Masker(credentials(settings)):
        for handler in logging.getLogger().handlers:
            handler.setFormatter(_MaskingFormatter(handler.formatter or logging.Formatter(), masker))
    logging.getLogger("reprieve").setLevel(logging.INFO)
    return Worker(settings, categories, label, on_ready, shares, on_draining).run()
