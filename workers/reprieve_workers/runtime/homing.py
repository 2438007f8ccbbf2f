"""Decides whether this worker keeps a call that it has claimed, and makes it its run's home if it does."""

import os
from pathlib import Path

from reprieve_scheduler.ledger.messages import Claim
from reprieve_workers.runtime.context import WorkerContext


async def keeps_call(worker: WorkerContext, token: str, claim: Claim) -> bool:
    """If not, the call has been handed on, or refused."""
    ledger, toolbox, disks = worker.ledger, worker.toolbox, worker.disks
    if objection := toolbox.objection(claim):
        await toolbox.decline(ledger, token, claim, objection)
        return False
    attempt = claim.attempt
    disk = None if attempt.anywhere else disks.holding(attempt.workspace)
    if disk and disk.name != attempt.disk:
        disks.refresh()  # The folder may have been mounted only just now.
        disk = disks.holding(attempt.workspace)
    if disk and attempt.disk not in (None, disk.name, disk.former):
        why = f"its worker no longer has the disk that the run used at {attempt.workspace}: start a new run"
        await ledger.decline(token, why, [disks.digest], "disk")
        return False
    if attempt.copy is not None and (problem := _make_owned(attempt.workspace)):
        await ledger.decline(token, problem, [disks.digest], "folder")
        return False
    if not os.path.isdir(attempt.workspace):  # noqa: PTH112 (a Path would take longer than the check)
        where = (
            "any more"
            if attempt.disk
            else f"on any worker that has {attempt.tool}: pass the path that it sees"
        )
        why = f"the workspace {attempt.workspace} is not a folder {where}"
        await ledger.decline(token, why, [disks.digest], "folder")
        return False
    if attempt.unsettled or (disk and disk.name != attempt.disk):
        return await ledger.settle(token, disk.name if disk else None, disk.former if disk else None)
    return True


def _make_owned(workspace: str) -> str | None:
    """Only the folder. Its files follow, if the call needs them."""
    folder = Path(workspace)
    try:
        if not folder.is_dir():
            folder.parent.mkdir(0o700, parents=True, exist_ok=True)
            folder.mkdir(exist_ok=True)
    except OSError as error:
        return f"the worker cannot make {workspace} ({error.strerror}): check its workspaces.folder"
    return None
