"""How Celery's consumer takes messages from Redis.

The ledger says which queues to read, in a message on the worker's own: see directions.lua.

kombu asks for one message and waits for it, so a distant worker would take one for each round trip. Here,
while messages keep coming, there is a request on its way for each free slot.
"""

import time
from collections.abc import Set
from typing import Any

import hiredis
from kombu.transport.redis import MultiChannelPoller
from pydantic_core import from_json

from reprieve_workers.celery import transport
from reprieve_workers.celery.pool import RuntimePool

# A request cannot be taken back, and those behind it wait their turn. So only a lone one may wait long.
_BRIEF_WAIT = 0.01
_MOST_ASKED = 16


class _Channel(transport.Channel):
    _asked = 0
    _window = 1
    """How many requests may be on their way. It grows with each message, and is 1 again after a miss."""
    _asked_of: Set[str] = frozenset()
    """The queues that the requests on their way read."""
    _latest = ""
    """The queue that gave the last message."""

    def _brpop_start(self, timeout: float | None = None) -> None:
        self._asked = 0  # kombu calls this when no reply is due, as on a new connection.

    def ask_for_messages(self) -> None:
        pool: RuntimePool = self.connection.pool
        free = pool.free_slots()
        if self._asked and self._asked_of != free.keys():
            pool.wake_intake(self._asked)
        self._asked_of = free.keys()
        # More would only stand in the way when that queue has a slot again.
        window = self._window if self._latest in free else 1
        if (more := min([window, *free.values()]) - self._asked) <= 0:
            return
        lists = [
            self._q_for_pri(queue.name, lane)
            for low in (False, True)
            for lane in self.priority_steps
            for queue in pool.queues
            if queue.low == low and queue.name in free
        ]
        is_first = not self._asked
        wait = self.brpop_timeout if is_first and more == 1 else _BRIEF_WAIT
        self._asked += more
        self._in_poll, self._brpop_sent_at = self.client.connection, time.monotonic()
        request = hiredis.pack_command(("BRPOP", pool.own_queue, *lists, wait))  # type: ignore[arg-type]
        self.client.connection.send_packed_command([request * more], check_health=is_first)

    def _brpop_read(self, **_: object) -> None:
        connection, pool = self.client.connection, self.connection.pool
        while True:
            try:
                reply = connection.read_response()
            except BaseException:
                self._in_poll = None
                connection.disconnect()  # Or the replies that are still due would answer later requests.
                raise
            self._asked -= 1
            self._in_poll = connection if self._asked else None
            if not reply:
                self._window = 1
            elif (queue := reply[0].decode().partition(self.sep)[0]) != pool.own_queue:
                self._window, self._latest = min(self._window + 1, _MOST_ASKED), queue
                pool.take(queue, from_json(reply[1]))
            elif reply[1]:
                pool.follow(*reply[1].decode().splitlines())
            # Replies that arrived together have left the socket, so the hub would not be woken for them.
            if not (self._asked and connection.can_read()):
                return

    def close(self) -> None:
        while self._asked > 1 and self._in_poll:  # kombu waits for one reply only.
            self._brpop_read()
        super().close()


class _Poller(MultiChannelPoller):  # type: ignore[misc]
    def _register_BRPOP(self, channel: _Channel) -> None:
        super()._register_BRPOP(channel)
        channel.ask_for_messages()


class Transport(transport.Transport):
    Channel = _Channel
    pool: RuntimePool

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.cycle = _Poller()
