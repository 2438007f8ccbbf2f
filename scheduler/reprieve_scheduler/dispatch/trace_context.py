"""The span that a call is made under."""

import os
import sys
from collections.abc import Mapping
from contextvars import ContextVar

_HEADERS = ("traceparent", "tracestate")
_LONGEST_HEADER = 512

request_headers: ContextVar[Mapping[str, str] | None] = ContextVar("request_headers", default=None)
"""Set by a server, whose calls belong to its callers' traces and not to its own."""


def callers_context() -> dict[str, str]:
    """As W3C headers, from the current span or else from TRACEPARENT. Empty if the call begins a trace."""
    if (sent := request_headers.get()) is not None:
        return _context_in(sent)
    headers: dict[str, str] = {}
    if "opentelemetry.trace" in sys.modules:  # A program that has not loaded it has no span.
        from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

        TraceContextTextMapPropagator().inject(headers)
    return headers or _context_in({name: os.environ.get(name.upper(), "") for name in _HEADERS})


def _context_in(headers: Mapping[str, str]) -> dict[str, str]:
    return {name: headers[name] for name in _HEADERS if 0 < len(headers.get(name, "")) <= _LONGEST_HEADER}
