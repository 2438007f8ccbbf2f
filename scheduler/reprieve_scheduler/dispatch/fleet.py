"""Workers and queues as they stand, by category."""

from collections import Counter
from dataclasses import dataclass

from reprieve_scheduler.dispatch.offers import MergedCatalog
from reprieve_scheduler.dispatch.webhook_status import WebhookStatus, webhook_statuses
from reprieve_scheduler.ledger.messages import FleetState
from reprieve_scheduler.ledger.records import WorkerRecord
from reprieve_scheduler.ledger.store import Ledger

_LONG_WAIT = 1.0


@dataclass(frozen=True)
class WorkerStatus:
    name: str
    categories: list[str]
    state: str
    """ready, draining, unresponsive, or paused if it has been told to leave all its categories."""
    slots: int
    busy: int
    jobs: int
    sandbox: str | None = None
    """Its isolation, namespaces or landlock, if it has the sandbox on."""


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
    """Its queued calls, with those that are held back."""
    oldest_wait_s: float
    """For a slot."""
    advice: str | None
    held_back: int = 0
    """Calls that wait their turn under `rate`, `concurrency` or `max_running`."""
    oldest_held_s: float = 0
    """For how long the oldest of those has waited."""

    @property
    def longest_wait_s(self) -> float:
        return max(self.oldest_wait_s, self.oldest_held_s)

    @property
    def is_starved(self) -> bool:
        """Calls wait for want of a worker or a slot. A limit that holds calls back is doing its job."""
        return self.oldest_wait_s > _LONG_WAIT or bool(self.depth and not self.workers)

    @property
    def awaiting_slot(self) -> int:
        return self.depth - self.held_back


@dataclass(frozen=True)
class Fleet:
    categories: list[CategoryStatus]
    workers: list[WorkerStatus]
    warnings: list[str]
    open_runs: int
    webhooks: list[WebhookStatus]
    counters: dict[tuple[str, ...], int]
    """Running totals, by (what, category or tenant, label)."""


async def read_fleet(ledger: Ledger, catalog: MergedCatalog) -> Fleet:
    stored = await ledger.read_fleet(list(catalog.rules.categories))
    records = sorted((record for record in stored.workers if record.serves), key=lambda record: record.name)
    sandboxes = {offer.id: offer.off_limits.isolation for offer in catalog.offers if offer.off_limits}
    workers = [_worker(record, stored.now, sandboxes.get(record.offer or "")) for record in records]
    live = [record for record in records if record.lease_until > stored.now]
    return Fleet(
        categories=[_category(name, stored, live, workers) for name in catalog.rules.categories],
        workers=workers,
        warnings=_disagreements(live, catalog),
        open_runs=stored.runs,
        webhooks=webhook_statuses(await ledger.read_outboxes()),
        counters={tuple(name.split("|")): count for name, count in stored.counters.items()},
    )


def _worker(record: WorkerRecord, now: float, sandbox: str | None) -> WorkerStatus:
    categories = sorted(record.serves.keys() - (record.paused or {}).keys())
    state = "draining" if record.draining else "ready" if categories else "paused"
    state = "unresponsive" if record.lease_until <= now else state
    busy, jobs = sum(record.busy.values()), sum(record.jobs.values())
    return WorkerStatus(record.name, categories, state, record.slots, busy, jobs, sandbox)


def _category(
    name: str, stored: FleetState, live: list[WorkerRecord], workers: list[WorkerStatus]
) -> CategoryStatus:
    ready = [worker for worker in workers if worker.state == "ready" and name in worker.categories]
    queue = stored.queues[name]
    wait = round(stored.now - (queue.oldest or stored.now), 3)
    start = f"`reprieve worker --category {name}`"
    held = queue.held_back
    held_for = round(stored.now - (queue.held_since or stored.now), 3)
    advice = []
    if not ready:
        advice.append(f"no worker: start {start}")
    elif wait > _LONG_WAIT and queue.because:
        advice.append(f"its oldest call waits because {queue.because}")
    elif wait > _LONG_WAIT:
        advice.append(f"needs more workers: add {start}")
    if ready and queue.held_because:
        advice.append(f"{held} held back, the oldest because {queue.held_because}")
    busy, jobs = sum(each.busy.get(name, 0) for each in live), sum(each.jobs.get(name, 0) for each in live)
    slots = sum(worker.slots for worker in ready)
    return CategoryStatus(
        name,
        len(ready),
        slots,
        busy,
        jobs,
        queue.depth + held,
        wait,
        "; ".join(advice) or None,
        held,
        held_for,
    )


def _disagreements(live: list[WorkerRecord], catalog: MergedCatalog) -> list[str]:
    staying = [record for record in live if not record.draining]
    in_force = (catalog.offers[0].catalog if catalog.offers else catalog).digest()
    warnings = []
    if others := [record.name for record in staying if record.rules != in_force]:
        warnings.append(
            f"{', '.join(others)} disagree with the categories and limits in force: "
            "restart them with the same settings and code"
        )
    versions = Counter(category for category, _ in {pair for each in staying for pair in each.serves.items()})
    warnings += [
        f"the {name} workers disagree about their tools, so some calls can go to only some of them"
        for name, n in versions.items()
        if n > 1
    ]
    return warnings
