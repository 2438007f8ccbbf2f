"""The Jobs page: every queued and running call."""

from tornado.web import authenticated

from reprieve_policies.quantities import format_duration
from reprieve_scheduler.errors import ReprieveError
from reprieve_workers.flower.overview import Row
from reprieve_workers.flower.paging import ListPage

_EXACT = ("agent", "tenant", "run", "category")
_STATES = {
    "": "All",
    "queued": "Queued",
    "running": "Running",
    "job": "Jobs",
    "waiting": "Waiting on something",
}


class JobsPage(ListPage):
    filter_names = (*_EXACT, "state", "q")

    @authenticated
    async def get(self) -> None:
        filters, overview, problem = self.filters, None, None
        try:
            overview = await self.settings["overviews"].latest()
        except ReprieveError as error:
            problem = str(error)
            self.set_status(503)
        every_row = overview.rows if overview else []
        tenants = {filters.get("tenant"), *(row.call.tenant for row in every_row)}
        self.show(
            "jobs.html",
            overview=overview,
            problem=problem,
            page=self.page_of(_matching(every_row, filters)),
            exact=_EXACT,
            tenants=sorted(filter(None, tenants)),
            states=_STATES,
            duration=format_duration,
        )


def _matching(rows: list[Row], filters: dict[str, str]) -> list[Row]:
    for name in filters.keys() & _EXACT:
        rows = [row for row in rows if getattr(row.call, name) == filters[name]]
    if state := filters.get("state"):
        rows = [row for row in rows if state in (row.state, row.call.status, row.waits_on and "waiting")]
    for word in set(filters.get("q", "").casefold().split()):
        rows = [row for row in rows if word in row.text]
    return rows
