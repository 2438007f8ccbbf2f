"""Celery's remote control commands. Each either does what it says, or is refused in plain words."""

import logging
import signal
from typing import Any

from kombu.pidbox import Node

from reprieve_scheduler.errors import UsageError
from reprieve_scheduler.ledger.keys import key

log = logging.getLogger("reprieve.worker")

# Every Celery application in a database hears every other's broadcasts. Flower names its target.
_ONLY_BY_NAME = ("shutdown", "add_consumer")
_REFUSED = {
    "time_limit": "Reprieve fixes each call's limits itself: set soft or hard for the tool in reprieve.toml",
    "rate_limit": "Reprieve limits rates across all workers: set rate for the tool in reprieve.toml",
    "pool_restart": "this worker has no pool of processes: start a new worker, then shut this one down",
    "autoscale": "this worker does not scale itself: grow or shrink it, or start more workers",
}


class Mailbox(Node):  # type: ignore[misc]
    def handle_message(self, body: dict[str, Any], message: object = None) -> object:
        if body.get("method") in _ONLY_BY_NAME and not (body.get("destination") or body.get("pattern")):
            log.warning("ignored Celery's %s, which named no worker: give it --destination", body["method"])
            return None
        return super().handle_message(body, message)

    def handle(self, method: str, arguments: dict[str, Any] | None = None) -> object:
        arguments = arguments or {}
        self.state.consumer.pool.update_celery()
        if method in _REFUSED:
            return {"error": _REFUSED[method]}
        try:
            if method == "shutdown":
                return self._drain()
            if method in ("add_consumer", "cancel_consumer"):
                return self._set_consuming(str(arguments.get("queue")), method == "add_consumer")
            if method in ("pool_grow", "pool_shrink"):
                super().handle(method, arguments)
                slots = self.state.consumer.pool.limit
                return {"ok": f"This worker has {slots} slot{'s' * (slots > 1)}"}
            return super().handle(method, arguments)
        except UsageError as error:
            return {"error": str(error)}

    def _drain(self) -> object:
        """As on SIGTERM. Celery's own shutdown would leave the jobs running on a worker that seems gone."""
        pool = self.state.consumer.pool
        if pool.draining:  # A second signal would end its calls at once.
            return {"ok": "This worker is already draining"}
        pool.draining = True
        signal.raise_signal(signal.SIGTERM)
        return {"ok": "This worker is draining, and exits when its calls have ended"}

    def _set_consuming(self, queue: str, wanted: bool) -> object:
        consumer = self.state.consumer
        own_queue, category = key("own_queue", self.hostname), queue.removeprefix(key("queue", ""))
        shared = [each.name for each in consumer.app.conf.task_queues if each.name != own_queue]
        if queue == own_queue:
            raise UsageError("a worker always reads its own queue, where it is told which others to read")
        if (queue := key("queue", category)) not in shared:
            raise UsageError(
                f"this worker serves only {', '.join(shared)}: "
                "for another category, start `reprieve worker --category NAME`"
            )
        if consumer.pool.draining:
            raise UsageError("this worker is draining, and has left its queues for good")
        if wanted:
            consumer.call_soon(consumer.add_task_queue, queue)
            consumer.pool.paused -= {category}
            return {"ok": f"This worker takes {category} calls"}
        consumer.call_soon(consumer.cancel_task_queue, queue)
        consumer.pool.paused |= {category}
        return {"ok": f"This worker takes no more {category} calls, until you add {queue} again"}
