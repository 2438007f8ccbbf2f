"""The work on a workspace's files, which takes long and much CPU. It is done in a fork of the guardian.

Standard input has the request, as JSON. The answer goes to standard output, and a patch to PATCH_FD.
"""

import json
import os
import signal
import sys
from pathlib import Path
from typing import Any

from reprieve_scheduler.errors import ReprieveError
from reprieve_scheduler.settings.model import Settings
from reprieve_scheduler.settings.sections import WebSettings
from reprieve_scheduler.settings.workspaces import WorkspaceSettings
from reprieve_scheduler.storage.store import Store
from reprieve_scheduler.trees import baselines, folders, patches
from reprieve_scheduler.trees.snapshots import Snapshots
from reprieve_workers.executors.workspaces.copies import PATCH_FD


class _Work:
    def __init__(self, request: dict[str, Any]) -> None:
        self._top, self._work, self._side = (Path(request[name]) for name in ("top", "work", "side"))
        self._baseline, self._web = self._side / "source", request["web"]
        settings = Settings.model_construct(workspaces=WorkspaceSettings(**request["workspaces"]))
        self._snapshots = Snapshots(Store(settings), request["tenant"])
        self._max_size = self._snapshots.store.max_size

    def make(self, source: dict[str, str], own_env: dict[str, str] | None) -> dict[str, str]:
        """Returns the shell state that it starts with."""
        self._side.mkdir(exist_ok=True)
        if snapshot := source.get("snapshot"):
            carried = "with_source" in source
            return self._snapshots.restore(snapshot, self._work, baseline=self._baseline, carried=carried)
        for left in self._work.iterdir():  # By a try that failed. A sandbox may hold the folder itself.
            folders.remove(left) if left.is_dir() and not left.is_symlink() else left.unlink()
        if "git" in source:
            from reprieve_workers.executors.workspaces.cloning import clone

            clone(source, self._work, WebSettings(**self._web), self._max_size, own_env)
        baselines.record(self._work, self._baseline)
        return {}

    def save(self, shell: dict[str, str], with_source: bool) -> str:
        baseline = self._baseline if with_source else None
        return self._snapshots.save(self._work, shell=shell, owned=True, baseline=baseline)

    def restore(self, snapshot: str) -> dict[str, str]:
        return self._snapshots.restore(snapshot, self._work)

    def diff(self, since: str | None) -> None:
        with os.fdopen(PATCH_FD, "wb") as out:
            if since:
                self._snapshots.diff(since, self._work, self._side, out)
            else:
                patches.diff(self._work, self._baseline, out, self._max_size)

    def delete(self) -> None:
        folders.remove(self._top)


def main(action: str) -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # So that what is half done is undone.
    with os.fdopen(0, "rb") as given:
        request = json.load(given)
    try:
        answer = {"value": getattr(_Work(request), action)(**request["arguments"])}
    except (ReprieveError, OSError) as error:
        answer = {"raises": type(error).__name__, "cause": str(error)}
    with os.fdopen(1, "w") as out:
        json.dump(answer, out)
    os._exit(0)
