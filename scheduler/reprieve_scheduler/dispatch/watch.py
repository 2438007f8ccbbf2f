"""Lets any number of coroutines wait for news of one run."""

import asyncio
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

from reprieve_scheduler.encoding import parse
from reprieve_scheduler.ledger.messages import Changed, Notice
from reprieve_scheduler.ledger.records import View

COMPLETIONS = "completions"
_OF_THE_WHOLE_RUN = b"{}"


class Inbox:
    """Keeps what arrives between two waits, so nothing slips past a read of the ledger."""

    def __init__(self) -> None:
        self.views: deque[View] = deque()
        self._woken = asyncio.Event()

    def put(self, view: View | None) -> None:
        if view:
            self.views.append(view)
        self._woken.set()

    async def wait(self, seconds: float) -> None:
        timer = asyncio.get_running_loop().call_later(seconds, self._woken.set)
        try:
            await self._woken.wait()
        finally:
            timer.cancel()
        self._woken.clear()


class RunWatch:
    def __init__(self) -> None:
        self._inboxes: dict[str, list[Inbox]] = {}
        self.may_be_over = False

    @property
    def is_awaited(self) -> bool:
        return bool(self._inboxes)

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
        """No message means that some may have been missed."""
        self.may_be_over |= message in (None, _OF_THE_WHOLE_RUN)
        if not self._inboxes:
            return
        notice = parse(Notice, message) if message else Changed()
        if isinstance(notice, View):
            self._deliver(notice.call.id, notice)
            if notice.call.finished and notice.call.promoted_by:
                self._deliver(COMPLETIONS)
        else:
            for topic in [notice.id, COMPLETIONS] if notice.id else list(self._inboxes):
                self._deliver(topic)

    def _deliver(self, topic: str, view: View | None = None) -> None:
        for inbox in self._inboxes.get(topic, ()):
            inbox.put(view)
