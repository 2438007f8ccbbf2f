"""Finds the lines that a failed edit most likely meant."""

from collections import Counter
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import islice

from reprieve_workers.tools.common.secrecy import masker

_MOST_SHOWN = 30
_MOST_COMPARED = 5000
_COLUMNS = 300


@dataclass
class NearMatch:
    excerpt: str
    difference: str


def nearest_match(text: str, old: str) -> NearMatch | None:
    lines, wanted = (each.replace("\r\n", "\n").removesuffix("\n").split("\n") for each in (text, old))
    start = _best_start([_bare(line) for line in lines], [_bare(line) for line in wanted])
    if start is None:
        return None
    difference, number = "It differs in its line endings, or at its very start or end", max(start, 0)
    for index, mine in enumerate(wanted):
        if not 0 <= start + index < len(lines):
            continue
        theirs = lines[start + index]
        # `old` may begin and end in the middle of a line.
        opening, closing = "" if index == 0 else "\n", "\n" * (index < len(wanted) - 1 or old.endswith("\n"))
        if f"{opening}{mine}{closing}" not in f"\n{theirs}\n":
            number = start + index
            kind = " only in whitespace" if _bare(mine) == _bare(theirs) else ""
            difference = (
                f"Line {number + 1} differs{kind}: it is {_quoted(theirs)}, and `old` has {_quoted(mine)}"
            )
            break
    first = max(start, 0, number - _MOST_SHOWN // 2)
    shown = lines[first : min(start + len(wanted), first + _MOST_SHOWN)]
    return NearMatch("".join(f"{n}\t{_cut(line)}\n" for n, line in enumerate(shown, first + 1)), difference)


def _best_start(lines: list[str], wanted: list[str]) -> int | None:
    """Each line of `old` that is in the file votes for where `old` would begin."""
    places = {line: index for index, line in reversed(list(enumerate(wanted))) if line}
    votes: Counter[int] = Counter()
    for number, line in enumerate(lines):
        if line in places:
            votes[number - places[line]] += len(line)
    longest = max(wanted, key=len)
    # A lone closing bracket is too little to go by.
    if votes and max(votes.values()) * 2 >= len(longest):
        return votes.most_common(1)[0][0]
    if not longest:
        return None
    close = [line for line in lines if longest in line] or get_close_matches(
        longest[:_COLUMNS], islice((line for line in lines if len(line) <= _COLUMNS), _MOST_COMPARED), 1, 0.7
    )
    return lines.index(close[0]) - places[longest] if close else None


def _bare(line: str) -> str:
    return "".join(line.split())


def _cut(line: str) -> str:
    return masker().cut(masker().text(line), _COLUMNS)


def _quoted(line: str) -> str:
    """With tabs and unusual spaces spelled out."""
    return repr(_cut(line))
