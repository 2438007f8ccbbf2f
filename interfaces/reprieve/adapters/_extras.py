"""Turns a missing framework into an error that names the fix."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def needing_extra(extra: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise ImportError(f"{error}. This adapter needs: pip install 'reprieve[{extra}]'") from error
