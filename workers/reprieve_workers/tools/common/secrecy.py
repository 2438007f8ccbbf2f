"""The secrets that the worker will mask in this call's result.

It masks what a tool prints, and cannot recognise half a secret. So a tool that cuts text masks it first,
or cuts it elsewhere. A runner has one call at a time.
"""

from collections.abc import Mapping
from functools import lru_cache

from reprieve_scheduler.masking import Masker

_values: dict[str, str] = {}


def expect_secrets(values: Mapping[str, str]) -> None:
    _values.clear()
    _values.update(values)


def masker() -> Masker:
    return _masker_of(tuple(_values.items()))


@lru_cache(maxsize=1)
def _masker_of(values: tuple[tuple[str, str], ...]) -> Masker:
    return Masker(dict(values))
