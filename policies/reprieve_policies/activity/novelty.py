"""Tells output that says something new from output that repeats itself."""

import re
from enum import IntEnum

# Digits inside a name, as in test_12, are part of the name. A unit or the rest of a timestamp is not.
_NUMBER = re.compile(r"\b\d[\w.,:]*+")
# Such as 40%, 3/26, 3 of 26 and 1.5MB/20MB, but no part of a date or a path.
_COUNTER = re.compile(
    r"(?<![\w/.,])(\d[\d,]{0,20}+(?:\.\d{1,9})?+) ?(?:%|[a-z]{0,5} ?(?:/|(?:out )?of) ?\d[\d,]*+(?!/))", re.I
)
_DOTS = re.compile(r"\.+")
_LATEST_CHARS, _LATEST_LINES, _REMEMBERED = 4000, 24, 128


class News(IntEnum):
    NONE = 0
    """It has printed only lines that it had printed before, apart from their numbers."""
    DOTS = 1
    """Its unfinished line has grown, as a row of dots does."""
    TEXT = 2
    PROGRESS = 3
    """A counter has risen towards a total that it states."""


class Novelty:
    """One call's recent lines."""

    def __init__(self) -> None:
        self._counters: dict[str, list[float]] = {}
        self._unfinished = ""

    def note(self, output: str) -> News:
        """`output` ends with what the call printed last. It may overlap what was noted before."""
        lines = output[-_LATEST_CHARS:].splitlines()
        is_cut = len(output) > _LATEST_CHARS and len(lines) > 1
        latest = {_DOTS.sub(".", _wording(line)): line for line in lines[is_cut:][-_LATEST_LINES:]}
        shorter, self._unfinished = self._unfinished, _wording(output[-_LATEST_CHARS:].rpartition("\n")[2])
        has_grown = shorter not in ("", self._unfinished) and self._unfinished.startswith(shorter)
        news = News.DOTS if has_grown else News.NONE
        for wording, line in latest.items():
            before = self._counters.pop(wording, None)
            counters = self._counters[wording] = [float(n.replace(",", "")) for n in _COUNTER.findall(line)]
            if before is None:
                news = max(news, News.TEXT)
            elif counters > before:
                news = News.PROGRESS
        for wording in list(self._counters)[:-_REMEMBERED]:
            del self._counters[wording]
        return news


def _wording(line: str) -> str:
    return " ".join(_NUMBER.sub("0", line).split())
