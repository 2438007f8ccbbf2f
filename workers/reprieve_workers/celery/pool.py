"""The Celery pool: hands each message to the runtime, and accounts for slots and background places."""

import asyncio
import time
from collections import Counter, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from typing import Any

from celery.concurrency.base import BasePool
from celery.worker import state

from reprieve_scheduler.errors import UsageError
from reprieve_scheduler.ledger.keys import key
from reprieve_scheduler.ledger.records import WorkerRecord
from reprieve_workers.celery.app import TASK
from reprieve_workers.runtime.runtime import Runtime

_UPDATE_EVERY = 0.2
_MOST_UNTOLD = 16
_MOST_SLOTS = 1000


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
    return Queue(name, category, "low" in kinds, not kinds.isdisjoint(("worker", "server")))


@dataclass(eq=False, slots=True)
class _Ticket:
    """Stands for one delivery. The call's id cannot, because a duplicate message has the same one."""

    queue: Queue
    taken_at: float = field(default_factory=time.monotonic)
    end_request: Callable[[], None] = lambda: None


def _slots(n: object) -> int:
    if not isinstance(n, int) or n < 1:
        raise UsageError(f"the number of slots must be 1 or more, not {n}")
    return n


class RuntimePool(BasePool):  # type: ignore[misc]
    """All counting happens on Celery's thread.

    Making a message into one of Celery's requests would hold up its call, since the threads share one
    interpreter. So the call starts first, and Celery gets the message soon after, or before it is next asked.
    A call that has ended by then is only counted.
    """

    limit: int
    body_can_be_buffer = True
    draining = False
    _told: _Ticket | None = None
    """That of the message that Celery is being given."""
    directions = ""
    """The id of the latest that it has had from the ledger."""
    paused: frozenset[str] = frozenset()
    """The categories whose queues an operator has told it to leave."""

    def connect(
        self, runtime: Runtime, loop: asyncio.AbstractEventLoop, celery: Any, shares: Sequence[Sequence[str]]
    ) -> None:
        """Each of `shares` is a group of categories, and gets an equal part of the slots, to within one."""
        self._runtime, self._loop, self._celery, self._shares = runtime, loop, celery, shares
        self.own_queue = key("own_queue", runtime.worker.name)
        self.queues: list[Queue] = []
        self._in_slots: set[_Ticket] = set()
        self._placed: set[_Ticket] = set()
        self._wanting_place: dict[_Ticket, None] = {}
        self._chores: deque[Callable[[], None]] = deque()
        self._untold: deque[tuple[Any, _Ticket | None]] = deque()
        self._is_short = False
        """Whether some queue goes unread for want of a slot."""

    def follow(self, directions: str, *queues: str) -> None:
        self.directions, self.queues = directions, list(map(_queue_named, queues))

    def take(self, name: str, message: Any) -> None:
        self.queues.sort(key=lambda queue: queue.name == name)
        ticket = None
        match message:
            case {"headers": {"id": str(id)}} if id in state.revoked:
                self.terminate_job(id)  # The ledger still has it queued.
            case {"headers": {"task": task, "id": str(id), "shadow": str(tool)}} if task == TASK:
                self._in_slots.add(ticket := _Ticket(_queue_named(name)))
                on_background = partial(self.on_celery_thread, partial(self._move_to_background, ticket))
                on_done = partial(self._when_needed, partial(self._finish, ticket))
                self._loop.call_soon_threadsafe(self._runtime.take, id, tool, name, on_background, on_done)
        self._untold.append((message, ticket))

    def update_celery(self, at_least: int = 0) -> None:
        """Call it only from Celery's loop: a channel that is closing may still bring messages."""
        self._do_chores()
        is_due = len(self._untold) >= at_least
        while is_due and self._untold:
            message, ticket = self._untold.popleft()
            if ticket and not self._is_held(ticket):
                state.total_count[TASK] += 1
                state.all_total_count[0] += 1
                continue
            self._told = ticket
            # Celery knows only the categories' queues and this one, which it never leaves.
            self._celery.consumer.connection.transport._deliver(message, self.own_queue)  # noqa: SLF001

    def _is_held(self, ticket: _Ticket) -> bool:
        return ticket in self._in_slots or ticket in self._placed

    def wake_intake(self, requests: int) -> None:
        asyncio.run_coroutine_threadsafe(self._runtime.wake_intake(requests), self._loop)

    def free_slots(self) -> dict[str, int]:
        """For each queue that it may take from now. To a normal call, a slot that a low one holds is free."""
        self._is_short = True  # So that a slot that is freed meanwhile is not missed.
        self.update_celery(at_least=_MOST_UNTOLD)
        free = {
            queue.name: self._free_for(queue)
            for queue in self.queues
            if queue.is_narrow or not (self.draining or queue.category in self.paused)
        }
        self._is_short = min(free.values(), default=1) <= 0
        return {name: slots for name, slots in free.items() if slots > 0}

    def _free_for(self, queue: Queue) -> int:
        rivals = [each.queue.category for each in self._in_slots if queue.low or not each.queue.low]
        for index, share in enumerate(self._shares):
            if queue.category in share:
                return (self.limit + index) // len(self._shares) - sum(each in share for each in rivals)
        return self.limit - len(rivals)

    def with_load(self, record: WorkerRecord) -> WorkerRecord:
        busy, jobs = set(self._in_slots), self._placed | set(self._wanting_place)
        return replace(
            record,
            slots=self.limit,
            paused=dict.fromkeys(self.paused, True) or None,
            busy=Counter(ticket.queue.category for ticket in busy),
            jobs=Counter(ticket.queue.category for ticket in jobs),
        )

    def is_revoked(self, id: str) -> bool:
        return id in state.revoked

    def grow(self, n: int = 1) -> None:
        if self.limit + _slots(n) > _MOST_SLOTS:
            raise UsageError(f"a worker cannot grow past {_MOST_SLOTS:,} slots: start another worker instead")
        self.limit += n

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
        ticket, self._told = self._told, None
        # The id is in place of a pid, and comes back in terminate_job.
        accept_callback(args[1], ticket.taken_at if ticket else time.monotonic())
        if ticket and self._is_held(ticket):
            ticket.end_request = partial(callback, (False, None, 0.0))
        else:
            callback((False, None, 0.0))

    def terminate_job(self, pid: str, signal: int | None = None) -> None:
        self._loop.call_soon_threadsafe(self._runtime.worker.revoke, pid)

    def on_celery_thread(self, chore: Callable[[], None]) -> None:
        # Queued here because the hub's own callbacks are unordered, and dropped on a reconnection.
        self._chores.append(chore)
        self._celery.hub.call_soon(self._do_chores)

    def register_with_event_loop(self, loop: Any) -> None:
        loop.call_repeatedly(_UPDATE_EVERY, self.update_celery)

    def _when_needed(self, chore: Callable[[], None]) -> None:
        """Waking Celery is costly. After a lone call it has slots to spare, so that can wait."""
        self._chores.append(chore)
        if self._is_short or len(self._in_slots) > 1:
            self._celery.hub.call_soon(self._do_chores)

    def _do_chores(self) -> None:
        while self._chores:
            self._chores.popleft()()

    def _move_to_background(self, ticket: _Ticket) -> None:
        if len(self._placed) < self._runtime.worker.settings.background_places:
            self._placed.add(ticket)
            self._in_slots.discard(ticket)
        else:
            self._wanting_place[ticket] = None

    def _finish(self, ticket: _Ticket) -> None:
        self._in_slots.discard(ticket)
        self._wanting_place.pop(ticket, None)
        self._placed.discard(ticket)
        if self._wanting_place and len(self._placed) < self._runtime.worker.settings.background_places:
            longest_waiting = next(iter(self._wanting_place))
            del self._wanting_place[longest_waiting]
            self._move_to_background(longest_waiting)
        ticket.end_request()

    def _get_info(self) -> dict[str, Any]:
        return {**super()._get_info(), "background-jobs": len(self._placed)}
