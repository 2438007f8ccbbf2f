"""An outcome in the words a model should read: short, true, and with what it can do next."""

import json

from reprieve_policies.quantities import format_duration
from reprieve_scheduler.results.facts import CallFacts

_LONGEST_VALUE = 16_000


def describe(outcome: CallFacts) -> str:
    text = marked_output(outcome).rstrip("\n")
    body = [text, "" if _shows(text, outcome.value) else _value(outcome.value)]
    headline = _ending(outcome) if outcome.done else _under_way(outcome)
    notes = " ".join(filter(None, [headline, *_remarks(outcome)]))
    return "\n".join(filter(None, [notes and f"[{notes}]", *body])) or "[Succeeded, with no output.]"


def activity(outcome: CallFacts) -> str:
    if outcome.status == "queued":
        return "waiting for a slot" if outcome.workers else "no worker"
    if outcome.activity == "quiet":
        return f"quiet for {format_duration(outcome.quiet_s or 0)}"
    return outcome.activity or ""


def marked_output(outcome: CallFacts) -> str:
    text, half = outcome.output, len(outcome.output) // 2
    return text[:half] + gap(outcome.omitted) + text[half:] if outcome.omitted else text


def gap(omitted: int) -> str:
    return f"\n[… {omitted:,} characters omitted …]\n"


def _shows(text: str, value: object) -> bool:
    """MCP tools give their result twice, as text and as an object, and a model needs it once."""
    if not isinstance(value, dict) or not text:
        return False
    inner = value["result"] if list(value) == ["result"] else value
    if isinstance(inner, dict):
        return "".join(text.split()).endswith("".join(_value(inner).split()))
    return f"\n{text}".endswith(f"\n{_value(inner).rstrip()}")


def _value(value: object) -> str:
    text = "" if value is None else value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    if len(text) <= _LONGEST_VALUE:
        return text
    half = _LONGEST_VALUE // 2
    return text[:half] + gap(len(text) - 2 * half) + text[-half:]


def _usually(outcome: CallFacts) -> str:
    return "" if outcome.usual_s is None else f" (usually {format_duration(outcome.usual_s)})"


def _under_way(outcome: CallFacts) -> str:
    subject = f"Job {outcome.id}" if outcome.promoted else f"Call {outcome.id}"
    if outcome.status == "running":
        doing = (
            "working"
            if outcome.activity == "working"
            else f"{activity(outcome)}, with no output or CPU use seen"
        )
        elapsed = format_duration(outcome.ran_s or 0)
        state = f"is still running after {elapsed}{_usually(outcome)} and is {doing}."
    elif not outcome.workers:
        state = (
            f"has not started: no worker serves the {outcome.category} category "
            f"(start one with `reprieve worker --category {outcome.category}`)."
        )
    elif outcome.promoted_by == "request":
        state = "is starting in the background."
    else:
        state = f"has not started: every {outcome.category} worker is busy."
    if not outcome.promoted:
        return f"{subject} {state}"
    cause = "The step's deadline passed. " if outcome.promoted_by == "step" else ""
    return (
        f"{cause}{subject} {state} Its result will be delivered when it ends, so do not repeat the call: "
        "carry on, or wait for it, read its output or cancel it."
    )


def _ending(outcome: CallFacts) -> str:
    if outcome.status == "succeeded" and not outcome.promoted:
        return ""
    verb = {
        "timed_out": "timed out",
        "cancelled": "was cancelled",
        "lost": "was lost",
        "refused": "was refused",
    }
    subject = f"Job {outcome.id} ({outcome.tool} {outcome.label})" if outcome.promoted else outcome.tool
    text = f"{subject} {verb.get(outcome.status, outcome.status)}"
    if outcome.status == "failed" and outcome.exit_code:
        text += f" with exit code {outcome.exit_code}"
    if outcome.ran_s is not None and (outcome.promoted or outcome.status not in ("failed", "refused")):
        text += f" after {format_duration(outcome.ran_s)}{_usually(outcome)}"
    if outcome.expiry:
        text += f", by the clock {outcome.expiry.clock}"
    if outcome.error and outcome.error != f"exit code {outcome.exit_code}":
        text += f": {outcome.error}"
    return " ".join(filter(None, [text if text.endswith((".", "?")) else f"{text}.", _advice(outcome)]))


def _advice(outcome: CallFacts) -> str:
    clock = outcome.expiry.clock.partition(":")[0] if outcome.expiry else ""
    if clock.startswith("run_") or clock == "insufficient_budget":
        return "The run's budget is spent: answer with what you have."
    if outcome.ran_s is None:
        return ""
    if outcome.status == "lost":
        return "It may have done part of its work: check before repeating it."
    if outcome.status == "timed_out":
        return "Any output is incomplete. Narrow the call, or run it in the background."
    return "Any output is incomplete." if outcome.status == "cancelled" else ""


def _remarks(outcome: CallFacts) -> list[str]:
    remarks = []
    if outcome.outlier:
        took = format_duration(outcome.ran_s or 0)
        remarks.append(f"Warning: at {took}, this is far slower than usual{_usually(outcome)}.")
    if outcome.attachments:
        kinds = (block.get("mimeType") or block.get("uri") or block["type"] for block in outcome.attachments)
        remarks.append(f"Attached: {', '.join(kinds)}.")
    if outcome.same_as:
        remarks.append(
            f"This repeats job {outcome.same_as}, whose result was not collected: wait for it or cancel it."
        )
    if (changes := outcome.shell_changes) and changes.applied:
        remarks.append(f"Shell changes applied: {', '.join(changes.applied)}.")
    if changes and changes.dropped:
        remarks.append(f"Not applied, as a later command changed them: {', '.join(changes.dropped)}.")
    if outcome.left_running:
        remarks.append(f"It left processes running, as job {outcome.left_running}, until the run ends.")
    return remarks
