"""Durations, sizes and rates as people write them: 90, "90s", "5m", "512MB", "10/s"."""

import math
import re
from typing import Annotated, Literal

from pydantic import BeforeValidator

_SECONDS = {"": 1, "ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_BYTES = {"": 1, "b": 1, "kb": 2**10, "mb": 2**20, "gb": 2**30}
_QUANTITY = re.compile(r"\s*+(\d++\.?\d*+|\.\d++)\s*+([a-z]*+)\s*+")  # Possessive, or long text takes hours.
_LONGEST = 3650 * 86400
_RATE = re.compile(r"\s*(\d{1,20})\s*/\s*([\d.]*)\s*([a-z]+)\s*")
_MOST_STARTS = 100_000  # Redis keeps the moment of each.


def _amount(value: object, units: dict[str, float] | dict[str, int]) -> float:
    if isinstance(value, int | float) and not isinstance(value, bool):
        return value
    match = _QUANTITY.fullmatch(value.lower()) if isinstance(value, str) else None
    return float(match[1]) * units[match[2]] if match and match[2] in units else math.nan


def parse_duration(value: object) -> float:
    amount = _amount(value, _SECONDS)
    if not 0 < amount <= _LONGEST:
        raise ValueError(f'{value!r} is not a duration: use seconds above zero, or "90s", "5m", "2h"')
    return float(amount)


def parse_size(value: object) -> int:
    amount = _amount(value, _BYTES)
    if not 1 <= amount < math.inf:
        raise ValueError(f'{value!r} is not a size: use bytes above zero, or "64KB", "512MB"')
    return int(amount)


def parse_hard(value: object) -> float | Literal["run"]:
    return "run" if value == "run" else parse_duration(value)


def parse_rate(value: object) -> tuple[int, float]:
    """How many calls may start, and in how many seconds."""
    match = _RATE.fullmatch(value.lower()) if isinstance(value, str) else None
    seconds = _amount(f"{match[2] or 1}{match[3]}", _SECONDS) if match else math.nan
    if not (match and int(match[1]) > 0 and seconds > 0):
        raise ValueError(
            f"{value!r} is not a rate: use a whole number above zero and a period, "
            'such as "10/s", "100/m", "500/h" or "1/5s"'
        )
    if int(match[1]) > _MOST_STARTS or seconds > _SECONDS["d"]:
        raise ValueError(
            f"the rate {value!r} counts more than {_MOST_STARTS:,} calls or one day: use a shorter period"
        )
    return int(match[1]), float(seconds)


def _checked_rate(value: object) -> str:
    parse_rate(value)
    return "".join(str(value).lower().split())


def format_duration(seconds: float) -> str:
    if seconds < 0.9995:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 600:
        return f"{seconds:.3g} s"
    return f"{seconds / 60:.3g} min" if seconds < 7200 else f"{seconds / 3600:.3g} h"


Duration = Annotated[float, BeforeValidator(parse_duration)]
Hard = Annotated[float | Literal["run"], BeforeValidator(parse_hard)]
Rate = Annotated[str, BeforeValidator(_checked_rate)]
Size = Annotated[int, BeforeValidator(parse_size)]
