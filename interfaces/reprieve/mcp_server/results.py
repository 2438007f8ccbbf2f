"""Outcomes as MCP tool results."""

from typing import Any

from reprieve.job_tools import JobToolReply
from reprieve_scheduler.ledger import present
from reprieve_scheduler.outcome import Outcome

Result = dict[str, Any]

_CALLS = "reprieve/calls"


def result_of(outcome: Outcome) -> Result:
    failed = outcome.done and outcome.status != "succeeded"
    return _result(str(outcome), failed, [outcome]) | _structured(outcome.value)


def result_of_reply(reply: JobToolReply) -> Result:
    value = reply.outcomes[0].value if len(reply.outcomes) == 1 else None
    return _result(reply.text, reply.is_error, reply.outcomes) | _structured(value)


def with_completions(result: Result, ended: JobToolReply) -> Result:
    if not ended.text:
        return result
    news = _result(ended.text, False, ended.outcomes)
    return result | {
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
        exit_code=outcome.exit_code,
        clock=outcome.expiry.clock if outcome.expiry else None,
    )


def _structured(value: object) -> Result:
    if value is None or isinstance(value, str):
        return {}
    # Older revisions of the protocol allow only an object here.
    return {"structuredContent": value if isinstance(value, dict) else {"result": value}}
