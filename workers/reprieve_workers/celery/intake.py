"""How Celery's consumer takes messages from Redis.

The ledger says which queues to read, in a message on the worker's own: see directions.lua.

kombu asks for one message and waits for it, so a distant worker would take one for each round trip. Here,
while messages keep coming, there is a request on its way for each free slot.
"""

import time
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
    _asked_of: frozenset[str] = frozenset()
    """The queues that every request on its way reads."""

    def _brpop_start(self, timeout: float | None = None) -> None:
        self._asked = 0  # kombu calls this when no reply is due, as on a new connection.

    def ask_for_messages(self) -> None:
        pool: RuntimePool = self.connection.pool
        free = pool.free_slots()
        if self._asked and not self._asked_of.issuperset(free):
            pool.wake_intake(self._asked)
            self._asked_of = self._asked_of.union(free)
        if (more := min([self._window, *free.values()]) - self._asked) <= 0:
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
        self._asked_of = frozenset(free) if is_first else self._asked_of.intersection(free)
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
            queue = reply and reply[0].decode().partition(self.sep)[0]
            is_call = queue and queue != pool.own_queue
            self._window = min(self._window + 1, _MOST_ASKED) if is_call else 1
            if is_call:
                pool.send_to_back(queue)
                # Celery knows only the categories' queues and this one, which it never leaves.
                self.connection._deliver(from_json(reply[1]), pool.own_queue)  # noqa: SLF001
            elif reply and reply[1]:
                pool.follow(*reply[1].decode().split())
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
