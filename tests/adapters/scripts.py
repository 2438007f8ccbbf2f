"""A model's part in a test, written once for every framework."""

from dataclasses import dataclass, field

from tests.support.gates import gated

HANG = object()
# The result is not in the command's text, which a report quotes.
SLOW = gated(after="echo result-$((6 * 7))")
RESULT = "result-42"


@dataclass
class Say:
    text: str = ""
    calls: list = field(default_factory=list)
    """Pairs of a tool's name and its arguments."""
    input_tokens: int = 10
    output_tokens: int = 5


def use(tool, **arguments):
    return Say(calls=[(tool, arguments)])


@dataclass
class Seen:
    """One request, as the model got it."""

    tools: dict
    instructions: str
    user: str
    data: str
    max_tokens: int | None
    timeout: float | None = None
    images: int = 0


class Script:
    """Each line is a Say, HANG, an exception, or a function from Seen to one of those. The last repeats."""

    def __init__(self, *lines, landing=None):
        self._lines, self._landing = list(lines), landing or Say("partial answer")
        self.seen = []

    def next(self, seen):
        self.seen.append(seen)
        if not seen.tools:
            line = self._landing
        else:
            line = self._lines.pop(0) if len(self._lines) > 1 else self._lines[0]
        line = line(seen) if callable(line) else line
        if isinstance(line, Exception):
            raise line
        return line
