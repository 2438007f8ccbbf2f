"""Results as they are stored, and as they are fitted into a landing or a listing."""

import math
from dataclasses import replace

from reprieve_scheduler.encoding import sparse, to_json
from reprieve_scheduler.ledger.records import LandingRecord, StoredResult, View

_RESULT_BYTES = 2**20
_ALWAYS_LISTED_BYTES = 1024
_MOST_VALUES_PARSED = 10_000


def encode_landing(landing: LandingRecord) -> bytes:
    """It copies the latest results that fit. The others stay beside their calls, which last as long."""
    room, stored = _RESULT_BYTES, []
    for view in latest_first(landing.calls):
        size = len(to_json(sparse(view.result))) if view.result else 0
        stored.append(view if size <= room else replace(view, result=None, result_apart=True))
        room -= size if size <= room else 0
    return to_json(sparse(replace(landing, calls=stored[::-1])))


def encode_result(result: StoredResult | None, value: bytes | None) -> bytes:
    fields = sparse(result)
    if result and result.value is not None:
        value = to_json(fields.pop("value"))
    if not value:
        return to_json(fields)
    if value[0] in b"[{" and sum(map(value.count, b",[{")) > _MOST_VALUES_PARSED:
        return to_json(fields | {"value_json": value.decode()})
    return b'%b,"value":%b}' % (to_json(fields)[:-1], value)


def take_room(view: View, room: float) -> float:
    """The room that its result leaves. If there was none, the result is left out, unless it is small."""
    size = len(to_json(sparse(view.result))) if view.result and room < math.inf else 0
    if room <= 0 and size > _ALWAYS_LISTED_BYTES:
        view.result, view.result_apart = None, True
    return room - size


def latest_first(views: list[View]) -> list[View]:
    return sorted(views, key=lambda view: -view.call.order)
