"""The Jobs page. It is filtered and cut into pages here, so that a browser never gets thousands of rows."""

from math import ceil
from urllib.parse import urlencode

from flower.views import BaseHandler
from tornado.web import authenticated

from reprieve_policies.quantities import format_duration
from reprieve_scheduler.errors import ReprieveError
from reprieve_workers.flower.overview import Row

_ROWS_ON_A_PAGE = 50
_EXACT = ("agent", "tenant", "run", "category")
_STATES = {
    "": "All",
    "queued": "Queued",
    "running": "Running",
    "job": "Jobs",
    "waiting": "Waiting on something",
}


class JobsPage(BaseHandler):  # type: ignore[misc]
    @authenticated
    async def get(self) -> None:
        given = {
            name: self.get_argument(name, "", strip=False, escape=False) for name in (*_EXACT, "state", "q")
        }
        filters = {name: value for name, value in given.items() if value}
        overview, problem = None, None
        try:
            overview = await self.settings["overviews"].latest()
        except ReprieveError as error:
            problem = str(error)
            self.set_status(503)
        every_row = overview.rows if overview else []
        rows = _matching(every_row, filters)
        tenants = {filters.get("tenant"), *(row.call.tenant for row in every_row)}
        pages = max(1, ceil(len(rows) / _ROWS_ON_A_PAGE))
        page = min(max(1, self.get_argument("page", 1, type=int)), pages)
        skipped = (page - 1) * _ROWS_ON_A_PAGE

        def link(**changes: object) -> str:
            query = urlencode({name: value for name, value in (filters | changes).items() if value})
            return f"{self.reverse_url('jobs')}?{query}"

        self.set_header("Cache-Control", "no-store")
        self.render(
            "jobs.html",
            overview=overview,
            problem=problem,
            rows=rows[skipped : skipped + _ROWS_ON_A_PAGE],
            matching=len(rows),
            skipped=skipped,
            page=page,
            pages=pages,
            filters=filters,
            exact=_EXACT,
            tenants=sorted(filter(None, tenants)),
            states=_STATES,
            link=link,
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
