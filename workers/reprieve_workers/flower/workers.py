"""The Workers list and a worker's page. Celery knows only that a worker is heard: the ledger knows more."""

import asyncio
import time
from typing import Any

from flower.api.workers import ListWorkers
from flower.inspector import Inspector
from flower.views import BaseHandler
from flower.views.workers import WorkersView
from tornado.web import HTTPError, RequestHandler, authenticated

from reprieve_scheduler.ledger.keys import key
from reprieve_workers.celery.app import SOFTWARE
from reprieve_workers.flower.handlers import or_unavailable

ANSWER_WITHIN = 2
"""Seconds that a worker has to answer Flower."""

# A state's label, colour and meaning. The first four are those of `reprieve status`.
_STATES = {
    "ready": ("Online", "success", "It takes calls."),
    "paused": ("Paused", "warning", "It has left all its categories. Add one under Queues to resume it."),
    "draining": ("Draining", "warning", "It is shutting down, and exits when its calls have ended."),
    "unresponsive": (
        "Unresponsive",
        "danger",
        "Its heartbeats have stopped: it is frozen, cut off or dead. Its calls may still be running.",
    ),
    "offline": ("Offline", "secondary", "It has exited, or was silent for so long that it was given up."),
    "silent": (
        "Not answering",
        "danger",
        f"It did not answer within {ANSWER_WITHIN} s. This page keeps trying.",
    ),
    "unknown": (
        "Unknown",
        "secondary",
        "No worker of this name is running. Workers are renamed at each start.",
    ),
}
ABSENT = ("unresponsive", "offline", "unknown")


async def worker_states(handler: RequestHandler) -> dict[str, str]:
    """For each worker that the ledger has, or that Flower has heard."""
    fleet = await or_unavailable(handler.settings["overviews"].fleet())
    heard = {
        # Another Celery application's workers are never in the ledger.
        name: "ready" if worker.alive and worker.sw_ident not in (None, SOFTWARE) else "offline"
        for name, worker in handler.application.events.state.workers.items()  # type: ignore[attr-defined]
    }
    return heard | {worker.name: worker.state for worker in fleet.workers}


def in_words(state: str) -> dict[str, str]:
    return dict(zip(("state", "label", "colour", "meaning"), (state, *_STATES[state]), strict=True))


class WorkersPage(WorkersView):  # type: ignore[misc]
    @authenticated
    async def get(self) -> None:
        if self.get_argument("json", default=False, type=bool):
            self._states = await worker_states(self)
            ledger = self.settings["ledger"]
            counts = asyncio.gather(*(ledger.command("HLEN", key("held", name)) for name in self._states))
            self._held = dict(zip(self._states, await or_unavailable(counts), strict=True))
        await super().get()

    def write(self, chunk: Any) -> None:
        super().write({"data": self._corrected(chunk["data"])} if isinstance(chunk, dict) else chunk)

    def _corrected(self, heard: list[dict[str, Any]]) -> list[dict[str, Any]]:
        rows = {row["hostname"]: row for row in heard}
        corrected = []
        for name, state in self._states.items():
            if name in rows or state != "offline":  # Flower drops a worker some time after it has left.
                row = rows.get(name, {"hostname": name}) | in_words(state) | {"status": state == "ready"}
                is_ours = row.get("sw_ident") in (None, SOFTWARE)
                corrected.append(row | {"active": self._held[name]} if is_ours else row)
        return corrected


class WorkerFacts(ListWorkers):  # type: ignore[misc]
    """Flower's API would give a worker's last answer for ever, even as the result of a refresh."""

    @authenticated
    async def get(self) -> None:
        self._states = await worker_states(self)
        self._oldest = time.time() if self.get_argument("refresh", default=False, type=bool) else 0
        await super().get()

    def write(self, chunk: Any) -> None:
        if isinstance(chunk, dict) and not self.get_argument("status", default=False, type=bool):
            chunk = {
                name: facts
                for name, facts in chunk.items()
                if self._states.get(name, "unknown") not in ABSENT
                and facts.get("timestamp", 0) >= self._oldest
            }
            if not chunk and (name := self.get_argument("workername", None)):
                raise HTTPError(503, "%s is not answering, so it has no figures", name)
        super().write(chunk)


class WorkerPage(BaseHandler):  # type: ignore[misc]
    """Shows what the worker says now, or nothing. Flower's own would show what it last said."""

    @authenticated
    async def get(self, name: str) -> None:
        state, facts = (await worker_states(self)).get(name, "unknown"), {}
        if state not in ABSENT:
            inspector = Inspector(self.application.io_loop, self.capp, ANSWER_WITHIN)
            # Each of the inspector's eight questions would hold a thread while it went unanswered.
            if await asyncio.to_thread(self.capp.control.ping, [name], ANSWER_WITHIN):
                await inspector.inspect(name)
            if inspector.workers[name].keys() >= set(inspector.inspect_methods):
                facts = self.application.workers[name] = inspector.workers[name]
            else:  # It may have left while it was asked.
                state = (await worker_states(self)).get(name, "offline")
                state = state if state in ABSENT else "silent"
        self.set_status(404 if state == "unknown" else 200)
        self.set_header("Cache-Control", "no-store")
        template = "worker.html" if facts else "absent_worker.html"
        self.render(template, worker=facts | {"name": name}, state=in_words(state), read_only=False)
