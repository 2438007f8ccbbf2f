"""What a model is told when a program fails. Programs cannot tell the sandbox's denials from others."""

import os
import re
from pathlib import Path

from reprieve_scheduler.settings.sections import SandboxSettings
from reprieve_workers.executors.sandbox.layout import HOME

_CAUSES = r"(?i:permission denied|operation not permitted|read-only file system)"
_DENIED = re.compile(rf"{_CAUSES}|EACCES|EPERM|EROFS|no new privileges")
# A pipe hides a failure. Only a program's own complaint counts then, and not any text with these words.
_COMPLAINT = re.compile(rf"^[\w./-]+: .*(/.*: {_CAUSES}\r?$|{_CAUSES}: '/)", re.MULTILINE)
_NO_TERMINAL = re.compile(r"out of pty|/dev/ptmx|(openpty|forkpty|pseudo-?terminal).*denied", re.IGNORECASE)
_NO_NAME = re.compile(r"resolve host|name resolution|EAI_AGAIN|ENOTFOUND", re.IGNORECASE)
_NO_ROUTE = re.compile(
    r"no route to host|(network|host) is unreachable|E(HOST|NET)UNREACH"
    r"|(could not|failed to) connect to (?!localhost|127\.|server)",
    re.IGNORECASE,
)
_IN_GITS_FOLDER = re.compile(rf"\.git/.*{_CAUSES}|config file .*(resource busy|{_CAUSES})")
_FAR_PATH = re.compile(r"(?:^|[\s'\"\u2018])((?:\.\.)?/[^\s'\"\u2019:]+)")
_ALWAYS_THERE = ("/usr", "/bin", "/sbin", "/lib", "/etc", "/proc", "/sys", "/dev")
_END = 2000
_ONLY_UNSEEN = "Worktrees outside the sandbox only seem to be missing, so it keeps their records. Leave them."


def note_on(
    output: str, workspace: Path, settings: SandboxSettings, isolation: str, failed: bool
) -> str | None:
    """`isolation` is the one in force, so never "auto"."""
    in_namespaces = isolation == "namespaces"
    if not failed:
        output = "\n".join(line for line in output[-_END:].splitlines()[-5:] if _COMPLAINT.match(line))
    if "not a git repository" in output and _repository_is_outside(workspace):
        return (
            "The sandbox hides this folder's repository, whose .git is outside the folders that this run "
            "may use. Do not run git init."
        )
    if _IN_GITS_FOLDER.search(output) and (note := _about_git(output, workspace, in_namespaces)):
        return note
    if not in_namespaces and _NO_TERMINAL.search(output):
        return (
            "The sandbox lets no command open a terminal, so pexpect, script and tmux cannot work here. "
            "A call with tty=true has one terminal, and cannot open another."
        )
    is_denied = bool(_DENIED.search(output))
    facts = []
    if is_denied or (in_namespaces and _misses_a_path_outside(output, workspace)):
        facts.append(_about_files(workspace, settings, in_namespaces))
    if settings.network is False and in_namespaces and (_NO_ROUTE.search(output) or _NO_NAME.search(output)):
        facts.append("Commands have no network, apart from this run's own localhost.")
    elif settings.network is False and not in_namespaces:
        if is_denied or _NO_NAME.search(output) or re.search(r"(?i)(n't|not|failed to) connect", output):
            facts.append("Commands have no network, not even localhost.")
    elif settings.network == "public" and _NO_ROUTE.search(output):
        facts.append(
            "Commands reach the internet, package indexes and this run's own localhost, but a private "
            "address only if the operator lists it in sandbox.allow_hosts."
        )
    return " ".join(["The sandbox may be the cause.", *facts]) if facts else None


def _about_git(output: str, workspace: Path, in_namespaces: bool) -> str | None:
    if not _repository_is_outside(workspace):
        is_pruning = in_namespaces and ".git/worktrees/" in output
        return _ONLY_UNSEEN if is_pruning else None
    text = (
        "Others use this repository too, so the sandbox keeps its config, hooks and list of worktrees "
        "read-only. For a setting, use git config --global."
    )
    if in_namespaces:
        return text
    if os.path.lexists(workspace / ".git"):
        return f"{text} You can commit, but not delete a ref, as a rebase does."
    return f"{text} From this subfolder you can read it, but not commit."


def _about_files(workspace: Path, settings: SandboxSettings, in_namespaces: bool) -> str:
    writable = ", ".join(["the workspace", "$HOME", *map(str, settings.write)])
    if in_namespaces:
        text = (
            f"Commands can write only in {writable} and this run's own /tmp, and beyond those see only "
            "system files and installed programs. They cannot use sudo."
        )
    else:
        text = (
            f"Commands can write only in {writable} and $TMPDIR (not /tmp), and beyond those read only "
            "system files and installed programs. They cannot use sudo or System V IPC, or signal what "
            "another call started: stop that with job_cancel."
        )
    if workspace.exists() and workspace.stat().st_uid != os.geteuid():
        text += " The workspace belongs to another user, and even root must obey its modes."
    return text


def _misses_a_path_outside(output: str, workspace: Path) -> bool:
    """It never looks whether the path exists, which would tell one tenant of another's files."""
    return any(
        not any(Path(path).is_relative_to(each) for each in (str(workspace), str(HOME), *_ALWAYS_THERE))
        for line in output[-_END:].splitlines()
        if "no such file or directory" in line.lower()
        for path in _FAR_PATH.findall(line)
    )


def _repository_is_outside(workspace: Path) -> bool:
    """In a worktree or a submodule, .git is a file that names a folder elsewhere."""
    found = any(os.path.lexists(each / ".git") for each in (workspace, *workspace.parents))
    return found and not (workspace / ".git").is_dir()
