"""Exceptions are for misuse and an unreachable Redis. What a tool or a clock did is an outcome."""

from collections.abc import Iterable
from difflib import get_close_matches


class ReprieveError(Exception):
    """The base of Reprieve's errors. What a tool or a clock did is an outcome, not one of these.

    call_id: set when `call` raised it. Repeating the call with it never runs the tool twice.
    """

    call_id: str | None = None


class SettingsError(ReprieveError):
    """A setting is unknown, malformed or at odds with another."""


class Unreachable(ReprieveError):
    """Redis or the server did not answer in time, refused the login, or cannot take writes.

    The request may or may not have been accepted.
    """


class OlderFormat(Unreachable):
    """Redis holds an earlier release's data, which no worker has migrated yet."""


class UsageError(ReprieveError, ValueError):
    """The request makes no sense, and nothing was done."""


class NotFound(UsageError, LookupError):
    """There is no such run, call or snapshot, or it is another tenant's."""


class RunClosed(UsageError):
    """The run takes no more work."""


class TooLarge(UsageError):
    """The data is over `workspaces.max_size`."""


class StoreError(ReprieveError):
    """The store that `workspaces.store` names is down, full or not shared."""


class NotInStore(StoreError):
    """It has been deleted, or was written to another store."""


class TreeError(ReprieveError):
    """A folder could not be packed, unpacked or compared, and is as it was."""


class NewerFormat(ReprieveError):
    """Redis holds data written by a later release."""


def did_you_mean(word: str, known: Iterable[str], cutoff: float = 0.6) -> str:
    nearest = get_close_matches(word[:200], list(known), n=1, cutoff=cutoff)
    return f" (did you mean {nearest[0]}?)" if nearest else ""


def missing_extra(who: str, extra: str) -> str:
    """Reprieve is not on PyPI, so advice to install it by name could fetch a stranger's package."""
    return f"{who} needs the {extra} extra: run pip install '.[{extra}]' in a clone of Reprieve"
