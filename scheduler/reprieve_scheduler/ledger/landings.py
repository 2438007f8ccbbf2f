"""A landing as it is stored."""

from dataclasses import replace

from reprieve_scheduler.encoding import sparse, to_json
from reprieve_scheduler.ledger.records import LandingRecord

_RESULT_BYTES = 2**20


def encode_landing(landing: LandingRecord) -> bytes:
    """It copies the latest results that fit. The others stay beside their calls, which last as long."""
    room, stored = _RESULT_BYTES, []
    for view in sorted(landing.calls, key=lambda view: -view.call.order):
        size = len(to_json(sparse(view.result))) if view.result else 0
        stored.append(view if size <= room else replace(view, result=None, result_apart=True))
        room -= size if size <= room else 0
    return to_json(sparse(replace(landing, calls=stored[::-1])))
