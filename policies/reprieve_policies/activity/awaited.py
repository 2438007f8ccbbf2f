"""Whether a call's output holds a text that someone is waiting for."""

from collections.abc import Sequence

_LONGEST_QUOTE = 160


def last_match(texts: Sequence[str], output: str, after: int = 0) -> tuple[int, int] | None:
    """The span of the last of these that ends past `after`, in any letter case, and starts a word."""
    folded = output.casefold()
    if not (present := [text for text in map(str.casefold, texts) if text in folded]):
        return None
    # Folding makes two letters of some, such as ß.
    places = range(len(output) + 1) if len(folded) == len(output) else _unfolded_places(output)
    spans = []
    for text in present:
        stop = len(folded)
        while (at := folded.rfind(text, 0, stop)) >= 0 and places[at + len(text)] > after:
            if _starts_word(output, places[at]):
                spans.append((places[at], places[at + len(text)]))
                break
            stop = at + len(text) - 1
    return max(spans, default=None)


def line_around(output: str, span: tuple[int, int]) -> str:
    """A long line is cut round the match."""
    start = span[0] + len(output[span[0] : span[1]]) - len(output[span[0] : span[1]].lstrip("\n") or " ")
    before, rest = output[:start].rpartition("\n")[2].lstrip(), output[start:].partition("\n")[0].rstrip()
    room = max(_LONGEST_QUOTE - len(rest), _LONGEST_QUOTE // 4)
    before = before if len(before) <= room else f"…{before[-room:]}"
    room = _LONGEST_QUOTE - len(before)
    return before + (rest if len(rest) <= room else f"{rest[:room]}…")


def _unfolded_places(output: str) -> list[int]:
    return [*(at for at, letter in enumerate(output) for _ in letter.casefold()), len(output)]


def _starts_word(output: str, at: int) -> bool:
    """An inner capital starts one too, as in ValueError and IOError. In Chinese, any letter may."""
    before, first, second = output[at - 1 : at] if at else "", output[at], output[at + 1 : at + 2]
    if not all(each.islower() or each.isupper() or each.isdigit() for each in (before, first)):
        return True
    return first.isupper() and (not before.isupper() or second.islower())
