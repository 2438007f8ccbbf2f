"""How a client asks a worker for what only that worker can see, such as a call's stacks or its log.

Both directions are pub/sub, so nothing is stored, and a question must be safe to ask twice.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from reprieve_scheduler.encoding import parse, to_json
from reprieve_scheduler.errors import ReprieveError, Unreachable, UsageError
from reprieve_scheduler.ids import new_id
from reprieve_scheduler.ledger.keys import key
from reprieve_scheduler.ledger.store import Ledger
from reprieve_scheduler.redis.notices import Notices

if TYPE_CHECKING:
    from typing_extensions import TypeForm

log = logging.getLogger("reprieve.worker")

Q = TypeVar("Q")
A = TypeVar("A")

# A worker that is frozen or cut off still counts as listening, so one must also say that it has begun.
_TAKEN_WITHIN = 3.0
_HEAD_START = 0.3


class Unanswered(Unreachable):
    """Its text completes "the worker …", as in "is not running"."""


@dataclass(frozen=True)
class Topic(Generic[Q, A]):
    """The types are anything that pydantic reads from JSON. Keep an answer under 1 MB."""

    name: str
    question: "TypeForm[Q]"
    answer: "TypeForm[A]"
    seconds: float
    """How long a worker may take."""

    def channel(self, address: str) -> str:
        return key("worker_channel", f"{address}:{self.name}")


@dataclass(kw_only=True)
class _Reply:
    """With no field, it says that a worker has begun."""

    answer: str | None = None
    misuse: str | None = None
    failure: str | None = None


class Questions:
    """An address is a worker's name, or a name that several workers answer to. One of them answers."""

    def __init__(self, ledger: Ledger, notices: Notices) -> None:
        self._ledger, self._notices = ledger, notices

    async def ask(self, address: str, topic: Topic[Q, A], question: Q) -> A:
        """Raises Unanswered, or the UsageError that the worker raised. The worker checks no rights."""
        id, replies = new_id(), asyncio.Queue[bytes]()
        channel = key("caller_channel", id)
        try:
            await self._notices.listen(channel, lambda reply: replies.put_nowait(reply) if reply else None)
            message = f"{id} ".encode() + to_json(question)
            if not await self._ledger.command("PUBLISH", topic.channel(address), message):
                raise Unanswered("is not running")
            seconds = _TAKEN_WITHIN
            while (reply := parse(_Reply, await asyncio.wait_for(replies.get(), seconds))) == _Reply():
                seconds = topic.seconds + _TAKEN_WITHIN
        except TimeoutError:
            raise Unanswered("does not answer") from None
        finally:
            await self._notices.forget(channel)
        if reply.answer is None:
            raise UsageError(reply.misuse) if reply.misuse else Unanswered(reply.failure)
        return parse(topic.answer, reply.answer.encode())

    async def answer(
        self,
        address: str,
        topic: Topic[Q, A],
        respond: Callable[[Q], Awaitable[A]],
        launch: Callable[[Coroutine[Any, Any, None]], object],
        knows: Callable[[Q], bool] = lambda _: True,
    ) -> None:
        """Answers from now on. A worker that `knows` the answer gets a head start on those that do not."""

        async def take(message: bytes) -> None:
            id, _, body = message.decode().partition(" ")
            question, channel = parse(topic.question, body.encode()), key("caller_channel", id)
            if not knows(question):
                await asyncio.sleep(_HEAD_START)
            with suppress(ReprieveError):
                # A Redis that is out of memory answers with an error, and must still let its user look round.
                if await self._ledger.link.ask("SET", key("once", id), 1, "NX", "EX", 60) is not None:
                    await self._ledger.command("PUBLISH", channel, to_json(_Reply()))
                    reply = await _reply_from(respond(question), topic)
                    await self._ledger.command("PUBLISH", channel, to_json(reply))

        def hear(message: bytes | None) -> None:
            if message:
                launch(take(message))

        await self._notices.listen(topic.channel(address), hear)


async def _reply_from(answering: Awaitable[A], topic: Topic[Q, A]) -> _Reply:
    try:
        return _Reply(answer=to_json(await asyncio.wait_for(answering, topic.seconds)).decode())
    except UsageError as error:
        return _Reply(misuse=str(error))
    except Unanswered as error:
        return _Reply(failure=str(error))
    except TimeoutError:
        return _Reply(failure=f"had no answer within {topic.seconds:g} s")
    except Exception:
        log.exception("a question about %s could not be answered", topic.name)
        return _Reply(failure="could not answer, and has logged why")
