"""Workers and queues as they stand, by category."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

from reprieve_scheduler.dispatch.catalog import Catalog
from reprieve_scheduler.encoding import pairs
from reprieve_scheduler.ledger.store import Ledger

_LONG_WAIT = 1.0


@dataclass(frozen=True)
class WorkerStatus:
    name: str
    categories: list[str]
    state: str
    """ready, draining or unresponsive."""
    slots: int
    busy: int
    jobs: int


@dataclass(frozen=True)
class CategoryStatus:
    name: str
    workers: int
    slots: int
    """Of the ready workers that serve it, which may share them with other categories."""
    busy: int
    """Slots that its own calls hold."""
    jobs: int
    depth: int
    oldest_wait_s: float
    advice: str | None


@dataclass(frozen=True)
class Fleet:
    categories: list[CategoryStatus]
    workers: list[WorkerStatus]
    warnings: list[str]
    open_runs: int
    counters: dict[tuple[str, ...], int]
    """Running totals, by (what, category, label)."""


async def read_fleet(ledger: Ledger, catalog: Catalog) -> Fleet:
    stored = await ledger.apply("read_fleet", categories=list(catalog.rules.categories))
    records = sorted(
        (record for record in stored["workers"] if record["serves"]), key=lambda record: record["name"]
    )
    workers = [_worker(record, stored["now"]) for record in records]
    live = [record for record in records if record["lease_until"] > stored["now"]]
    return Fleet(
        categories=[_category(name, stored, live, workers) for name in catalog.rules.categories],
        workers=workers,
        warnings=_disagreements(live, catalog),
        open_runs=stored["runs"],
        counters={tuple(name.split("|")): int(count) for name, count in pairs(stored["counters"]).items()},
    )


def _worker(record: dict[str, Any], now: float) -> WorkerStatus:
    state = "unresponsive" if record["lease_until"] <= now else "draining" if record["draining"] else "ready"
    busy, jobs = (sum(dict(record[load]).values()) for load in ("busy", "jobs"))
    return WorkerStatus(record["name"], sorted(record["serves"]), state, record["slots"], busy, jobs)


def _category(
    name: str, stored: dict[str, Any], live: list[dict[str, Any]], workers: list[WorkerStatus]
) -> CategoryStatus:
    ready = [worker for worker in workers if worker.state == "ready" and name in worker.categories]
    queue = stored["queues"][name]
    wait = round(stored["now"] - queue.get("oldest", stored["now"]), 3)
    start = f"`reprieve worker --category {name}`"
    advice = f"needs more workers: add {start}" if wait > _LONG_WAIT else None
    busy, jobs = (sum(dict(record[load]).get(name, 0) for record in live) for load in ("busy", "jobs"))
    slots = sum(worker.slots for worker in ready)
    advice = advice if ready else f"no worker: start {start}"
    return CategoryStatus(name, len(ready), slots, busy, jobs, queue["depth"], wait, advice)


def _disagreements(live: list[dict[str, Any]], catalog: Catalog) -> list[str]:
    fix = "restart them with the same settings and code"
    warnings = []
    if others := [record["name"] for record in live if record["rules"] != catalog.digest()]:
        warnings.append(f"{', '.join(others)} disagree with the categories and limits in force: {fix}")
    versions = Counter(
        category for category, _ in {pair for record in live for pair in record["serves"].items()}
    )
    warnings += [
        f"the {name} workers disagree about their tools: {fix}" for name, n in versions.items() if n > 1
    ]
    return warnings
