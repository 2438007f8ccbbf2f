"""What git's bare answer leaves out, in words for a model."""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path

from reprieve_workers.tools.authoring.context import BuiltInContext
from reprieve_workers.tools.git.repository import Git, repository_around

NAMED = 5
_SUBMODULE_MODE = "160000"
_FOLDERS_LOOKED_AT = 2000


def pass_repository(context: BuiltInContext, folder: Path) -> str:
    return f"repository={json.dumps(os.path.relpath(folder, context.workspace), ensure_ascii=False)}"


def shells_repository(context: BuiltInContext) -> Iterator[str]:
    if context.shell_directory:
        folder = repository_around(Path(os.path.realpath(context.shell_directory)), context.workspace)
        if folder:
            yield f"The shell is in another repository: pass {pass_repository(context, folder)} for that one."


def repositories_nearby(context: BuiltInContext) -> Iterator[str]:
    """For a call that found no repository where it looked."""
    yield "Git tools start from the workspace, wherever the shell is, unless `repository` names a folder."
    if likeliest := next(shells_repository(context), None):
        yield likeliest
        return
    folders = chain([context.workspace], *(context.workspace.glob(depth) for depth in ("*/", "*/*/")))
    found = (
        folder
        for folder in islice(folders, _FOLDERS_LOOKED_AT)
        if os.path.lexists(folder / ".git") and folder.resolve() == folder
    )
    if choices := sorted(pass_repository(context, folder) for folder in islice(found, NAMED)):
        yield f"You can pass {' or '.join(choices)}."


def unfinished_operations(git: Git) -> Iterator[str]:
    """They are told by the files that git keeps for them, since its short status does not name them."""

    def has(name: str) -> bool:
        return (git.git_dir / name).exists()

    def has_ref(name: str) -> bool:
        return (
            bool(git.ask("rev-parse", "-q", "--verify", name, may_fail=True))
            if has("reftable")
            else has(name)
        )

    next_step = b""
    with suppress(OSError):
        next_step = (git.git_dir / "sequencer/todo").read_bytes()
    under_way = {
        "am": has("rebase-apply/applying"),
        "rebase": has("rebase-merge") or has("rebase-apply"),
        "merge": has("MERGE_HEAD"),
        "cherry-pick": has_ref("CHERRY_PICK_HEAD") or next_step.startswith(b"p"),
        "revert": has_ref("REVERT_HEAD") or next_step.startswith(b"revert"),
    }
    if name := next((name for name, found in under_way.items() if found), None):
        yield (
            f"A `git {name}` is unfinished. Once any conflicts are resolved and staged, "
            f"`git {name} --continue` goes on with it; `git {name} --abort` undoes it."
        )
    if has("BISECT_LOG"):
        yield "A `git bisect` is unfinished: `git bisect reset` ends it."


def missing_history(git: Git) -> Iterator[str]:
    if git.is_shallow:
        yield "This is a shallow clone: history is cut off, and its oldest commits seem to add every file."


def submodules_in_status(git: Git, text: str) -> Iterator[str]:
    # Only a submodule can have these states in the second column.
    if names := [line[3:].rpartition(" -> ")[2] for line in text.split("\n") if _has_inner_changes(line)]:
        example = pass_repository(git.context, Path(os.path.normpath(git.directory / names[0].strip('"'))))
        yield f"`m` or `?` marks a submodule with changes of its own. To see them, pass it, as in {example}."


def _has_inner_changes(line: str) -> bool:
    return line[1:3] in ("m ", "? ") and line[0] != "?"


def submodules_in_diff(git: Git, command: Sequence[str], scope: Sequence[str]) -> Iterator[str]:
    """A patch has only a submodule's commit. `command` gives the same changes as the patch did."""
    fields = iter(git.ask(*command, "--raw", "-z", "--no-renames", "--no-abbrev", *scope).split("\0"))
    calls = []
    for change in fields:
        if not (change := change.lstrip("\n")).startswith(":"):
            continue
        name, (old_mode, new_mode, old, new, *_) = next(fields), change[1:].split()
        if change.startswith("::") or new_mode != _SUBMODULE_MODE:
            continue
        call = pass_repository(git.context, Path(os.path.normpath(git.directory / name)))
        if old_mode == _SUBMODULE_MODE:
            # Without a new commit of its own, it is compared with its files as they are.
            commits = f"{old[:12]}..{new[:12]}" if new.strip("0") and new != old else old[:12]
            call += f', revision="{commits}"'
        calls.append(call)
    if calls:
        more = f"; and so on for {len(calls) - NAMED:,} more" if len(calls) > NAMED else ""
        yield f"Changes inside submodules are not shown. Call git_diff with {'; '.join(calls[:NAMED])}{more}."


def changes_elsewhere(git: Git, scope: Sequence[str], staged: bool, has_revision: bool) -> Iterator[str]:
    """For a diff that is empty, which would read as if nothing had changed."""
    status = git.ask("status", "--short", "--no-branch", "--ignore-submodules=none", *scope, may_fail=True)
    states = {line[:2] for line in status.split("\n") if line}
    if staged and any(state[1] not in " ?" for state in states):
        yield "There are changes that are not staged: leave out `staged` to see them."
    if not (staged or has_revision) and any(state[0] not in " ?" for state in states):
        yield "There are staged changes: pass staged=true to see them."
    if any(state[1] == "?" for state in states):
        yield "There are untracked files, which git_status lists."
