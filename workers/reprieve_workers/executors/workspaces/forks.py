"""Has file_work.py do one thing, in a process that can be stopped and does not hold up the worker."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from reprieve_scheduler import errors
from reprieve_scheduler.settings.model import Settings
from reprieve_workers.executors.shell.wrapper import file_holding
from reprieve_workers.executors.workspaces.copies import Copy
from reprieve_workers.processes.guardian import Guardian
from reprieve_workers.runtime.execution import Execution

_MODULE = "reprieve_workers.executors.workspaces.file_work"
_TIME_TO_UNDO = 10


class Forks:
    def __init__(self, guardian: Guardian, settings: Settings) -> None:
        self._guardian, self._folder = guardian, Path.cwd()
        self._shared = {
            "workspaces": settings.workspaces.model_dump(mode="json"),
            "web": settings.web.model_dump(mode="json", include={"allow_hosts"}),
        }

    async def run(
        self,
        action: str,
        copy: Copy,
        tenant: str | None = None,
        execution: Execution | None = None,
        fds: Mapping[int, int] = {},
        **arguments: object,
    ) -> Any:
        """What the action returns. Raises ReprieveError. With an `execution`, the process is that call's."""
        paths = {"top": str(copy.top), "work": str(copy.work), "side": str(copy.side)}
        request = json.dumps(self._shared | paths | {"tenant": tenant, "arguments": arguments})
        with (
            file_holding(request.encode()) as asked,
            file_holding(b"") as answered,
            file_holding(b"") as said,
        ):
            tree = self._guardian.spawn(
                [action],
                module=_MODULE,
                env=os.environ,  # The store's login is there, or in this folder's .env.
                cwd=self._folder,
                fds={0: asked.fileno(), 1: answered.fileno(), 2: said.fileno(), **fds},
                low=bool(execution and execution.low_priority),
            )
            if execution:
                execution.occupy(tree)
            try:
                await tree.exited.wait()
            finally:
                await tree.stop(_TIME_TO_UNDO)
            answered.seek(0)
            said.seek(0)
            if tree.start_error or tree.exit_code:
                last_words = said.read().decode(errors="replace").strip().rpartition("\n")[2][:500]
                raise errors.ReprieveError(
                    f"could not {action} the workspace: {last_words or 'its process ' + tree.describe_end()}"
                )
            answer = json.load(answered)
        if "raises" in answer:
            raise getattr(errors, answer["raises"], errors.ReprieveError)(answer["cause"])
        return answer["value"]
