"""Prometheus metrics. Labels are categories, tenants and fixed words, never tools, runs or workers."""

import asyncio
import signal
from collections import defaultdict, deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate
from typing import Any

from prometheus_client import CollectorRegistry, Metric, make_wsgi_app
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector
from tornado.httpserver import HTTPServer
from tornado.iostream import IOStream
from tornado.wsgi import WSGIContainer

from reprieve.stack.listening import PATIENCE, listen
from reprieve_scheduler.dispatch.fleet import Fleet, read_fleet
from reprieve_scheduler.dispatch.offers import read_catalog
from reprieve_scheduler.errors import ReprieveError
from reprieve_scheduler.ledger.keys import LATENCY_BUCKETS
from reprieve_scheduler.ledger.store import Ledger
from reprieve_scheduler.settings.model import Settings

_SCRAPES_AT_ONCE, _MOST_CONNECTIONS = 4, 200
_GAUGES = {
    "workers": ("workers", "Ready workers that serve the category."),
    "slots": ("slots", "Foreground slots of those workers."),
    "slots_busy": ("busy", "Slots that the category's calls hold."),
    "jobs": ("jobs", "Running background jobs."),
    "queue_depth": ("awaiting_slot", "Calls waiting for a slot."),
    "held_back": ("held_back", "Calls waiting their turn under rate, concurrency or max_running."),
    "oldest_wait_seconds": ("oldest_wait_s", "Wait so far of the oldest call at the head of a queue."),
}
_WEBHOOK_GAUGES = {
    "backlog": ("backlog", "Events that the tenant's receiver has yet to accept."),
    "oldest_wait_seconds": ("oldest_wait_s", "Age of the oldest of those events."),
    "failing": ("failing", "Whether the latest attempt to deliver one failed."),
    "last_failure_age_seconds": ("last_failure_age_s", "Time since an attempt failed."),
}
_COUNTERS = {
    "calls": ("status", "Finished calls."),
    "promotions": ("by", "Calls that became jobs."),
    "expiries": (
        "clock",
        "Expiries and refusals, by kind of clock. Without a category, a run's or a step's own.",
    ),
}


class _Server(HTTPServer):
    """Tornado comes with Flower. prometheus_client's own server gives each connection a thread for ever."""

    def initialize(self, *args: Any, **options: Any) -> None:
        super().initialize(*args, **options)
        self._latest: deque[IOStream] = deque()

    def handle_stream(self, stream: IOStream, address: tuple[Any, ...]) -> None:
        self._latest.append(stream)
        if len(self._latest) > _MOST_CONNECTIONS:
            self._latest.popleft().close()
        super().handle_stream(stream, address)


async def serve_metrics(address: str, port: int) -> None:
    registry = CollectorRegistry()
    registry.register(FleetCollector(Settings()))
    app = WSGIContainer(make_wsgi_app(registry), ThreadPoolExecutor(_SCRAPES_AT_ONCE))
    server = _Server(
        app, no_keep_alive=True, idle_connection_timeout=PATIENCE, body_timeout=PATIENCE, max_body_size=1024
    )
    stopping = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stopping.set)
    with listen(address, port) as (listener, url):
        listener.setblocking(False)
        server.add_socket(listener)
        print(f"Metrics  {url}/metrics", flush=True)
        await stopping.wait()
        server.stop()


class FleetCollector(Collector):
    """The figures live in Redis, so one exporter covers every worker."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    async def _read(self) -> Fleet:
        ledger = Ledger(self._settings)
        try:
            return await read_fleet(ledger, await read_catalog(ledger, self._settings.rules()))
        finally:
            await ledger.link.close()

    def collect(self) -> Iterator[Metric]:
        try:
            fleet = asyncio.run(self._read())
        except ReprieveError:
            fleet = None
        yield GaugeMetricFamily(
            "reprieve_redis_up", "Whether Redis answered this scrape.", value=fleet is not None
        )
        if not fleet:
            return
        yield GaugeMetricFamily("reprieve_open_runs", "Runs that are not closed.", value=fleet.open_runs)
        for name, (attribute, text) in _GAUGES.items():
            gauge = GaugeMetricFamily(f"reprieve_{name}", text, labels=["category"])
            for category in fleet.categories:
                gauge.add_metric([category.name], getattr(category, attribute))
            yield gauge
        totals: dict[str, dict[tuple[str, str], int]] = defaultdict(dict)
        for (what, name, label), count in fleet.counters.items():
            totals[what][name, label] = count
        for what, (label, text) in _COUNTERS.items():
            counter = CounterMetricFamily(f"reprieve_{what}", text, labels=["category", label])
            for labels, count in sorted(totals[what].items()):
                counter.add_metric(labels, count)
            yield counter
        yield _durations(totals["latency"], totals["latency_us"])
        yield from _webhooks(fleet, totals["webhooks"])


def _webhooks(fleet: Fleet, totals: dict[tuple[str, str], int]) -> Iterator[Metric]:
    if not (fleet.webhooks or totals):
        return
    for name, (attribute, text) in _WEBHOOK_GAUGES.items():
        gauge = GaugeMetricFamily(f"reprieve_webhook_{name}", text, labels=["tenant"])
        for webhook in fleet.webhooks:
            if (value := getattr(webhook, attribute)) is not None:
                gauge.add_metric([webhook.tenant or ""], value)
        yield gauge
    text = "Attempts that failed, and events that were delivered, expired or dropped."
    counter = CounterMetricFamily("reprieve_webhook_events", text, labels=["tenant", "result"])
    for labels, count in sorted(totals.items()):
        counter.add_metric(labels, count)
    yield counter


def _durations(counts: dict[tuple[str, str], int], microseconds: dict[tuple[str, str], int]) -> Metric:
    histogram = HistogramMetricFamily(
        "reprieve_call_seconds", "Time that calls ran for.", labels=["category"]
    )
    bounds = [*map(str, LATENCY_BUCKETS), "+Inf"]
    for (category, _), total in sorted(microseconds.items()):
        cumulative = accumulate(counts.get((category, bound), 0) for bound in bounds)
        histogram.add_metric([category], list(zip(bounds, cumulative, strict=True)), total / 1e6)
    return histogram
