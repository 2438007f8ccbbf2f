"""Outcomes as MCP tool results."""

import json
from contextlib import suppress
from typing import Any

from reprieve.toolcalls.job_tools import JobToolReply
from reprieve_scheduler.ledger.store import present
from reprieve_scheduler.results.outcome import Outcome

Result = dict[str, Any]

_CALLS = "reprieve/calls"


def result_of(outcome: Outcome) -> Result:
    failed = outcome.done and outcome.status != "succeeded"
    text = str(outcome)
    return _result(text, failed, [outcome]) | _structured(outcome.value, text)


def result_of_reply(reply: JobToolReply) -> Result:
    return _result(reply.text, reply.is_error, reply.outcomes)


def with_completions(result: Result, ended: JobToolReply) -> Result:
    if not ended.text:
        return result
    news = _result(ended.text, False, ended.outcomes)
    return {name: part for name, part in result.items() if name != "structuredContent"} | {
        "content": result["content"] + news["content"],
        "_meta": {_CALLS: result["_meta"][_CALLS] + news["_meta"][_CALLS]},
    }


def _result(text: str, is_error: bool, outcomes: list[Outcome]) -> Result:
    attachments = [block for outcome in outcomes for block in outcome.attachments]
    return {
        "resultType": "complete",
        "content": [{"type": "text", "text": text}, *attachments],
        "isError": is_error,
        "_meta": {_CALLS: [_facts(outcome) for outcome in outcomes]},
    }


def _facts(outcome: Outcome) -> dict[str, Any]:
    """For programs, which should not have to parse what a model reads."""
    return present(
        id=outcome.id,
        status=outcome.status,
        promoted=outcome.promoted,
        value=outcome.value,
        exit_code=outcome.exit_code,
        clock=outcome.expiry.clock if outcome.expiry else None,
    )


def _structured(value: object, text: str) -> Result:
    """Only if the text says nothing more, because some clients then show a model this alone."""
    with suppress(ValueError, RecursionError):
        if value is not None and json.loads(text) == value:
            # Older revisions of the protocol allow only an object here.
            return {"structuredContent": value if isinstance(value, dict) else {"result": value}}
    return {}
