"""Flower's own routes, where its answer would be wrong for our calls."""

from collections.abc import Awaitable
from typing import TypeVar

from flower.api import BaseApiHandler
from flower.views import BaseHandler
from flower.views.monitor import Metrics
from flower.views.workers import WorkerView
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
        self.render("broker.html", broker_url=self.application.broker_uri, queues=queues)


class QueueLengths(BaseApiHandler):  # type: ignore[misc]
    @authenticated
    async def get(self) -> None:
        fleet = await or_unavailable(self.settings["overviews"].fleet())
        queues = [{"name": key("queue", each.name), "messages": each.depth} for each in fleet.categories]
        self.write({"active_queues": queues})


class WorkerPage(WorkerView):  # type: ignore[misc]
    @authenticated
    async def get(self, name: str) -> None:
        # Flower would show what it saw at the last visit, as if a control had done nothing.
        await self.application.update_workers(workername=name)
        await super().get(name)


class Cancel(BaseApiHandler):  # type: ignore[misc]
    """Revoke, Terminate and Cancel. Celery's broadcast would miss a call that no listening worker holds."""

    @authenticated
    async def post(self, id: str) -> None:
        ledger = self.settings["ledger"]
        if not (await or_unavailable(ledger.read_unfinished([id]))).calls:
            self.write({"message": f"Nothing to cancel: no call '{id}' is queued or running"})
            return
        operator = self.settings["operator"]
        await or_unavailable(ledger.cancel(None, id, "an operator cancelled it in Flower", operator))
        self.settings["overviews"].forget()
        self.write({"message": f"Revoked '{id}'"})


class NoNewTasks(BaseApiHandler):  # type: ignore[misc]
    @authenticated
    def post(self) -> None:
        raise HTTPError(403, "A task sent from Flower would never run: use `reprieve call`, or a client")


class PrivateMetrics(Metrics):  # type: ignore[misc]
    @authenticated
    async def get(self) -> None:
        await super().get()
