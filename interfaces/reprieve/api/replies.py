"""What replies hold beside the client's own results, and how those are written."""

import secrets
from collections.abc import Callable
from dataclasses import fields
from functools import cache
from typing import Any

from fastapi import Response
from pydantic import TypeAdapter

from reprieve.client.backend import RunBackend
from reprieve.client.wire import Collected, Executed, Run, Taken
from reprieve.client.wire import Problem as Problem
from reprieve.toolcalls.reply import ToolReply
from reprieve_scheduler.results.facts import JsonText
from reprieve_scheduler.results.landing import Landing
from reprieve_scheduler.results.outcome import Outcome

_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)


def encoded(result: object) -> bytes:
    """As JSON. A value that is still text is put in as it is, in place of a mark that no tool could guess."""
    mark, texts = secrets.token_hex(16), []

    def stand_in(value: JsonText) -> str:
        texts.append(value.text.encode())
        return mark

    kind = list[Outcome] if isinstance(result, list) else type(result)
    parts = _adapter(kind).dump_json(result, fallback=stand_in).split(f'"{mark}"'.encode())
    return b"".join(part + text for part, text in zip(parts, [*texts, b""], strict=True))


def reply(
    result: Outcome | list[Outcome] | Landing | Run | Taken | Collected | ToolReply | Executed,
) -> Response:
    return Response(encoded(result), media_type="application/json")


async def described(run: RunBackend) -> Response:
    info = await run.info()
    facts = {each.name: getattr(info, each.name) for each in fields(info)}
    return reply(Run(**facts, abandon_after=run.abandon_after, resumed=run.resumed))
