"""Celery's consumer, with our intake, and reconnecting promptly."""

from functools import partialmethod
from typing import Any

from celery.worker.consumer import Consumer
from celery.worker.heartbeat import Heart
from celery.worker.state import SOFTWARE_INFO, maybe_shutdown

from reprieve_workers.celery import intake
from reprieve_workers.celery.app import SOFTWARE

# Celery would retry a heartbeat for as long as Redis is away, on its only thread, and never see a shutdown.
Heart._send = partialmethod(Heart._send, retry=False)  # noqa: SLF001
SOFTWARE_INFO["sw_ident"] = SOFTWARE


class PromptConsumer(Consumer):  # type: ignore[misc]
    def connection_for_read(self, heartbeat: float | None = None) -> Any:
        connection = self.app.connection_for_read(heartbeat=heartbeat)
        connection.transport_cls = f"{intake.__name__}:Transport"  # By name, since `stats` sends it as JSON.
        connection.transport.pool = self.pool
        return self.ensure_connected(connection)

    def ensure_connected(self, conn: Any) -> Any:
        # Celery's own back-off grows to 30 s, which would outlast most calls' soft limits.
        conn = conn.ensure_connection(interval_start=0.2, interval_step=0, callback=maybe_shutdown)
        self.first_connection_attempt = False
        return conn
