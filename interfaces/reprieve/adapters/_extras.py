"""Turns a missing framework into an error that names the fix."""

from collections.abc import Iterator
from contextlib import contextmanager

from reprieve_scheduler.errors import missing_extra


@contextmanager
def needing_extra(extra: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise ImportError(f"{error}. {missing_extra('This adapter', extra)}") from error
