"""Lets any number of coroutines wait for news of one run."""

import asyncio
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

from pydantic_core import from_json

from reprieve_scheduler.results.outcome import View

COMPLETIONS = "completions"


class Inbox:
    """Keeps what arrives between two waits, so nothing slips past a read of the ledger."""

    def __init__(self) -> None:
        self.views: deque[View] = deque()
        self._woken = False
        self._waiter: asyncio.Future[None] | None = None

    def put(self, view: View | None) -> None:
        if view:
            self.views.append(view)
        self._woken = True
        self._release()

    def _release(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    async def wait(self, seconds: float) -> None:
        if not self._woken:
            loop = asyncio.get_running_loop()
            self._waiter = loop.create_future()
            timer = loop.call_later(seconds, self._release)
            try:
                await self._waiter
            finally:
                timer.cancel()
        self._woken = False


class RunWatch:
    def __init__(self) -> None:
        self._inboxes: dict[str, list[Inbox]] = {}

    @contextmanager
    def inbox(self, topic: str) -> Iterator[Inbox]:
        """News of the call with this id, or of COMPLETIONS."""
        inbox = Inbox()
        self._inboxes.setdefault(topic, []).append(inbox)
        try:
            yield inbox
        finally:
            self._inboxes[topic].remove(inbox)
            if not self._inboxes[topic]:
                del self._inboxes[topic]

    def hear(self, message: bytes | None) -> None:
        """A message is a call's view, just its id if that was large, or empty: anything may have changed."""
        if not self._inboxes:
            return
        news = from_json(message) if message else {}
        call = news.get("call")
        if call:
            topics = (
                [call["id"], COMPLETIONS] if "finished" in call and "promoted_by" in call else [call["id"]]
            )
        else:
            topics = [news["id"], COMPLETIONS] if news else list(self._inboxes)
        for topic in topics:
            for inbox in self._inboxes.get(topic, ()):
                inbox.put(news if call and topic != COMPLETIONS else None)
