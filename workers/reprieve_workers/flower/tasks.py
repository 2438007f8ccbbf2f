"""Flower's memory of tasks. It is built from events, and events can be missed, so the ledger corrects it."""

import asyncio
import json
import logging
from contextlib import suppress
from typing import Any

from flower.events import EventsState

from reprieve_scheduler.dispatch.listing import unfinished_ids
from reprieve_scheduler.errors import ReprieveError
from reprieve_scheduler.ledger.records import Status
from reprieve_scheduler.ledger.store import Ledger
from reprieve_workers.flower.timeline import how_long

log = logging.getLogger("reprieve.flower")

_COMPARE_EVERY = 1.5
_NO_WORKER = "queue@reprieve"  # Celery needs a host in every event, so lib/celery.lua makes this one up.
_OWNER = ("agent", "tenant", "run")
_HEARD: dict[str | None, tuple[str, ...]] = {
    "queued": ("task-sent",),
    "running": ("task-sent", "task-received", "task-started"),
}


class TaskState(EventsState):  # type: ignore[misc]
    def __init__(self, **limits: int) -> None:
        super().__init__(**limits)
        self.unfinished: dict[str, Status] = {}
        """Our calls only. Another Celery application's tasks may be heard too."""

    def event(self, event: dict[str, Any]) -> None:
        if "uuid" not in event:
            return super().event(event)  # type: ignore[no-any-return]
        id, unheld = event["uuid"], event["hostname"] == _NO_WORKER
        before = self.tasks.get(id)
        worker = before and before.worker
        is_ours = _tidy_owner(event) or id in self.unfinished
        if event["type"] == "task-failed":
            if (seconds := event.get("timed_out_after")) is not None:
                event["exception"] += f", {how_long(event.get('limit'), seconds)}"
            event["result"] = event.get("exception")  # The search looks at results, and not at exceptions.
        super().event(event)
        task = self.tasks[id]
        if unheld:
            task.worker, task.client = worker, None
            self.workers.pop(_NO_WORKER, None)
            self.counter.pop(_NO_WORKER, None)
        if task.ready:
            self.unfinished.pop(id, None)
        elif is_ours:
            self.unfinished[id] = "running" if task.state in ("RECEIVED", "STARTED") else "queued"
        return None

    def differing_from(self, ledger: dict[str, Status]) -> set[str]:
        ids = {id for id, _ in self.unfinished.items() ^ ledger.items()}
        return {id for id in ids if id in self.unfinished or id not in self.tasks}

    def catch_up(self, events: list[dict[str, Any]]) -> None:
        """Takes each call's events from its start, and applies those that are news."""
        last = {event["uuid"]: event for event in events}
        known = {id: self.unfinished.get(id, "ended") for id in last if id in self.tasks}
        for event in events:
            status = known.get(event["uuid"])
            if status == "running" and event["type"] == "task-sent" and event is last[event["uuid"]]:
                event["type"] = "task-retried"
            if status != "ended" and event["type"] not in _HEARD.get(status, ()):
                # With no time of receipt, an event is not taken for a sign of its worker's life.
                self.event(event | {"clock": 0, "local_received": None})


def _tidy_owner(event: dict[str, Any]) -> bool:
    """Puts the agent first, in the form that Flower's search parses. False if the event names no run."""
    with suppress(ValueError, TypeError):
        owner = json.loads(event.get("kwargs", ""))
        if "run" in owner and set(owner) <= set(_OWNER):
            event["kwargs"] = repr({name: owner[name] for name in _OWNER if name in owner})
            return True
    return False


async def keep_in_step(state: TaskState, ledger: Ledger) -> None:
    suspects: set[str] | None = None
    while True:
        try:
            differing = state.differing_from(await unfinished_ids(ledger))
            # An event may still be on its way, so a call must differ twice. At the start, none is.
            ids, suspects = list(differing if suspects is None else differing & suspects), differing
            while ids:
                found = await ledger.read_task_events(ids)
                state.catch_up(found.events)
                ids = found.rest
        except ReprieveError:
            pass  # Flower already logs that Redis is away, and the Jobs page says so.
        except Exception:
            log.exception("could not compare the tasks with the ledger, and will try again")
        await asyncio.sleep(_COMPARE_EVERY)
