"""Lets like requests that come together share one run of their script.

Much of a script's cost to Redis is in starting and ending it, and that is then paid once for them all.
"""

import asyncio
from collections.abc import Awaitable, Callable, Hashable

from reprieve_scheduler.errors import Unreachable
from reprieve_scheduler.redis.link import Argument

Arguments = tuple[Argument, ...]
Send = Callable[[Arguments], Awaitable[list[bytes]]]
"""Runs the script for requests laid end to end. It answers at least the first, or raises its error."""

_Followers = dict["asyncio.Future[bytes | None]", Arguments]
_MOST_FOLLOWERS = 15
_LONGEST_WAIT = 0.002


class Batches:
    """The first request of a kind leads, and sends those that join it.

    It waits one turn of the event loop, or under load, a moment for as many as have lately come together.
    While requests come one at a time, each goes at once.
    """

    def __init__(self) -> None:
        self._forming: dict[Hashable, tuple[_Followers, asyncio.Future[None]]] = {}
        self._expected: dict[Hashable, int] = {}
        self._lone: set[Hashable] = set()

    async def answer(self, kind: Hashable, arguments: Arguments, send: Send) -> bytes:
        if kind not in self._forming or len(self._forming[kind][0]) == _MOST_FOLLOWERS:
            is_lone = kind in self._lone
            self._lone.discard(kind)
            answer = (await send(arguments))[0] if is_lone else await self._lead(kind, arguments, send)
            if not self._expected[kind] and kind not in self._forming:
                self._lone.add(kind)
            return answer
        followers, gathered = self._forming[kind]
        shared = asyncio.get_running_loop().create_future()
        followers[shared] = arguments
        if len(followers) >= self._expected.get(kind, 0) and not gathered.done():
            gathered.set_result(None)
        # One that was left unanswered goes alone. Any script is safe to repeat.
        return await shared or (await send(arguments))[0]

    async def _gather(self, kind: Hashable, followers: _Followers) -> None:
        gathered, expected = asyncio.get_running_loop().create_future(), self._expected.get(kind, 0)
        batch = self._forming[kind] = (followers, gathered)
        try:
            await (asyncio.wait([gathered], timeout=_LONGEST_WAIT) if expected else asyncio.sleep(0))
        finally:
            if self._forming.get(kind) is batch:
                del self._forming[kind]
        self._expected[kind] = max(len(followers), expected - 1 if followers else expected // 2)

    async def _lead(self, kind: Hashable, arguments: Arguments, send: Send) -> bytes:
        followers: _Followers = {}
        answers: dict[object, bytes] = {}
        outage = None
        try:
            await self._gather(kind, followers)
            sent = [each for each in followers if not each.cancelled()]
            own, *others = await send(sum((followers[each] for each in sent), arguments))
            answers = dict(zip(sent, others, strict=False))
            return own
        except Unreachable as error:
            outage = error
            raise
        finally:
            for each in followers:
                if each.cancelled():
                    continue
                if outage:  # A copy, since each caller marks it with its own call.
                    each.set_exception(type(outage)(*outage.args))
                else:
                    each.set_result(answers.get(each))
