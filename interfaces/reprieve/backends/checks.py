"""Checks of a call that both backends make, so that a mistake reads the same from either."""

from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError

from reprieve_policies.limits.rules import CallOverrides
from reprieve_scheduler.encoding import present
from reprieve_scheduler.errors import UsageError

_LONGEST_CALL_ID = 256
_NO_OVERRIDES = CallOverrides()


def check_call_id(call_id: object) -> None:
    if not isinstance(call_id, str) or not 0 < len(call_id) <= _LONGEST_CALL_ID:
        raise UsageError(f"call_id must be text of 1 to {_LONGEST_CALL_ID} characters")


def overrides(limits: Mapping[str, Any]) -> CallOverrides:
    try:
        return CallOverrides(**given) if (given := present(**limits)) else _NO_OVERRIDES
    except ValidationError as error:
        first = error.errors()[0]
        raise UsageError(f"{first['loc'][0]}: {first['msg'].removeprefix('Value error, ')}") from None
