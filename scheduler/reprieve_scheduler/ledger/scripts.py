"""Runs the Lua scripts. Each is safe to repeat, so a lost answer is asked for again."""

import asyncio
import logging
import time
from functools import partial
from typing import Any

import hiredis

from reprieve_scheduler.errors import (
    NewerFormat,
    NotFound,
    OlderFormat,
    ReprieveError,
    RunClosed,
    Unreachable,
    UsageError,
)
from reprieve_scheduler.ledger.batches import Arguments, Batches
from reprieve_scheduler.ledger.linker import assemble
from reprieve_scheduler.redis.link import Link, is_out_of_memory

event_log = logging.getLogger("reprieve.events")

_RETRY_PAUSE = 0.1
_NEW_WORK = ("start_run", "submit", "send")
_HEAVY_BYTES = 2 * 2**20
_ERRORS = {
    "newer_format": NewerFormat,
    "older_format": OlderFormat,
    "unknown_run": NotFound,
    "unknown_call": NotFound,
    "run_closed": RunClosed,
    "conflict": UsageError,
    "misuse": UsageError,
}


async def run_script(
    link: Link, name: str, arguments: Arguments, seconds: float, batches: Batches | None = None
) -> bytes:
    """The script's answer, as JSON. While Redis is away, it is tried again for up to `seconds`."""
    give_up = time.monotonic() + seconds
    while True:
        # A try gets a length of silence, not a deadline, which our own delay in sending it would use up.
        send = partial(_answers, link, name, seconds)
        try:
            if batches:
                # The script finds each request by the first one's width.
                return await batches.answer((link, name, len(arguments), round(seconds, 1)), arguments, send)
            return (await send(arguments))[0]
        except OlderFormat:
            raise
        except Unreachable:
            seconds = give_up - time.monotonic() - _RETRY_PAUSE
            # A Redis that was never reached is more likely misnamed than restarting.
            if not link.has_connected or seconds < _RETRY_PAUSE:
                raise
            await asyncio.sleep(_RETRY_PAUSE)


async def _answers(link: Link, name: str, seconds: float, arguments: Arguments) -> list[bytes]:
    reply = await _evaluate(link, *assemble(name), arguments, seconds)
    if isinstance(reply, hiredis.ReplyError) and is_out_of_memory(reply) and _is_light(name, arguments):
        reply = await _evaluate(link, *assemble(name, when_full=True), arguments, seconds)
    if isinstance(reply, hiredis.ReplyError):
        raise _error(link, name, reply)
    for event in reply[1:]:
        event_log.info("%s", event.decode())
    return list(reply[0])


def size_of(arguments: Arguments) -> int:
    return sum(len(each) for each in arguments if isinstance(each, str | bytes))


def _is_light(name: str, arguments: Arguments) -> bool:
    """Whether it may run on a full Redis. Work that was accepted can then be read, cancelled and ended."""
    return name not in _NEW_WORK and size_of(arguments) < _HEAVY_BYTES


async def _evaluate(link: Link, sha: str, source: str, arguments: Arguments, seconds: float) -> Any:
    while True:
        reply = await link.ask("EVALSHA", sha, 0, *arguments, seconds=seconds)
        if not (isinstance(reply, hiredis.ReplyError) and str(reply).startswith("NOSCRIPT")):
            return reply
        # One request sends the source. The others ask again, which puts them behind it.
        if sha not in link.loading:
            link.loading.add(sha)
            try:
                return await link.ask("EVAL", source, 0, *arguments, seconds=seconds)
            finally:
                link.loading.remove(sha)


def _error(link: Link, name: str, reply: Exception) -> ReprieveError:
    text = str(reply)
    if "REPRIEVE " in text:
        kind, _, message = text.partition("REPRIEVE ")[2].partition(" script:")[0].partition(" ")
        return _ERRORS[kind](message.rstrip())
    if text.startswith(("ERR", "WRONGTYPE")) and not is_out_of_memory(reply):
        return ReprieveError(f"Redis at {link.address} could not run the {name} script: {text}")
    return link.rejection(reply)
