"""Replies as MCP tool results."""

import json
from contextlib import suppress
from dataclasses import asdict
from itertools import chain
from typing import Any

from pydantic_core import from_json

from reprieve.toolcalls.reply import ToolReply, attachments_in
from reprieve_scheduler.encoding import present
from reprieve_scheduler.results.facts import JsonText
from reprieve_scheduler.results.outcome import Outcome

Result = dict[str, Any]


def result_of(*parts: ToolReply) -> Result:
    """The first part is the call's own reply."""
    outcomes = [outcome for part in parts for outcome in part.outcomes]
    blocks = ([{"type": "text", "text": part.text}, *attachments_in(part.outcomes)] for part in parts)
    result = {
        "resultType": "complete",
        "content": list(chain(*blocks)),
        "isError": parts[0].is_error,
        "_meta": {"reprieve/calls": [_facts(outcome) for outcome in outcomes]},
    }
    return (
        result | _structured(outcomes[0].value, parts[0].text) if len(parts) == len(outcomes) == 1 else result
    )


def _facts(outcome: Outcome) -> dict[str, Any]:
    """For programs, which should not have to parse what a model reads."""
    return present(
        id=outcome.id,
        status=outcome.status,
        promoted=outcome.promoted,
        value=from_json(outcome.value.text) if isinstance(outcome.value, JsonText) else outcome.value,
        exit_code=outcome.exit_code,
        usage=asdict(outcome.usage) if outcome.usage else None,
        clock=outcome.expiry.clock if outcome.expiry else None,
    )


def _structured(value: object, text: str) -> Result:
    """Some clients hide the text when there is structured content, so send it only if they say the same."""
    with suppress(ValueError, RecursionError):
        if value is not None and json.loads(text) == value:
            # Older revisions of the protocol allow only an object here.
            return {"structuredContent": value if isinstance(value, dict) else {"result": value}}
    return {}
