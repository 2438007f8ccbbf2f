"""Encodes a call's arguments, within the limits on their size and depth."""

import json
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

from reprieve_policies.limits.rules import Rules


class BadArguments(Exception):
    pass


def _path_as_text(value: object) -> str:
    if isinstance(value, PurePath):
        return str(value)
    raise TypeError(f"a {type(value).__name__} is not JSON")


_encode = json.JSONEncoder(
    ensure_ascii=False, allow_nan=False, sort_keys=True, separators=(",", ":"), default=_path_as_text
).encode


def encode_arguments(args: Mapping[str, Any], rules: Rules) -> bytes:
    """Canonical JSON, so that equal arguments have equal bytes."""
    if not isinstance(args, Mapping):
        raise BadArguments(f"arguments must be an object of names and values, not a {type(args).__name__}")
    level: list[Any] = [args]
    for _ in range(rules.max_argument_depth):
        inner = (item for box in level for item in (box.values() if isinstance(box, Mapping) else box))
        # By identity, so that a structure that contains itself cannot multiply.
        level = list({id(item): item for item in inner if isinstance(item, dict | list | tuple)}.values())
        if not level:
            break
    else:
        raise BadArguments(
            f"arguments are nested over {rules.max_argument_depth} deep (max_argument_depth): flatten them"
        )
    try:
        encoded = _encode(dict(args)).encode()
    except (TypeError, ValueError) as error:
        raise BadArguments(f"arguments must be JSON with valid Unicode text: {error}") from None
    if len(encoded) > rules.max_argument_size:
        raise BadArguments(
            f"arguments are {len(encoded):,} bytes, over the limit of {rules.max_argument_size:,} "
            "(max_argument_size): put the data in a file and pass its path"
        )
    return encoded
