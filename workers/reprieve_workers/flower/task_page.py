"""How a task is shown, and the way from it to its run."""

import ast
import re
from contextlib import suppress
from typing import Any

from flower.views.tasks import TaskView
from tornado.web import authenticated

from reprieve_scheduler.ids import run_of

_CALL_ID = re.compile(r"[0-9a-f]+-[0-9a-f]+")


def for_display(task: Any) -> Any:
    """Changes Flower's copy of one of our tasks."""
    if _CALL_ID.fullmatch(task.uuid):
        owner = {}
        with suppress(ValueError, SyntaxError):  # Flower may have heard only of its end.
            owner = ast.literal_eval(task.kwargs)
        owner["run"] = run_of(task.uuid)
        task.kwargs = " ".join(f"{name}={value}" for name, value in owner.items())
        task.clock = None  # It counts Celery's events, and would pass for a clock of ours.
        if task.exception == task.result:
            task.exception = None
    return task


class TaskPage(TaskView):  # type: ignore[misc]
    """Flower forgets its tasks when it restarts, but the ledger still has their runs."""

    _run: str | None = None

    @authenticated
    def get(self, id: str) -> None:
        if _CALL_ID.fullmatch(id):
            self._run = f"{self.reverse_url('run', run_of(id))}?call={id}#call-{id}"
        if self._run and id not in self.application.events.state.tasks:
            self.redirect(self._run)
        else:
            super().get(id)

    def get_template_namespace(self) -> dict[str, Any]:
        return {**super().get_template_namespace(), "run": self._run}
