"""The Celery pool: hands each message to the runtime, and accounts for slots and background places."""

import asyncio
import time
from collections import Counter, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any

from celery.concurrency.base import BasePool
from celery.worker import state

from reprieve_scheduler.errors import UsageError
from reprieve_scheduler.ledger.keys import key
from reprieve_scheduler.ledger.records import WorkerRecord
from reprieve_workers.runtime.runtime import Runtime

_CHORES_EVERY = 0.2


@dataclass(frozen=True, slots=True)
class Queue:
    name: str
    category: str
    low: bool
    is_narrow: bool
    """Perhaps no other worker can take its calls."""


@lru_cache(1024)
def _queue_named(name: str) -> Queue:
    """needs.lua makes the names."""
    category, _, needs = name.removeprefix(key("queue", "")).partition("@")
    kinds = {need.partition(":")[0] for need in needs.split(",")}
    return Queue(name, category, "low" in kinds, not kinds.isdisjoint(("worker", "host")))


@dataclass(eq=False, slots=True)
class _Ticket:
    """Stands for one delivery. The call's id cannot, because a duplicate message has the same one."""

    category: str
    low: bool


def _slots(n: object) -> int:
    if not isinstance(n, int) or n < 1:
        raise UsageError(f"the number of slots must be 1 or more, not {n}")
    return n


class RuntimePool(BasePool):  # type: ignore[misc]
    """Celery takes a message only while its requests number fewer than `num_processes`.

    So each job given a background place adds one to that number, and so does each low call in a slot.
    All counting happens on Celery's thread, in step with Celery's own.
    """

    limit: int
    body_can_be_buffer = True
    draining = False
    directions = ""
    """The id of the latest that it has had from the ledger."""
    paused: frozenset[str] = frozenset()
    """The categories whose queues an operator has told it to leave."""

    def connect(
        self, runtime: Runtime, loop: asyncio.AbstractEventLoop, hub: Any, shares: Sequence[Sequence[str]]
    ) -> None:
        """Each of `shares` is a group of categories, and gets an equal part of the slots, to within one."""
        self._runtime, self._loop, self._hub, self._shares = runtime, loop, hub, shares
        self.own_queue = key("own_queue", runtime.worker.name)
        self.queues: list[Queue] = []
        self._in_slots: set[_Ticket] = set()
        self._placed: set[_Ticket] = set()
        self._wanting_place: dict[_Ticket, None] = {}
        self._chores: deque[Callable[[], None]] = deque()

    @property
    def num_processes(self) -> int:
        return self.limit + len(self._placed) + sum(ticket.low for ticket in self._in_slots)

    def follow(self, directions: str, *queues: str) -> None:
        self.directions, self.queues = directions, list(map(_queue_named, queues))

    def send_to_back(self, name: str) -> None:
        self.queues.sort(key=lambda queue: queue.name == name)

    def wake_intake(self, requests: int) -> None:
        asyncio.run_coroutine_threadsafe(self._runtime.wake_intake(requests), self._loop)

    def free_slots(self) -> dict[str, int]:
        """For each queue that it may take from now. To a normal call, a slot that a low one holds is free."""
        on_their_way = len(state.reserved_requests) - len(self._in_slots) - len(self._placed)
        free = {}
        for queue in self.queues:
            if (self.draining or queue.category in self.paused) and not queue.is_narrow:
                continue
            slots, rivals = self.limit, [each for each in self._in_slots if queue.low or not each.low]
            for index, share in enumerate(self._shares):
                if queue.category in share:
                    slots = (self.limit + index) // len(self._shares)
                    rivals = [each for each in rivals if each.category in share]
            if (left := slots - len(rivals) - max(0, on_their_way)) > 0:
                free[queue.name] = left
        return free

    def with_load(self, record: WorkerRecord) -> WorkerRecord:
        busy, jobs = set(self._in_slots), self._placed | set(self._wanting_place)
        return replace(
            record,
            slots=self.limit,
            paused=dict.fromkeys(self.paused, True) or None,
            busy=Counter(ticket.category for ticket in busy),
            jobs=Counter(ticket.category for ticket in jobs),
        )

    def is_revoked(self, id: str) -> bool:
        return id in state.revoked

    def grow(self, n: int = 1) -> None:
        self.limit += _slots(n)

    def shrink(self, n: int = 1) -> None:
        if self.limit - _slots(n) < max(1, len(self._shares)):
            raise UsageError(f"cannot take {n} of {self.limit} slots: stop the worker instead")
        self.limit -= n

    def on_apply(
        self,
        _target: object,
        args: tuple[Any, ...],
        _kwargs: object,
        callback: Callable[[tuple[bool, None, float]], None],
        accept_callback: Callable[[str, float], None],
        **_: object,
    ) -> None:
        id, tool = args[1], args[2]["shadow"] or ""
        queue = _queue_named(args[2]["delivery_info"]["routing_key"])
        ticket = _Ticket(queue.category, queue.low)
        on_background = partial(self.on_celery_thread, partial(self._move_to_background, ticket))
        on_done = partial(self._when_needed, partial(self._finish, ticket, callback))
        self._loop.call_soon_threadsafe(self._runtime.take, id, tool, queue.name, on_background, on_done)
        self._in_slots.add(ticket)
        accept_callback(id, time.monotonic())  # In place of a pid. It comes back in terminate_job.
        self._do_chores()

    def terminate_job(self, pid: str, signal: int | None = None) -> None:
        self._loop.call_soon_threadsafe(self._runtime.worker.revoke, pid)

    def on_celery_thread(self, chore: Callable[[], None]) -> None:
        # Queued here because the hub's own callbacks are unordered, and dropped on a reconnection.
        self._chores.append(chore)
        self._hub.call_soon(self._do_chores)

    def register_with_event_loop(self, loop: Any) -> None:
        loop.call_soon(self._do_chores)
        loop.call_repeatedly(_CHORES_EVERY, self._do_chores)

    def _when_needed(self, chore: Callable[[], None]) -> None:
        """Waking Celery is costly. After a lone call it has slots to spare, so that can wait."""
        self._chores.append(chore)
        if len(self._in_slots) > 1 or self.limit <= max(1, len(self._shares)):
            self._hub.call_soon(self._do_chores)

    def _do_chores(self) -> None:
        while self._chores:
            self._chores.popleft()()

    def _move_to_background(self, ticket: _Ticket) -> None:
        if len(self._placed) < self._runtime.worker.settings.background_places:
            self._placed.add(ticket)
            self._in_slots.discard(ticket)
        else:
            self._wanting_place[ticket] = None

    def _finish(self, ticket: _Ticket, callback: Callable[[tuple[bool, None, float]], None]) -> None:
        self._in_slots.discard(ticket)
        self._wanting_place.pop(ticket, None)
        self._placed.discard(ticket)
        if self._wanting_place and len(self._placed) < self._runtime.worker.settings.background_places:
            longest_waiting = next(iter(self._wanting_place))
            del self._wanting_place[longest_waiting]
            self._move_to_background(longest_waiting)
        callback((False, None, 0.0))

    def _get_info(self) -> dict[str, Any]:
        return {**super()._get_info(), "background-jobs": len(self._placed)}
