"""How a caller waits. Notices wake it early, but one can be missed, so it also re-reads the ledger."""

import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from reprieve_scheduler.dispatch.watch import Inbox
from reprieve_scheduler.errors import Unreachable
from reprieve_scheduler.ledger.messages import Queued
from reprieve_scheduler.ledger.records import View
from reprieve_scheduler.ledger.store import Ledger

T = TypeVar("T")

WORKER_MARGIN = 0.4
"""How long a worker gets to act on a limit before the caller acts without it."""

RECHECK_EVERY = 2.0
_LAST_TRY = 0.6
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


async def wait_inline(ledger: Ledger, inbox: Inbox, run: str, id: str, soft_at: float) -> View:
    """The call's result, or its promotion. If a failover has undone that, the wait goes on."""
    while True:
        view = await _wait_for_answer(ledger, inbox, run, id, soft_at)
        left = min(ledger.timeout, max(_LAST_TRY, soft_at - time.monotonic()))
        if await ledger.with_timeout(left).is_kept(view):
            return view
        inbox.views.clear()


async def _wait_for_answer(ledger: Ledger, inbox: Inbox, run: str, id: str, soft_at: float) -> View:
    while not inbox.views and (left := soft_at - time.monotonic()) > 0:
        await inbox.wait(min(left, RECHECK_EVERY))
        if not inbox.views and (left := soft_at - time.monotonic()) > 0.05:
            try:
                view = await ledger.with_timeout(min(left, _LAST_TRY)).read_call(run, id)
            except Unreachable:
                continue  # The call goes on regardless, and Redis may be back in time.
            if answers_caller(view):
                return await _deliver_once(ledger, inbox, view)
    force_at = time.monotonic() + WORKER_MARGIN
    while not inbox.views:
        view = await ledger.with_timeout(_LAST_TRY).soft_limit(run, id, force=time.monotonic() >= force_at)
        if answers_caller(view):
            return await _deliver_once(ledger, inbox, view)
        await inbox.wait(force_at - time.monotonic())
    return await _deliver_once(ledger, inbox, inbox.views[0])


async def _deliver_once(ledger: Ledger, inbox: Inbox, view: View) -> View:
    if not (view.call.finished and view.call.promoted_by):
        return view
    # It became a job and ended while we were not looking. Either report the promotion and leave the
    # result to the completion channel, or take the result off that channel.
    await inbox.wait(0.05)
    if inbox.views and not inbox.views[0].call.finished:
        return inbox.views[0]
    return await ledger.with_timeout(_LAST_TRY).read_call(view.call.run, view.call.id, acknowledge=True)


async def wait_until(
    inbox: Inbox,
    read: Callable[[], Awaitable[T]],
    enough: Callable[[T], bool],
    seconds: float,
    every: float = RECHECK_EVERY,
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
