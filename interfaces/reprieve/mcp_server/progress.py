"""Tells a client that its request is still being served, so that its timeout does not cancel the call."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager

from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from reprieve.mcp_server.tasks import Context
from reprieve_policies.quantities import format_duration

_EVERY = 1.0


@contextmanager
def reporting_progress(context: Context) -> Iterator[None]:
    token = (context.meta or {}).get("progress_token")
    reporter = None if token is None else asyncio.create_task(_report(context, token))
    try:
        yield
    finally:
        if reporter:
            reporter.cancel()


async def _report(context: Context, token: str | int) -> None:
    began = time.monotonic()
    while True:
        await asyncio.sleep(_EVERY)
        waited = round(time.monotonic() - began, 1)
        message = f"waited {format_duration(waited)}"
        if context.protocol_version in MODERN_PROTOCOL_VERSIONS:
            await context.session.report_progress(waited, message=message)
        else:
            # An older HTTP session's replies are plain JSON, so this goes on the session's own stream.
            await context.session.send_progress_notification(token, waited, message=message)
