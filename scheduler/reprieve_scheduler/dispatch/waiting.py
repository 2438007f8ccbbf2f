"""How a caller waits. Notices wake it early, but one can be missed, so it also re-reads the ledger."""

import math
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

from reprieve_scheduler.dispatch.until import TextSearch
from reprieve_scheduler.dispatch.watch import Inbox
from reprieve_scheduler.errors import Unreachable
from reprieve_scheduler.ledger.messages import Impatience, Queued
from reprieve_scheduler.ledger.records import View
from reprieve_scheduler.ledger.store import Ledger

T = TypeVar("T")

WORKER_MARGIN = 0.4
"""How long a worker gets to act on a limit before the caller acts without it."""

_RECHECK_EVERY = 2.0
_LOOK_EVERY = 0.1  # New output sends no notice.
_LONGEST_TRY, _SHORTEST_TRY = 0.6, 0.15
_PAST_SOFT_LIMIT = 0.9  # For all the requests after it together.
_SUBMIT_ALLOWANCE = 0.5


def answers_caller(view: View) -> bool:
    return bool(view.call.finished or view.call.promoted_by)


def soft_deadline(answer: View | Queued, began: float) -> float:
    """When to stop waiting for a call that we began to submit at `began`, by the monotonic clock."""
    call = answer.call if isinstance(answer, View) else answer
    by_ledger = time.monotonic() + (
        answer.call.soft_at - answer.now if isinstance(answer, View) else call.soft
    )
    if call.soft_clock:  # It was cut to a step's or a run's deadline, which no delay has moved.
        return by_ledger
    # The ledger counts from when it got the call, which is late if Redis kept us waiting.
    return min(by_ledger, began + _SUBMIT_ALLOWANCE + call.soft)


async def wait_inline(
    ledger: Ledger, inbox: Inbox, run: str, id: str, soft_at: float, search: TextSearch | None
) -> View:
    """The call's result, or its promotion. If a failover has undone that, the wait goes on."""
    give_up = math.inf
    # A call that was accepted late, as after a failover, has used up the worker's margin.
    margin = WORKER_MARGIN - max(0, time.monotonic() - soft_at)
    while True:
        view = await _answer_in_time(ledger, inbox, run, id, soft_at, search)
        give_up = min(give_up, max(soft_at, time.monotonic()) + _PAST_SOFT_LIMIT)
        view = view or await stop_waiting(ledger, inbox, run, id, "soft_limit", give_up, margin)
        if view.call.finished and view.call.promoted_by:
            view = await _deliver_once(_hurried(ledger, give_up), inbox, view)
        if not ledger.replicas.are_awaited:
            return view
        left = max(soft_at - time.monotonic(), _hurried(ledger, give_up).timeout)
        if await ledger.with_timeout(min(ledger.timeout, left)).is_kept(view):
            return view
        if time.monotonic() >= give_up:
            raise Unreachable("Redis failed over as the call ended: repeat it with its call_id")
        inbox.views.clear()


async def _answer_in_time(
    ledger: Ledger, inbox: Inbox, run: str, id: str, soft_at: float, search: TextSearch | None
) -> View | None:
    while not inbox.views and (left := soft_at - time.monotonic()) > 0:
        await inbox.wait(min(left, _LOOK_EVERY if search else _RECHECK_EVERY))
        if not inbox.views and soft_at - time.monotonic() > 0.05:
            with suppress(Unreachable):  # The call goes on regardless, and Redis may be back in time.
                if search and await search.look(_hurried(ledger, soft_at), run, id):
                    view = await stop_waiting(ledger, inbox, run, id, "printed", soft_at + WORKER_MARGIN)
                else:
                    view = await _hurried(ledger, soft_at).read_call(run, id)
                if answers_caller(view):
                    return view
    return inbox.views[0] if inbox.views else None


async def stop_waiting(
    ledger: Ledger,
    inbox: Inbox,
    run: str,
    id: str,
    why: Impatience,
    give_up: float = math.inf,
    margin: float = WORKER_MARGIN,
) -> View:
    """Promotes a call, or kills it if its soft limit does. Its worker gets a moment to do that better."""
    force_at = time.monotonic() + margin
    while True:
        force = time.monotonic() >= force_at
        view = await _hurried(ledger, give_up).stop_waiting(run, id, why, force=force)
        if force or answers_caller(view):
            return view
        await inbox.wait(force_at - time.monotonic())


def _hurried(ledger: Ledger, deadline: float) -> Ledger:
    return ledger.with_timeout(min(_LONGEST_TRY, max(_SHORTEST_TRY, deadline - time.monotonic())))


async def _deliver_once(ledger: Ledger, inbox: Inbox, view: View) -> View:
    """For a call that became a job and ended while we were not looking.

    Either reports the promotion and leaves the result to the completion channel, or takes it off that.
    """
    await inbox.wait(0.05)
    if inbox.views and not inbox.views[0].call.finished:
        return inbox.views[0]
    return await ledger.read_call(view.call.run, view.call.id, acknowledge=True)


async def wait_for_end(
    ledger: Ledger,
    inbox: Inbox,
    run: str,
    id: str,
    seconds: float,
    search: TextSearch | None,
    acknowledge: bool = True,
) -> View:
    """The call once it has ended or printed the text, or as it stands after that long."""

    async def read() -> View:
        has_printed = search and await search.look(ledger, run, id)
        view = await ledger.read_call(run, id, acknowledge=acknowledge)
        if has_printed and view.call.promoted_by and not (view.call.printed or view.call.finished):
            await ledger.stop_waiting(run, id, "printed", force=False)
            view.call.printed = True
        return view

    def enough(view: View) -> bool:
        return bool(view.call.finished or (search and search.line is not None))

    return await wait_until(inbox, read, enough, seconds, _LOOK_EVERY if search else _RECHECK_EVERY)


async def wait_until(
    inbox: Inbox,
    read: Callable[[], Awaitable[T]],
    enough: Callable[[T], bool],
    seconds: float,
    every: float = _RECHECK_EVERY,
) -> T:
    """Read at each wake-up. An outage is an error only if it outlasts the wait."""
    give_up = time.monotonic() + seconds
    while True:
        try:
            answer = await read()
            if enough(answer) or time.monotonic() >= give_up:
                return answer
        except Unreachable:
            if time.monotonic() >= give_up:
                raise
        inbox.views.clear()
        await inbox.wait(min(give_up - time.monotonic(), every))
