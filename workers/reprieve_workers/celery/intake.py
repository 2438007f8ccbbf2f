"""How Celery's consumer takes messages from Redis.

kombu asks for one message and waits for it, so a distant worker would take one for each round trip. Here,
while messages keep coming, there is a request on its way for each free slot.
"""

import time
from collections.abc import Callable, Sequence
from typing import Any

import hiredis
from kombu.transport.redis import MultiChannelPoller
from pydantic_core import from_json

from reprieve_workers.celery import transport

# A request cannot be taken back, and those behind it wait their turn. So only a lone one may wait long.
_BRIEF_WAIT = 0.01
_MOST_ASKED = 16


class _Channel(transport.Channel):
    _asked = 0
    _window = 1
    """How many requests may be on their way. It grows with each message, and is 1 again after a miss."""

    def _brpop_start(self, timeout: float | None = None) -> None:
        self._asked = 0  # kombu calls this when no reply is due, as on a new connection.

    def ask_for_messages(self) -> None:
        if self._asked >= self._window:
            return
        free = self.connection.free_slots(self._queue_cycle.items)
        queues = [queue for queue, slots in free.items() if slots > 0]
        # While one queue is left out, a lone and brief request lets us return to it soon.
        has_all = len(queues) == len(free)
        more = min(self._window, *free.values()) - self._asked if has_all else 1 - self._asked
        if not queues or more <= 0:
            return
        lists = [self._q_for_pri(queue, lane) for lane in self.priority_steps for queue in queues]
        is_first = not self._asked
        wait = self.brpop_timeout if has_all and is_first and more == 1 else _BRIEF_WAIT
        self._asked += more
        self._in_poll, self._brpop_sent_at = self.client.connection, time.monotonic()
        request = hiredis.pack_command(("BRPOP", *lists, wait))  # type: ignore[arg-type]
        self.client.connection.send_packed_command([request * more], check_health=is_first)

    def _brpop_read(self, **_: object) -> None:
        connection = self.client.connection
        while True:
            try:
                reply = connection.read_response()
            except BaseException:
                self._in_poll = None
                connection.disconnect()  # Or the replies that are still due would answer later requests.
                raise
            self._asked -= 1
            self._in_poll = connection if self._asked else None
            self._window = min(self._window + 1, _MOST_ASKED) if reply else 1
            if reply:
                queue = self._queue_cycle.rotate(reply[0].decode().partition(self.sep)[0])
                self.connection._deliver(from_json(reply[1]), queue)  # noqa: SLF001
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
    free_slots: Callable[[Sequence[str]], dict[str, int]]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.cycle = _Poller()
