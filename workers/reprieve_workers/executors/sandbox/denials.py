"""What a model is told when a program fails. Programs cannot tell the sandbox's denials from others."""

import os
import re
from pathlib import Path

from reprieve_scheduler.settings.sections import SandboxSettings

_DENIED = re.compile(r"permission denied|operation not permitted|EACCES|EPERM|out of pty", re.IGNORECASE)
_OFFLINE = re.compile(
    r"resolve host|name resolution|EAI_AGAIN|ENOTFOUND|(couldn't|could not|failed to) connect", re.IGNORECASE
)


def note_on(output: str, workspace: Path, settings: SandboxSettings) -> str | None:
    if "not a git repository" in output and _repository_is_outside(workspace):
        return (
            "The sandbox hides this folder's repository, whose .git is outside the workspace. "
            "Git works only in a run that was started at the top of a full clone. Do not run git init."
        )
    offline = not settings.network
    if not (_DENIED.search(output) or (offline and _OFFLINE.search(output))):
        return None
    writable = ", ".join(["the workspace", "$HOME", *map(str, settings.write)])
    is_anothers = workspace.exists() and workspace.stat().st_uid != os.geteuid()
    return (
        f"The sandbox may be the cause. Commands can write only in {writable} and $TMPDIR (not /tmp), "
        "and beyond those read only system files and installed programs. "
        + (
            "The workspace belongs to another user, and even root must obey its modes. "
            if is_anothers
            else ""
        )
        + ("They have no network, not even localhost. " if offline else "")
        + "They cannot use sudo, open a terminal (pass tty=true for one), "
        "or signal what another call started: stop that with job_cancel."
    )


def _repository_is_outside(workspace: Path) -> bool:
    """In a worktree or a submodule, .git is a file that names a folder elsewhere."""
    found = any(os.path.lexists(each / ".git") for each in (workspace, *workspace.parents))
    return found and not (workspace / ".git").is_dir()
