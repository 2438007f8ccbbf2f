"""The buttons. Each says what has happened, or that it cannot know."""

import asyncio
import time
from contextlib import suppress
from functools import partial

from flower.api import BaseApiHandler
from tornado.web import HTTPError, authenticated

from reprieve_scheduler.errors import NotFound
from reprieve_scheduler.ids import run_of
from reprieve_scheduler.ledger.records import View
from reprieve_scheduler.ledger.store import Ledger
from reprieve_workers.flower.handlers import or_unavailable
from reprieve_workers.flower.workers import ABSENT, ANSWER_WITHIN, in_words, worker_states

COMMANDS = {
    "shutdown": "shutdown",
    "pool/grow": "pool_grow",
    "pool/shrink": "pool_shrink",
    "queue/add-consumer": "add_consumer",
    "queue/cancel-consumer": "cancel_consumer",
}
"""Celery's command for each of Flower's routes."""

_STOP_WITHIN = 3
_LOOK_EVERY = 0.05


class CommandWorker(BaseApiHandler):  # type: ignore[misc]
    """Passes on the worker's own answer. Flower's routes report success unasked, and silence as failure."""

    @authenticated
    async def post(self, route: str, name: str) -> None:
        arguments = self._arguments(route)
        state = (await worker_states(self)).get(name, "unknown")
        if state in ABSENT:  # A frozen worker would obey when it woke.
            status = 503 if state == "unresponsive" else 404
            raise HTTPError(status, "Nothing was sent to %s. %s", name, in_words(state)["meaning"])
        send = partial(self.capp.control.broadcast, COMMANDS[route], arguments, [name])
        replies = None
        with suppress(HTTPError):  # Redis may have failed after it had passed the command on.
            replies = await self.run_blocking(route, name, send, reply=True, timeout=ANSWER_WITHIN)
        if not replies:
            raise HTTPError(504, "%s did not answer. It may still obey, so check before you try again.", name)
        if "error" in (reply := replies[0][name]):
            raise HTTPError(403, "Nothing was changed: %s", reply["error"])
        self.write({"message": reply["ok"]})

    def _arguments(self, route: str) -> dict[str, object]:
        if route.startswith("queue/"):
            return {"queue": self.get_argument("queue", "", escape=False)}
        if route.startswith("pool/"):
            try:
                return {"n": int(self.get_argument("n", "1"))}
            except ValueError:
                raise HTTPError(400, "Nothing was changed: give a whole number of slots") from None
        return {}


class Cancel(BaseApiHandler):  # type: ignore[misc]
    """Revoke, Terminate and Cancel. Celery's broadcast would miss a call that no listening worker holds."""

    @authenticated
    async def post(self, id: str) -> None:
        ledger = self.settings["ledger"]
        view = await or_unavailable(_read(ledger, id))
        had_ended = not view or bool(view.call.finished)
        if not had_ended:
            operator = self.settings["operator"]
            await or_unavailable(ledger.cancel(None, id, "an operator cancelled it in Flower", operator))
            give_up = time.monotonic() + _STOP_WITHIN
            while view and not (view.call.finished or view.unreachable) and time.monotonic() < give_up:
                await asyncio.sleep(_LOOK_EVERY)
                view = await or_unavailable(_read(ledger, id))
            self.settings["overviews"].forget()
        stopped, message = True, f"Nothing to cancel: there is no call {id}"
        if view:
            call = view.call
            is_away = view.unreachable or (
                call.status == "lost" and (await worker_states(self)).get(call.worker or "") == "unresponsive"
            )
            if is_away:
                stopped = False
                message = f"{call.worker} is unreachable, so call {id} may run until that worker is back"
            elif not call.finished:
                stopped = False
                message = (
                    f"Call {id} has been told to stop, but {call.worker} has not confirmed it. "
                    "If that worker is unreachable, the call may run until it is back"
                )
            elif call.status == "cancelled" and not had_ended:
                message = f"Cancelled call {id}"
            else:
                message = f"Nothing to cancel: call {id} had ended ({call.status})"
        self.write({"message": message, "stopped": stopped})


async def _read(ledger: Ledger, id: str) -> View | None:
    try:
        return await ledger.read_call(run_of(id), id)
    except NotFound:
        return None
