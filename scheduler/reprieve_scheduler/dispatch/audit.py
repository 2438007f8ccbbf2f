"""The audit trail: what it keeps of a call's arguments, and reading it."""

import json
from datetime import UTC, datetime
from typing import Any

from reprieve_scheduler.encoding import to_json
from reprieve_scheduler.ledger.keys import key
from reprieve_scheduler.ledger.store import Ledger

_LONGEST_ARGUMENTS = 2**16
_READ_AT_ONCE = 100
_FIELDS = (
    *("id", "run", "agent", "tenant", "workspace", "tool", "args", "status", "error", "exit_code", "clock"),
    *("cancelled_by", "closed_by", "promoted_by", "worker", "submitted", "started", "finished"),
)


def audited_arguments(args: dict[str, Any]) -> str:
    """As JSON. Long ones become one text, which keeps their start and their end."""
    text = to_json(args).decode()
    if (excess := len(text) - _LONGEST_ARGUMENTS) <= 0:
        return text
    half = _LONGEST_ARGUMENTS // 2
    return to_json(f"{text[:half]}[{excess:,} characters left out]{text[-half:]}").decode()


async def read_audit(ledger: Ledger, after: str) -> list[dict[str, Any]]:
    """The next few entries after that cursor, oldest first."""
    entries = []
    page = await ledger.command("XRANGE", key("audit"), f"({after}", "+", "COUNT", _READ_AT_ONCE)
    for cursor, (_, call, _, args) in page:
        entry = dict.fromkeys(_FIELDS) | json.loads(call) | {"args": json.loads(args)}
        for moment in ("submitted", "started", "finished"):
            entry[moment] = entry[moment] and datetime.fromtimestamp(entry[moment], UTC).isoformat()
        entries.append(entry | {"cursor": cursor.decode()})
    return entries
