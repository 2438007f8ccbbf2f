"""How each tenant's webhook is faring, for `status` and the metrics."""

from dataclasses import dataclass

from reprieve_policies.quantities import format_duration
from reprieve_scheduler.ledger.outbox import Outboxes, OutboxState


@dataclass(frozen=True)
class WebhookStatus:
    tenant: str | None
    backlog: int
    oldest_wait_s: float
    failing: bool
    last_failure: str | None
    last_failure_age_s: float | None
    advice: str | None


def webhook_statuses(stored: Outboxes) -> list[WebhookStatus]:
    return [_status(tenant, outbox, stored) for tenant, outbox in sorted(stored.outboxes.items())]


def _status(tenant: str, outbox: OutboxState, stored: Outboxes) -> WebhookStatus:
    urls = {each[outbox.webhook] for each in stored.ready if outbox.webhook in each}
    # What a former URL answered says nothing of the present one.
    receiver = outbox.receiver if outbox.receiver and (not urls or outbox.receiver.url in urls) else None
    advice = None
    if not urls:
        advice = "no ready worker has this webhook in its settings"
    elif len(urls) > 1:
        advice = "workers disagree about its url, so an event may go to any of them"
    elif receiver and receiver.gone:
        advice = "its receiver is gone, so nothing is sent: change the url, or restart a worker to try again"
    elif receiver and (pause := (receiver.paused_until or 0) - stored.now) > 0:
        advice = f"its receiver asked for a pause, of which {format_duration(pause)} is left"
    return WebhookStatus(
        tenant=tenant or None,
        backlog=outbox.backlog,
        oldest_wait_s=round(stored.now - (outbox.oldest or stored.now), 3),
        failing=bool(receiver and receiver.failing_since),
        last_failure=receiver.failure if receiver else None,
        last_failure_age_s=round(stored.now - receiver.failed_at, 3) if receiver else None,
        advice=advice,
    )
