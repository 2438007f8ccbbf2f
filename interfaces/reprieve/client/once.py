"""Lets a server repeat a request whose reply was lost, without repeating its effects."""

import hashlib
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_request: ContextVar[tuple[str, Counter[bytes]] | None] = ContextVar("request", default=None)


@contextmanager
def once(key: str | None) -> Iterator[None]:
    """Inside, an operation that was already done under this key only gives its earlier answer."""
    before = _request.set((key, Counter()) if key else _request.get())
    try:
        yield
    finally:
        _request.reset(before)


def nonce(*operation: object) -> str | None:
    """Names an operation alike in each try of its request. None outside `once`.

    `operation` must say whose it is, since callers choose their own keys.
    """
    if not (request := _request.get()):
        return None
    key, earlier = request
    name = hashlib.blake2b(repr((key, operation)).encode(), digest_size=16).digest()
    earlier[name] += 1
    return f"{name.hex()}.{earlier[name]}"
