"""What replies hold beside the client's own results, and how those are written."""

import secrets
from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import cache
from typing import Any

from fastapi import Response
from pydantic import TypeAdapter

from reprieve.client.backend import RunBackend
from reprieve_policies.limits.budget import Remaining
from reprieve_scheduler.results.facts import Expiry, JsonText, RunInfo, published
from reprieve_scheduler.results.landing import Landing
from reprieve_scheduler.results.outcome import Outcome

_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)


@published
@dataclass(frozen=True, kw_only=True)
class Run(RunInfo):
    resumed: Landing | None
    """In the reply that starts a run with `resume`: the landing that it starts from."""


@published
@dataclass(frozen=True)
class Step:
    index: int
    remaining: Remaining
    """The run's remainder, with `seconds` cut to this step's deadline."""


@published
@dataclass(frozen=True)
class ToolReply:
    text: str
    """What a model should read."""
    is_error: bool


@published
@dataclass(frozen=True)
class Problem:
    error: str
    """A fixed word, such as `not_found`, `expired` or `unreachable`."""
    detail: str
    call_id: str | None = None
    """From a call: repeating it with this `call_id` never runs the tool twice."""
    expiry: Expiry | None = None
    """With `expired`: the clock that is out."""


def encoded(result: object) -> bytes:
    """As JSON. A value that is still text is put in as it is, in place of a mark that no tool could guess."""
    mark, texts = secrets.token_hex(16), []

    def stand_in(value: JsonText) -> str:
        texts.append(value.text.encode())
        return mark

    kind = list[Outcome] if isinstance(result, list) else type(result)
    parts = _adapter(kind).dump_json(result, fallback=stand_in).split(f'"{mark}"'.encode())
    return b"".join(part + text for part, text in zip(parts, [*texts, b""], strict=True))


def reply(result: Outcome | list[Outcome] | Landing | Run) -> Response:
    return Response(encoded(result), media_type="application/json")


async def described(run: RunBackend) -> Response:
    info = await run.info()
    return reply(Run(**{each.name: getattr(info, each.name) for each in fields(info)}, resumed=run.resumed))
