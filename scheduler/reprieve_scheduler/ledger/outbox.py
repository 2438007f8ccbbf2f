"""The events that wait for webhooks: their records, and the ledger's methods for them.

A tenant's name also names its outbox and its webhook. "" is for runs with no tenant, and the top-level
webhook. A URL is known to the ledger only by a digest.
"""

from dataclasses import dataclass

from reprieve_scheduler.ids import new_id
from reprieve_scheduler.ledger.records import LuaList
from reprieve_scheduler.ledger.requests import Requests


@dataclass(kw_only=True)
class Event:
    at: float
    type: str
    run: str
    data: dict[str, str]


@dataclass(kw_only=True)
class ReceiverRecord:
    """How the receiver of one outbox has answered, since its first failure."""

    url: str
    failure: str  # The latest, in words.
    failed_at: float
    failing_since: float | None = None  # Until it next accepts an event.
    retry_at: float | None = None  # While it fails: the moment of the next retry.
    paused_until: float | None = None  # It asked to be sent nothing before this moment.
    gone: float | None = None  # The moment of a 410. Workers that were running then send it no more.


@dataclass(kw_only=True)
class Delivery:
    tenant: str
    webhook: str
    event: str  # An Event, exactly as it is stored.
    agent: str | None = None


@dataclass(kw_only=True)
class EndedAttempt:
    tenant: str
    event: str
    url: str
    failure: str | None = None
    pause: float | None = None  # Seconds for which to send that receiver nothing.
    gone: bool = False


@dataclass(kw_only=True)
class OutboxState:
    webhook: str | None = None
    backlog: int
    oldest: float | None = None
    receiver: ReceiverRecord | None = None


@dataclass(kw_only=True)
class Outboxes:
    now: float
    outboxes: dict[str, OutboxState]
    ready: LuaList[dict[str, str]]  # The URLs, by webhook, of each offer that has a ready worker.


class OutboxRequests(Requests):
    async def exchange_events(
        self,
        worker: str,
        urls: dict[str, str],
        ended: list[EndedAttempt],
        under_way: dict[str, list[str]],
        *,
        at_once: int,
        lease: float,
        uptime: float,
    ) -> list[Delivery]:
        """A worker has up to `at_once` of each tenant's events, for `lease` seconds after it last asked."""
        return await self._run(
            "exchange_events",
            LuaList[Delivery],
            worker=worker,
            nonce=new_id(),
            urls=urls,
            ended=ended,
            under_way=under_way,
            at_once=at_once,
            lease=lease,
            uptime=uptime,
        )

    async def read_outboxes(self) -> Outboxes:
        return await self._run("read_outboxes", Outboxes)
