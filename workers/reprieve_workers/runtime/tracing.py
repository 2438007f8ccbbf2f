"""Exports calls as OpenTelemetry spans. Imported only if `traces` is on.

A job may outlive its caller, and any process may end a call. So the ledger lists the calls that end, and
any worker makes their spans. A span's id comes from its call's, so a tool can name it before it exists.
"""

import asyncio
import hashlib
import threading
from contextlib import suppress
from dataclasses import dataclass

from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.id_generator import IdGenerator
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from reprieve_scheduler.encoding import parse, present
from reprieve_scheduler.errors import ReprieveError
from reprieve_scheduler.ledger.keys import key
from reprieve_scheduler.ledger.records import CallRecord
from reprieve_scheduler.ledger.store import Ledger

_AT_ONCE = 50
_LAST_EXPORT_WITHIN = 2
_W3C = TraceContextTextMapPropagator()


@dataclass
class _Ended:
    call: CallRecord
    agent: str | None = None


@dataclass
class _Ids(IdGenerator):
    name: str

    def generate_span_id(self) -> int:
        return int.from_bytes(hashlib.blake2b(self.name.encode(), digest_size=8).digest())

    def generate_trace_id(self) -> int:
        return int.from_bytes(hashlib.blake2b(self.name.encode(), digest_size=16).digest())


class Tracing:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger, self._ids = ledger, _Ids("")
        resource = Resource.create({"service.name": "reprieve"}).merge(OTELResourceDetector().detect())
        self._provider = TracerProvider(resource=resource, id_generator=self._ids, shutdown_on_exit=False)
        self._provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
        self._tracer = self._provider.get_tracer("reprieve")

    def context_of(self, id: str, caller: dict[str, str]) -> dict[str, str]:
        """The W3C headers of a call's span."""
        self._ids.name = id
        span = self._tracer.start_span("execute_tool", _W3C.extract(caller))  # Never ended, so not exported.
        headers: dict[str, str] = {}
        _W3C.inject(headers, trace.set_span_in_context(span))
        return headers

    async def keep_exporting(self) -> None:
        while True:
            await asyncio.sleep(0.02 if await self._export_some() else 0.5)

    async def close(self) -> None:
        """A collector that is away must not hold the worker up."""
        with suppress(TimeoutError):
            await asyncio.wait_for(self._export_some(), 1)
        flushing = threading.Thread(target=self._provider.shutdown, daemon=True)
        flushing.start()
        await asyncio.to_thread(flushing.join, _LAST_EXPORT_WITHIN)

    async def _export_some(self) -> bool:
        """Whether more may be waiting."""
        found: list[bytes] = []
        with suppress(ReprieveError):
            found = await self._ledger.command("LPOP", key("spans"), _AT_ONCE) or []
        for text in found:
            self._export(parse(_Ended, text))
        return len(found) == _AT_ONCE

    def _export(self, ended: _Ended) -> None:
        call, self._ids.name = ended.call, ended.call.id
        attributes = {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": call.tool,
            # Only a call_id that Reprieve made up has a `caller`.
            "gen_ai.tool.call.id": call.call_id if call.by_model and not call.caller else None,
            "gen_ai.agent.name": ended.agent,
            "error.type": None if call.status == "succeeded" else call.status,
            "reprieve.call.id": call.id,
            "reprieve.run.id": call.run,
            "reprieve.tenant": call.tenant,
            "reprieve.category": call.category,
            "reprieve.worker": call.worker,
        }
        began, end = _ns(call.submitted), _ns(call.finished)
        span = self._tracer.start_span(
            f"execute_tool {call.tool}",
            _W3C.extract(call.trace or {}),
            attributes=present(**attributes),
            start_time=began,
        )
        if call.status != "refused":
            self._ids.name = f"{call.id}/queue"
            queue = self._tracer.start_span("queue", trace.set_span_in_context(span), start_time=began)
            queue.end(_ns(call.started) or end)
        if call.promoted_by:
            span.add_event("promoted", {"reprieve.promoted_by": call.promoted_by}, _ns(call.promoted_at))
        span.add_event("completed", {"reprieve.status": call.status}, end)
        if call.status != "succeeded":
            span.set_status(trace.StatusCode.ERROR, call.status)
        span.end(end)


def _ns(moment: float | None) -> int | None:
    return int(moment * 1e9) if moment else None
