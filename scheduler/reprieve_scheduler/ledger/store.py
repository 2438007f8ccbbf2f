"""Runs the ledger's scripts. Each is safe to repeat, so a lost answer is simply asked for again."""

import asyncio
import logging
import time
from typing import Any

import hiredis
from pydantic_core import from_json

from reprieve_scheduler.encoding import to_json
from reprieve_scheduler.errors import NewerFormat, NotFound, ReprieveError, RunClosed, Unreachable, UsageError
from reprieve_scheduler.ledger.scripts import script
from reprieve_scheduler.redis.link import Argument, Link
from reprieve_scheduler.settings.model import Settings

event_log = logging.getLogger("reprieve.events")

_RETRY_PAUSE = 0.1
_ERRORS = {
    "format": NewerFormat,
    "unknown_run": NotFound,
    "unknown_call": NotFound,
    "run_closed": RunClosed,
    "conflict": UsageError,
    "misuse": UsageError,
}


def present(**fields: Any) -> dict[str, Any]:
    """The fields that are not None. In Lua, a JSON null would count as true."""
    return {name: value for name, value in fields.items() if value is not None}


class Ledger:
    def __init__(self, settings: Settings) -> None:
        self.link = Link(settings.address, settings.redis_timeout)
        self.timeout = settings.redis_timeout
        self._db = settings.address().db if settings.redis_url else 0

    async def apply(
        self, name: str, /, *payloads: Argument, patience: float | None = None, **fields: Any
    ) -> Any:
        """Run a script, trying for `patience` seconds. Its header lists its inputs and its answer."""
        sha, source = script(name)
        arguments = (0, to_json(present(db=self._db, **fields)), *payloads)
        give_up = time.monotonic() + (patience or self.timeout)
        while True:
            try:
                reply = await self.link.ask("EVALSHA", sha, *arguments, seconds=give_up - time.monotonic())
                if isinstance(reply, hiredis.ReplyError) and str(reply).startswith("NOSCRIPT"):
                    reply = await self.link.ask(
                        "EVAL", source, *arguments, seconds=give_up - time.monotonic()
                    )
                if isinstance(reply, hiredis.ReplyError):
                    raise self._error(name, reply)
                break
            except Unreachable:
                # A Redis that was never reached is more likely misnamed than restarting.
                if not self.link.has_connected or give_up - time.monotonic() < 2 * _RETRY_PAUSE:
                    raise
                await asyncio.sleep(_RETRY_PAUSE)
        for event in reply[1:]:
            event_log.info("%s", event.decode())
        return from_json(reply[0])

    async def command(self, *command: Argument) -> Any:
        """A plain read, for what is too long to do inside a script."""
        reply = await self.link.ask(*command)
        if isinstance(reply, hiredis.ReplyError):
            raise self.link.rejection(reply)
        return reply

    async def sweep(self) -> None:
        await self.apply("sweep", steady=self.link.steady, patience=1)

    def _error(self, name: str, reply: Exception) -> ReprieveError:
        text = str(reply)
        if "REPRIEVE " in text:
            kind, _, message = text.partition("REPRIEVE ")[2].partition(" script:")[0].partition(" ")
            return _ERRORS[kind](message.rstrip())
        if text.startswith(("ERR", "WRONGTYPE")) and "OOM" not in text:
            return ReprieveError(f"Redis at {self.link.address} could not run the {name} script: {text}")
        return self.link.rejection(reply)
