"""The span that a call is made under."""

import os
import sys

_LONGEST_HEADER = 512


def callers_context() -> dict[str, str]:
    """As W3C headers, from the current span or else from TRACEPARENT. Empty if the call begins a trace."""
    headers: dict[str, str] = {}
    if "opentelemetry.trace" in sys.modules:  # A program that has not loaded it has no span.
        from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

        TraceContextTextMapPropagator().inject(headers)
    inherited = {name: os.environ.get(name.upper(), "") for name in ("traceparent", "tracestate")}
    return headers or {name: value for name, value in inherited.items() if 0 < len(value) <= _LONGEST_HEADER}
