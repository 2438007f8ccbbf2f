"""An outcome in the words a model should read: short, true, and with what it can do next."""

from reprieve_policies.quantities import format_duration
from reprieve_scheduler.results import job_state, output_text
from reprieve_scheduler.results.facts import CallFacts


def describe(outcome: CallFacts, shown: int = 0) -> str:
    """`shown` is how much of its output the model has already read."""
    skipped = output_text.not_repeated(outcome, shown) if shown else ""
    parts = [notice(outcome), skipped, output_text.body(outcome, shown)]
    return "\n".join(filter(None, parts)) or "[Succeeded, with no output.]"


def notice(outcome: CallFacts, printed: bool | None = None) -> str:
    """Empty for a plain success. `printed` says whether the output holds a text that was waited for."""
    if not outcome.done:
        return f"[{job_state.under_way(outcome, printed)}]"
    notes = " ".join(filter(None, [_ending(outcome), *_remarks(outcome)]))
    return notes and f"[{notes}]"


def _usually(outcome: CallFacts) -> str:
    return "" if outcome.usual_s is None else f" (usually {format_duration(outcome.usual_s)})"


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
    is_news = outcome.error and not text.endswith(f" with {outcome.error}")
    if outcome.ran_s is not None and (outcome.promoted or outcome.status not in ("failed", "refused")):
        text += f" after {format_duration(outcome.ran_s)}{_usually(outcome)}"
    if outcome.expiry:
        text += f", by the clock {outcome.expiry.clock}"
    if is_news:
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
        return f"Any output is incomplete. {_after_timeout(outcome, clock)}"
    return "Any output is incomplete." if outcome.status == "cancelled" else ""


def _after_timeout(outcome: CallFacts, clock: str) -> str:
    """A command that runs in the background has no hard limit, unless its tool sets one."""
    if outcome.tool == "shell" and clock == "tool" and outcome.limits.hard_is_default:
        return "Narrow the call, or use background=true."
    return "Narrow the call."


def _remarks(outcome: CallFacts) -> list[str]:
    remarks = [f"It was at {job_state.where(outcome)}."] if outcome.where else []
    if outcome.outlier:
        took = format_duration(outcome.ran_s or 0)
        remarks.append(f"Warning: at {took}, this is far slower than usual{_usually(outcome)}.")
    if outcome.attachments:
        kinds = (block.get("mimeType") or block.get("uri") or block["type"] for block in outcome.attachments)
        remarks.append(f"Attached: {', '.join(kinds)}.")
    if outcome.same_as:
        remarks.append(
            f"This repeats job {outcome.same_as}, which had not given its result: use job_wait or job_cancel."
        )
    if (changes := outcome.shell_changes) and changes.applied:
        remarks.append(f"Shell changes applied: {', '.join(changes.applied)}.")
    if changes and changes.dropped:
        remarks.append(f"Not applied, as a later command changed them: {', '.join(changes.dropped)}.")
    if outcome.left_running:
        remarks.append(f"It left processes running, as job {outcome.left_running}, until the run ends.")
    return remarks
