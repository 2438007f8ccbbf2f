"""What workers of one host tell each other about the runs that they share. Nothing is stored."""

import asyncio
import time
from contextlib import suppress
from typing import Generic, TypeVar

from pydantic import TypeAdapter, ValidationError

from reprieve_scheduler.errors import ReprieveError
from reprieve_scheduler.ledger.keys import key
from reprieve_scheduler.ledger.store import Ledger
from reprieve_scheduler.redis.notices import Notices

T = TypeVar("T")

_LEAST_PAUSE, _REPEAT_EVERY, _BELIEVED_FOR = 0.02, 1.0, 3.0


class Bulletin(Generic[T]):
    """Each worker that gives the same `topic` posts one value of type `kind` for each run."""

    def __init__(self, ledger: Ledger, topic: str, worker: str, kind: type[T]) -> None:
        self._ledger, self._worker = ledger.with_timeout(_REPEAT_EVERY), worker
        self._channel, self._kind = key("host_channel", topic), kind
        self._heard: dict[str, tuple[float, dict[str, T]]] = {}
        self._ours: dict[str, T] = {}
        self._changed = asyncio.Event()

    def tell(self, run: str, value: T) -> None:
        """An empty value withdraws the last."""
        if (value or None) != self._ours.pop(run, None):
            self._changed.set()
        if value:
            self._ours[run] = value

    def heard_of(self, run: str) -> list[T]:
        """From each of the other workers."""
        oldest = time.monotonic() - _BELIEVED_FOR
        self._heard = {worker: heard for worker, heard in self._heard.items() if heard[0] > oldest}
        return [theirs[run] for _, theirs in self._heard.values() if run in theirs]

    async def run(self, notices: Notices) -> None:
        self._message = TypeAdapter[tuple[str, dict[str, T]]](tuple[str, dict[str, self._kind]])  # type: ignore[name-defined]
        await notices.listen(self._channel, self._hear)
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._changed.wait(), _REPEAT_EVERY if self._ours else None)
            self._changed.clear()
            with suppress(ReprieveError):
                message = self._message.dump_json((self._worker, self._ours))
                await self._ledger.command("PUBLISH", self._channel, message)
            await asyncio.sleep(_LEAST_PAUSE)

    def _hear(self, message: bytes | None) -> None:
        with suppress(ValidationError):
            worker, values = self._message.validate_json(message or b"")
            if worker != self._worker:
                self._heard[worker] = time.monotonic(), values
