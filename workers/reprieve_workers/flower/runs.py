"""The list of runs, each run's page, and closing a run."""

from collections import Counter
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

from flower.api import BaseApiHandler
from tornado.web import authenticated, url

from reprieve_policies.quantities import format_duration
from reprieve_scheduler.errors import ReprieveError
from reprieve_scheduler.results.outcome import run_info
from reprieve_workers.flower import timeline
from reprieve_workers.flower.handlers import or_unavailable
from reprieve_workers.flower.paging import ListPage
from reprieve_workers.flower.run_records import CallEntry, RunEntry, find_run, list_runs, read_story, views_of


def routes(path: Callable[[str], str]) -> list[url]:
    return [
        url(path("/runs"), RunsPage, name="runs"),
        url(path("/runs/([^/]+)"), RunPage, name="run"),
        url(path("/api/run/close/([^/]+)"), CloseRun, name="close_run"),
    ]


class _AboutRuns(ListPage):
    def get_template_namespace(self) -> dict[str, Any]:
        ours = {
            "show_commands": self.settings["show_commands"],
            "masker": self.settings["overviews"].masker(),
            "duration": format_duration,
            "moment": lambda seconds: f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M:%S} UTC",
            "run_info": run_info,
            "timeline": timeline,
        }
        return {**super().get_template_namespace(), **ours}


class RunsPage(_AboutRuns):
    filter_names = ("agent", "tenant", "parent", "state", "q")

    @authenticated
    async def get(self) -> None:
        ledger, filters = self.settings["ledger"], self.filters
        try:
            runs = await list_runs(ledger, filters.get("parent"))
            page = self.page_of([run for run in runs if _matches(run, filters)])
            states = await ledger.read_runs([run.id for run in page.items])
        except ReprieveError as error:
            self.set_status(503)
            self.show("runs.html", problem=str(error), states=[])
            return
        self.show("runs.html", problem=None, states=states, page=page)


def _matches(run: RunEntry, filters: dict[str, str]) -> bool:
    facts = {"agent": run.agent, "tenant": run.tenant, "state": "closed" if run.closed else "open"}
    text = "\n".join(filter(None, [run.id, run.agent, run.tenant, run.name])).casefold()
    is_found = all(word in text for word in filters.get("q", "").casefold().split())
    return is_found and all(filters.get(name, fact) == fact for name, fact in facts.items())


class RunPage(_AboutRuns):
    """`?call=ID` opens the page that holds that call, and marks it."""

    filter_names = ("status",)
    page_size = 100

    @authenticated
    async def get(self, id: str) -> None:
        ledger, marked = self.settings["ledger"], self.get_argument("call", "", escape=False)
        try:
            if not (story := await read_story(ledger, id)):
                self.set_status(404)
                self.show("run.html", id=id, story=None, problem=None)
                return
            status = self.filters.get("status")
            calls = [call for call in story.calls if not status or status in _kinds(call)]
            place = next((index for index, call in enumerate(calls) if call.id == marked), 0)
            page = self.page_of(calls, default=place // self.page_size + 1)
            views = await views_of(ledger, page.items, story.state.now)
        except ReprieveError as error:
            self.set_status(503)
            self.show("run.html", id=id, story=None, problem=str(error))
            return
        counts = Counter(kind for call in story.calls for kind in _kinds(call))
        self.show(
            "run.html", id=id, story=story, problem=None, page=page, views=views, counts=counts, marked=marked
        )


def _kinds(call: CallEntry) -> tuple[str, ...]:
    return (call.status, "jobs") if call.promoted_by else (call.status,)


class CloseRun(BaseApiHandler):  # type: ignore[misc]
    @authenticated
    async def post(self, id: str) -> None:
        self.write({"message": await or_unavailable(self._close(id))})

    async def _close(self, id: str) -> str:
        ledger = self.settings["ledger"]
        if not (state := await find_run(ledger, id)):
            return f"Nothing to close: Redis has no run {id}."
        if state.run.closed:
            return f"Run {id} was already closed ({state.run.closed_why})."
        # Its calls are left for their workers to end, so that none is shown as over while its processes run.
        stopping = await ledger.close_run(id, force=False, by=self.settings["operator"])
        self.settings["overviews"].forget()
        note = " Each call that was running ends once its worker has stopped it." if stopping else ""
        return f"Closed run {id}.{note}"
