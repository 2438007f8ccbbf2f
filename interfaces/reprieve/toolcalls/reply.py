"""What a model's tool call comes to."""

from dataclasses import dataclass, field

from reprieve_scheduler.results.facts import published
from reprieve_scheduler.results.outcome import Outcome


@published
@dataclass(frozen=True)
class ToolReply:
    """What a model's tool call comes to."""

    text: str
    """What the model should read."""
    is_error: bool = False
    """The call failed or was refused. A job that failed is not an error of the job tool that reports it."""
    outcomes: list[Outcome] = field(default_factory=list)
    """The calls and jobs that `text` reports."""


def reply_of(outcome: Outcome) -> ToolReply:
    return ToolReply(str(outcome), outcome.done and outcome.status != "succeeded", [outcome])


def joined(parts: list[ToolReply]) -> ToolReply:
    """The first part is the call's own reply."""
    outcomes = [outcome for part in parts for outcome in part.outcomes]
    return ToolReply("\n\n".join(part.text for part in parts), parts[0].is_error, outcomes)


def attachments_in(outcomes: list[Outcome]) -> list[dict[str, str]]:
    return [block for outcome in outcomes for block in outcome.attachments]


def images_in(outcomes: list[Outcome]) -> list[tuple[str, str]]:
    """Each image's media type and base64 data."""
    return [(each["mimeType"], each["data"]) for each in attachments_in(outcomes) if each["type"] == "image"]
