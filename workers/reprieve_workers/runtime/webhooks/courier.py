"""Takes events from the outboxes, has them sent, and tells the ledger how that went."""

import asyncio
import logging
import math
import time
from collections import defaultdict
from contextlib import suppress
from threading import Thread

import httpx2

from reprieve_scheduler.errors import ReprieveError, SettingsError
from reprieve_scheduler.ledger.outbox import Delivery, EndedAttempt
from reprieve_scheduler.ledger.store import Ledger
from reprieve_scheduler.settings.model import Settings
from reprieve_workers.runtime.webhooks.sender import Sender

log = logging.getLogger("reprieve.worker")

# For each tenant. With the rest between exchanges, it leaves most of the worker's time to its calls.
_AT_ONCE, _REST = 16, 0.05
_LOOKS_PER_LEASE = 8
_REPORTS_AT_ONCE = 100
_LAST_ROUND_WITHIN = 2


class Courier:
    """Raises SettingsError if a webhook cannot be used."""

    def __init__(self, settings: Settings, worker: str, ledger: Ledger) -> None:
        try:
            trust = httpx2.create_ssl_context()
        except OSError as error:
            raise SettingsError(f"webhooks cannot load the certificates in SSL_CERT_FILE: {error}") from None
        self._senders = {name: Sender(name, each, trust) for name, each in settings.webhooks().items()}
        self._worker, self._ledger = worker, ledger
        self._lease, self._started = settings.lease, time.monotonic()
        self._under_way: defaultdict[str, list[str]] = defaultdict(list)
        self._ended: list[EndedAttempt] = []
        self._failing: set[str] = set()
        self._leave_at = math.inf
        self._news, self._turn = asyncio.Event(), asyncio.Lock()

    def wake(self, _message: bytes | None = None) -> None:
        self._news.set()

    async def keep_delivering(self) -> None:
        while True:
            self._news.clear()
            await self._exchange()
            with suppress(TimeoutError):
                async with asyncio.timeout(self._lease / _LOOKS_PER_LEASE):
                    await self._news.wait()

    async def last_round(self) -> None:
        """There may be no other worker to tell of this one's last jobs. A second call gets no more time."""
        self._leave_at = min(self._leave_at, time.monotonic() + _LAST_ROUND_WITHIN)
        with suppress(TimeoutError):
            async with asyncio.timeout(self._leave_at - time.monotonic()):
                await self._exchange()
                while self._ended or any(self._under_way.values()):
                    await self._exchange()

    async def _exchange(self) -> None:
        async with self._turn:
            ended, later = self._ended[:_REPORTS_AT_ONCE], self._ended[_REPORTS_AT_ONCE:]
            held = {tenant: list(events) for tenant, events in self._under_way.items() if events}
            for attempt in later:
                held.setdefault(attempt.tenant, []).append(attempt.event)
            try:
                taken = await self._ledger.exchange_events(
                    self._worker,
                    {name: sender.url_digest for name, sender in self._senders.items()},
                    ended,
                    held,
                    at_once=_AT_ONCE,
                    lease=self._lease,
                    uptime=time.monotonic() - self._started,
                )
                del self._ended[: len(ended)]
                for delivery in taken:
                    self._start(delivery)
            except ReprieveError:
                pass  # The heartbeat logs trouble with Redis.
            except Exception:
                log.exception("taking events for webhooks failed, and will be tried again")
            await asyncio.sleep(_REST)

    def _start(self, delivery: Delivery) -> None:
        """In a thread of its own: the loop looks names up in a few shared ones, which dead DNS would fill."""
        loop, sender = asyncio.get_running_loop(), self._senders[delivery.webhook]

        def send() -> None:
            attempt = sender.send(delivery)
            with suppress(RuntimeError):  # The worker has stopped.
                loop.call_soon_threadsafe(self._note_end, attempt)

        Thread(target=send, name="reprieve-webhook", daemon=True).start()
        self._under_way[delivery.tenant].append(delivery.event)

    def _note_end(self, attempt: EndedAttempt) -> None:
        tenant = attempt.tenant
        self._under_way[tenant].remove(attempt.event)
        self._ended.append(attempt)
        self.wake()
        if not attempt.failure:
            self._failing.discard(tenant)
        elif tenant not in self._failing:
            self._failing.add(tenant)
            whose = f"tenant {tenant}'s" if tenant else "the"
            log.warning("%s webhook failed: %s. Its events are kept", whose, attempt.failure)
