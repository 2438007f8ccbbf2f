"""Lets like requests from one turn of the event loop share one run of their script.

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


class Batches:
    """The first request of a kind leads: it waits one turn, and sends those that have joined it."""

    def __init__(self) -> None:
        self._forming: dict[Hashable, _Followers] = {}

    async def answer(self, kind: Hashable, arguments: Arguments, send: Send) -> bytes:
        followers = self._forming.get(kind)
        if followers is None or len(followers) == _MOST_FOLLOWERS:
            return await self._lead(kind, arguments, send)
        shared = asyncio.get_running_loop().create_future()
        followers[shared] = arguments
        # One that was left unanswered goes alone. Any script is safe to repeat.
        return await shared or (await send(arguments))[0]

    async def _lead(self, kind: Hashable, arguments: Arguments, send: Send) -> bytes:
        followers = self._forming[kind] = {}
        answers: dict[object, bytes] = {}
        outage = None
        try:
            try:
                await asyncio.sleep(0)
            finally:
                if self._forming.get(kind) is followers:
                    del self._forming[kind]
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
