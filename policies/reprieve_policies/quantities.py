"""Durations, sizes, rates, choices and lists as people write them: 90, "1h30m", "512Mi", "10/min"."""

import math
import re
import reprlib
from collections.abc import Mapping
from itertools import pairwise
from typing import Annotated, Literal

from pydantic import BeforeValidator

_PERIODS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_SPELLINGS = {"ms": "msec millisecond", "s": "sec second", "m": "min minute", "h": "hr hour", "d": "day"}
_SHORT_UNIT = {unit: unit for unit in _PERIODS} | {
    word + plural: unit
    for unit, words in _SPELLINGS.items()
    for word in words.split()
    for plural in ("", "s")
}
_SECONDS = {word: _PERIODS[unit] for word, unit in _SHORT_UNIT.items()}
_BYTES = {"b": 1, "byte": 1, "bytes": 1} | {
    prefix + rest: 1024**power for power, prefix in enumerate("kmgt", 1) for rest in ("", "b", "i", "ib")
}
_NUMBER = r"(\d++\.?\d*+|\.\d++)"
_TERM = re.compile(rf"{_NUMBER} ?([a-z]+) ?")
_RATE = re.compile(rf"(\d+) ?(?:/|per) ?{_NUMBER}? ?([a-z]+)")
_LONGEST_TEXT = 100
_LONGEST = 3650 * 86400
_MOST_STARTS = 100_000  # Redis keeps the moment of each.


def _plain(value: object) -> str:
    is_short = isinstance(value, str) and len(value) <= _LONGEST_TEXT
    return " ".join(str(value).lower().split()) if is_short else ""


def _amount(value: object, units: Mapping[str, float]) -> float:
    """NaN if it is not one. Several terms, as in "1h 30m", must have ever smaller units."""
    if isinstance(value, int | float) and not isinstance(value, bool):
        return value
    if re.fullmatch(_NUMBER, text := _plain(value)):
        return float(text)
    terms = [(float(number), units.get(unit, math.nan)) for number, unit in _TERM.findall(text)]
    if not terms or _TERM.sub("", text) or any(first[1] <= then[1] for first, then in pairwise(terms)):
        return math.nan
    return sum(number * unit for number, unit in terms)


def seconds_in(value: object) -> float:
    """NaN if it is no length of time. Unlike a duration, it may be zero."""
    return _amount(value, _SECONDS)


def parse_duration(value: object) -> float:
    amount = seconds_in(value)
    if not 0 < amount <= _LONGEST:
        raise ValueError(
            f'{reprlib.repr(value)} is not a duration: use seconds above zero, or "90s", "5m", "2h"'
        )
    return float(amount)


def parse_size(value: object) -> int:
    amount = _amount(value, _BYTES)
    if not 1 <= amount < math.inf:
        raise ValueError(f'{reprlib.repr(value)} is not a size: use bytes above zero, or "64KB", "512MB"')
    return int(amount)


def parse_hard(value: object) -> float | Literal["run"]:
    return "run" if _plain(value) == "run" else parse_duration(value)


def parse_rate(value: object) -> tuple[int, float]:
    """How many calls may start, and in how many seconds."""
    match = _RATE.fullmatch(_plain(value))
    seconds = seconds_in(f"{match[2] or 1}{match[3]}") if match else math.nan
    if not (match and int(match[1]) > 0 and seconds > 0):
        raise ValueError(
            f"{reprlib.repr(value)} is not a rate: use a whole number above zero and a period, "
            'such as "10/s", "100/m", "500/h" or "1/5s"'
        )
    if int(match[1]) > _MOST_STARTS or seconds > _SECONDS["d"]:
        raise ValueError(
            f"the rate {value!r} counts more than {_MOST_STARTS:,} calls or one day: use a shorter period"
        )
    return int(match[1]), float(seconds)


def _checked_rate(value: object) -> str:
    """In its shortest spelling, so that workers that mean the same rate agree."""
    parse_rate(value)
    return _RATE.sub(lambda match: f"{match[1]}/{match[2] or ''}{_SHORT_UNIT[match[3]]}", _plain(value))


def words_in(text: str) -> list[str]:
    return re.findall(r"[^\s,;]+", text)


def _split_entries(given: object) -> object:
    """No name or pattern holds a comma or a space, so an entry that does is several."""
    entries = [given] if isinstance(given, str) else given
    if not (isinstance(entries, list | tuple) and all(isinstance(entry, str) for entry in entries)):
        return given
    return words_in(" ".join(entries))


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def format_duration(seconds: float) -> str:
    if seconds < 0.9995:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 600:
        return f"{seconds:.3g} s"
    return f"{seconds / 60:.3g} min" if seconds < 7200 else f"{seconds / 3600:.3g} h"


def format_size(size: int) -> str:
    return f"{size / 2**20:,.0f} MB" if size < 10 * 2**30 else f"{size / 2**30:,.1f} GB"


AnyCase = BeforeValidator(lambda given: _plain(given) or given)
Separated = BeforeValidator(_split_entries)
Words = Annotated[tuple[str, ...], Separated]
Duration = Annotated[float, BeforeValidator(parse_duration)]
Hard = Annotated[float | Literal["run"], BeforeValidator(parse_hard)]
Rate = Annotated[str, BeforeValidator(_checked_rate)]
Size = Annotated[int, BeforeValidator(parse_size)]
SizeOrZero = Annotated[
    int, BeforeValidator(lambda given: 0 if _amount(given, _BYTES) == 0 else parse_size(given))
]
