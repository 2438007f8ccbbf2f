"""Celery's consumer, reconnecting promptly."""

from typing import Any

from celery.worker.consumer import Consumer
from celery.worker.state import maybe_shutdown


class PromptConsumer(Consumer):  # type: ignore[misc]
    def ensure_connected(self, conn: Any) -> Any:
        # Celery's own back-off grows to 30 s, which would outlast most calls' soft limits.
        conn = conn.ensure_connection(interval_start=0.2, interval_step=0, callback=maybe_shutdown)
        self.first_connection_attempt = False
        return conn
