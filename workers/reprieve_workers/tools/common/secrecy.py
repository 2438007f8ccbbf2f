"""The secrets that the worker will mask in this call's result.

It masks what a tool prints, and cannot recognise half a secret. So a tool that cuts text masks it first,
or cuts it elsewhere. A runner has one call at a time.
"""

from reprieve_scheduler.masking import NO_SECRETS, Masker

_masker = NO_SECRETS


def expect_secrets(values: dict[str, str]) -> None:
    global _masker
    if values != _masker.values:
        _masker = Masker(values)


def masker() -> Masker:
    return _masker
