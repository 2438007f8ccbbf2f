"""Flower's own routes, where its answer would be wrong for our calls."""

from collections.abc import Awaitable
from typing import TypeVar

from flower.api import BaseApiHandler
from flower.views import BaseHandler
from flower.views.monitor import Metrics
from tornado.web import HTTPError, authenticated

from reprieve_scheduler.errors import ReprieveError
from reprieve_scheduler.ledger.keys import key
from reprieve_workers.flower.overview import promptly

T = TypeVar("T")


async def or_unavailable(work: Awaitable[T]) -> T:
    try:
        return await promptly(work)
    except ReprieveError as error:
        raise HTTPError(503, "%s", error) from None


class BrokerPage(BaseHandler):  # type: ignore[misc]
    """Flower's reader of the broker cannot find a primary, or see a pinned call or an unserved queue."""

    @authenticated
    async def get(self) -> None:
        fleet = await or_unavailable(self.settings["overviews"].fleet())
        queues = [
            {
                "name": key("queue", each.name),
                "messages": each.depth,
                "messages_ready": each.depth,  # The only depth that a phone shows.
                "consumers": each.workers,
            }
            for each in fleet.categories
        ]
        self.render("broker.html", broker_url=self.settings["ledger"].link.address, queues=queues)


class QueueLengths(BaseApiHandler):  # type: ignore[misc]
    @authenticated
    async def get(self) -> None:
        fleet = await or_unavailable(self.settings["overviews"].fleet())
        queues = [{"name": key("queue", each.name), "messages": each.depth} for each in fleet.categories]
        self.write({"active_queues": queues})


class NoNewTasks(BaseApiHandler):  # type: ignore[misc]
    @authenticated
    def post(self) -> None:
        raise HTTPError(403, "A task sent from Flower would never run: use `reprieve call`, or a client")


class PrivateMetrics(Metrics):  # type: ignore[misc]
    @authenticated
    async def get(self) -> None:
        await super().get()
