"""What a program gets from its own calls."""

from dataclasses import dataclass

from reprieve_scheduler.errors import ReprieveError
from reprieve_scheduler.results.outcome import Outcome


@dataclass(frozen=True, slots=True)
class Executed:
    """What `exec` gives. A command that was stopped has the output that it had written by then."""

    exit_code: int | None
    """A shell's: 126, 127, and 128 + a signal. None if it was stopped or never ran: `outcome` says why."""
    stdout: bytes
    """Its standard output, byte for byte."""
    stderr: bytes
    """Its standard error, byte for byte."""
    outcome: Outcome
    """The call's status, error and timings."""
    masked: bool
    """A secret in the output was replaced with its name. Nothing else is ever altered."""


class CallFailed(ReprieveError):
    """A transfer or the like was refused, stopped or lost, as its `outcome` says."""

    def __init__(self, outcome: Outcome) -> None:
        super().__init__(outcome)
        self.outcome = outcome

    def __str__(self) -> str:
        outcome = self.outcome
        return f"{outcome.tool} ended {outcome.status}: {outcome.error or 'no cause was given'}"
