"""Encodes a call's arguments, within the limits on their size, number and depth."""

import json
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

from reprieve_policies.limits.rules import Rules

_MOST_DIGITS = 2000  # Writing a number takes time with the square of its length.
_MOST_SORTED = 20_000  # Sorting 100,000 names takes ten times as long as writing them.


class BadArguments(Exception):
    pass


class RefusedArguments(dict[str, Any]):
    """Stands in for arguments that a client of the HTTP API could not send."""

    def __init__(self, why: str) -> None:
        self.why = why


def _path_as_text(value: object) -> str:
    if isinstance(value, PurePath):
        return str(value)
    raise TypeError(f"a {type(value).__name__} is not JSON")


def encode_arguments(args: Mapping[str, Any], rules: Rules, by_model: bool = False) -> bytes:
    """JSON with sorted names, so that equal arguments have equal bytes, unless there are very many."""
    if isinstance(args, RefusedArguments):
        raise BadArguments(args.why)
    if not isinstance(args, Mapping):
        raise BadArguments(f"arguments must be an object of names and values, not a {type(args).__name__}")
    sort = _count_values(args, rules, by_model) <= _MOST_SORTED
    try:
        encoded = json.dumps(
            dict(args),
            ensure_ascii=False,
            allow_nan=False,
            sort_keys=sort,
            separators=(",", ":"),
            default=_path_as_text,
        ).encode()
    except (TypeError, ValueError) as error:
        raise BadArguments(f"arguments must be JSON with valid Unicode text: {error}") from None
    if len(encoded) > rules.max_argument_size:
        raise _too_large(f"{len(encoded):,}", rules, by_model)
    return encoded


def most_values(rules: Rules) -> int:
    """Each value costs every process that handles the call far more than its few bytes do."""
    return 100_000 * max(1, rules.max_argument_size // 2**22)


def _count_values(args: Mapping[str, Any], rules: Rules, by_model: bool) -> int:
    """Refuses what would be slow to encode. Each level is counted before it is looked at."""
    boxes: list[Any] = [dict(args)]
    values = least_bytes = 0
    for _ in range(rules.max_argument_depth):
        if (values := values + sum(map(len, boxes))) > most_values(rules):
            raise BadArguments(
                f"arguments hold over {most_values(rules):,} values: {advice_on_size(by_model)}"
            )
        level = [item for box in boxes for item in (box.values() if isinstance(box, dict) else box)]
        boxes = []
        for item in level:
            if isinstance(item, str):
                least_bytes += len(item)
            elif isinstance(item, int):
                least_bytes += (digits := item.bit_length() * 3 // 10)
                if digits > _MOST_DIGITS:
                    raise BadArguments(
                        f"arguments hold a number of over {_MOST_DIGITS:,} digits: pass it as text"
                    )
            elif isinstance(item, (dict, list, tuple)):
                boxes.append(item)
        if least_bytes > rules.max_argument_size:
            raise _too_large(f"at least {least_bytes:,}", rules, by_model)
        if not boxes:
            return values
    raise BadArguments(
        f"arguments are nested over {rules.max_argument_depth} deep (max_argument_depth): flatten them"
    )


def advice_on_size(by_model: bool) -> str:
    if by_model:
        return "use several smaller calls, or have a command make the data"
    return "`upload` the data as a file, and pass its path"


def _too_large(size: str, rules: Rules, by_model: bool) -> BadArguments:
    return BadArguments(
        f"arguments are {size} bytes, over the limit of {rules.max_argument_size:,} "
        f"(max_argument_size): {advice_on_size(by_model)}"
    )
