"""Tools that read and add to a git repository, through git itself."""

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Annotated

from pydantic import Field

from reprieve_workers.tools.authoring.context import BuiltInContext, Refusal, ToolError
from reprieve_workers.tools.authoring.function_tool import built_in
from reprieve_workers.tools.common.pages import Offset, show
from reprieve_workers.tools.common.paths import confine
from reprieve_workers.tools.common.programs import needs
from reprieve_workers.tools.git import notes as git_notes
from reprieve_workers.tools.git.pages import show_answer
from reprieve_workers.tools.git.paths import GitPaths
from reprieve_workers.tools.git.repository import Git, NoRepository

Repository = Annotated[str, Field(description="Its directory, from the workspace.")]
Paths = Annotated[tuple[str, ...], Field(description="Only these, within the repository.")]
Stat = Annotated[bool, Field(description="Show counts of changed lines instead of the patch.")]

needs_git = needs("git", "git")


@built_in(read_only=True, missing=needs_git)
def git_status(
    context: BuiltInContext, paths: Paths = (), repository: Repository = ".", offset: Offset = 0
) -> None:
    """Show the branch and the changed files, in git's short format: staged state, unstaged state, path."""
    git, wanted = _open(context, repository, paths)

    def notes(text: str) -> Iterator[str]:
        yield from git_notes.unfinished_operations(git)
        yield from _on_scope(git, wanted)
        yield from git_notes.submodules_in_status(git, text)

    command = ["status", "--short", "--branch", "--ignore-submodules=none", *git.scope(wanted.names)]
    show_answer(git, command, offset, notes)


@built_in(read_only=True, missing=needs_git)
def git_diff(
    context: BuiltInContext,
    revision: Annotated[str | None, Field(description="A commit to compare with, or a range.")] = None,
    staged: bool = False,
    paths: Paths = (),
    stat: Stat = False,
    repository: Repository = ".",
    offset: Offset = 0,
) -> None:
    """Show unstaged changes, staged ones, or those since a revision. Untracked files are not shown."""
    git, wanted = _open(context, repository, paths, in_history=bool(revision))
    command = ["diff", *_diff_options(wanted), *["--cached"] * staged, *_revision(revision)]
    scope = git.scope(wanted.names)
    is_range = ".." in (revision or "")

    def notes(text: str) -> Iterator[str]:
        if not text and not wanted.are_all_unknown():
            yield "No differences."
        if not text and not is_range:
            yield from git_notes.changes_elsewhere(git, scope, staged, bool(revision))
        if not is_range:
            yield from git_notes.unfinished_operations(git)
        yield from _on_scope(git, wanted)
        if text and (stat or "Subproject commit" in text):
            yield from git_notes.submodules_in_diff(git, command, scope)

    show_answer(git, [*command, *_form(stat), *scope], offset, notes)


@built_in(read_only=True, missing=needs_git)
def git_log(
    context: BuiltInContext,
    revision: Annotated[str | None, Field(description="A branch, commit or range.")] = None,
    paths: Paths = (),
    limit: Annotated[int, Field(ge=1, le=100_000, description="The most commits to show.")] = 20,
    repository: Repository = ".",
    offset: Offset = 0,
) -> None:
    """List commits, newest first: hash, date, author and subject."""
    git, wanted = _open(context, repository, paths, in_history=True)
    selection = [*_revision(revision), *git.scope(wanted.names)]

    def notes(text: str) -> Iterator[str]:
        if not text and not wanted.are_all_unknown():
            yield "No commits."
        may_go_on = offset or text.count("\n") >= limit
        if may_go_on and git.ask("log", f"--skip={limit}", "-1", "--format=%h", *selection):
            yield f"Older commits are left out: the list stops at limit={limit}."
        yield from git_notes.missing_history(git)
        yield from _on_scope(git, wanted)

    show_answer(git, ["log", f"--max-count={limit}", "--format=%h %as %an: %s", *selection], offset, notes)


@built_in(read_only=True, missing=needs_git)
def git_show(
    context: BuiltInContext,
    revision: Annotated[str, Field(description="A commit, or `commit:path` for a file as it was.")] = "HEAD",
    paths: Paths = (),
    stat: Stat = False,
    repository: Repository = ".",
    offset: Offset = 0,
) -> None:
    """Show a commit's message and changes, or a file's content at a commit."""
    commit, colon, file = revision.partition(":")
    git, wanted = _open(context, repository, [file or "."] if colon else paths, in_history=True)
    if colon:
        _show_file(git, wanted, commit, offset)
        return
    # Without --full-history, a merge is hidden if one of its parents already had these paths as they are.
    command = ["show", "--diff-merges=first-parent", "--full-history", *_diff_options(wanted)]
    command += _revision(revision)
    scope = git.scope(wanted.names)

    def notes(text: str) -> Iterator[str]:
        if not text and not wanted.are_all_unknown():
            yield "The commit changed nothing there."
        if re.search("^Merge: ", text, re.MULTILINE):
            yield "A merge's changes are those against its first parent."
        yield from git_notes.missing_history(git)
        yield from _on_scope(git, wanted)
        if text and (stat or "Subproject commit" in text):
            yield from git_notes.submodules_in_diff(git, [*command, "--format="], scope)

    show_answer(git, [*command, "--format=medium", *_form(stat), *scope], offset, notes)


def _show_file(git: Git, wanted: GitPaths, commit: str, offset: int) -> None:
    wanted.require_here()

    def notes(text: str) -> Iterator[str]:
        if not text:
            yield "The file is empty."
        yield from wanted.doubts()
        yield from _on_shell(git)

    target = f"{''.join(_revision(commit))}:./{wanted.names[0]}"
    git.ask("cat-file", "-t", target)  # Of a missing file, `show` would say only "bad revision".
    show_answer(git, ["show", target, "--"], offset, notes, is_file=True)


@built_in(missing=needs_git)
def git_add(
    context: BuiltInContext,
    paths: Annotated[tuple[str, ...], Field(min_length=1, description="Files or directories; `.` for all.")],
    repository: Repository = ".",
) -> None:
    """Stage new, changed and deleted files."""
    git, wanted = _open(context, repository, paths)
    _change(git, wanted, ["add", "--verbose"])


@built_in(open_world=True, missing=needs_git)  # Its hooks can do anything.
def git_commit(
    context: BuiltInContext,
    message: Annotated[str, Field(min_length=1)],
    paths: Annotated[
        tuple[str, ...], Field(description="Commit just these tracked files, as they are.")
    ] = (),
    repository: Repository = ".",
) -> None:
    """Commit what is staged. The repository's hooks run."""
    git, wanted = _open(context, repository, paths)
    if not paths and _has_staged_outside(git):
        raise Refusal("changes outside this directory are staged too: name the `paths` to commit")
    _change(git, wanted, ["commit", "--cleanup=whitespace", "--file=-"], message)


def _open(
    context: BuiltInContext, repository: str, paths: Sequence[str], in_history: bool = False
) -> tuple[Git, GitPaths]:
    try:
        git = Git(context, repository)
    except NoRepository as error:
        for path in paths:  # A path that leads out is refused, repository or not.
            confine(context, Path(repository, path))
        raise ToolError(f"{error}. {' '.join(git_notes.repositories_nearby(context))}") from None
    return git, GitPaths(git, paths, in_history)


def _change(git: Git, wanted: GitPaths, arguments: list[str], stdin: str = "") -> None:
    wanted.require_here()
    doubts = list(wanted.doubts())
    try:
        git.change(arguments, wanted.names, stdin)
    finally:
        if not git.context.cancelled.is_set():
            show("", " ".join([*git_notes.unfinished_operations(git), *doubts, *_on_shell(git)]))


def _has_staged_outside(git: Git) -> bool:
    if not git.prefix:
        return False
    everything = ("--no-relative", "--no-renames", "--ignore-submodules=none")
    staged = git.ask("diff", "--cached", "--name-only", "-z", *everything)
    return any(name and not name.startswith(git.prefix) for name in staged.split("\0"))


def _on_scope(git: Git, wanted: GitPaths) -> Iterator[str]:
    yield from wanted.notes()
    if git.prefix and not wanted.names:
        yield f"This covers only the folder {git.prefix} of the repository."
    yield from _on_shell(git)


def _on_shell(git: Git) -> Iterable[str]:
    return git_notes.shells_repository(git.context) if git.directory == git.context.workspace else ()


def _diff_options(wanted: GitPaths) -> list[str]:
    """Files are compared as they are, whatever the configuration asks."""
    # --relative drops what lies beside the directory.
    is_beside = any(name.partition("/")[0] == ".." for name in wanted.names)
    return [
        *("--no-ext-diff", "--no-textconv", "--src-prefix=a/", "--dst-prefix=b/"),
        *("--submodule=short", "--ignore-submodules=untracked"),
        "--no-relative" if is_beside else "--relative",
    ]


def _form(stat: bool) -> list[str]:
    # Wide enough that no name is shortened.
    return ["--stat=5000,4096", "--stat-graph-width=60"] if stat else ["--patch"]


def _revision(revision: str | None) -> list[str]:
    # Git reads a leading `-` as an option, and what follows `:` as a path, which could leave the workspace.
    if revision and (revision.startswith("-") or ":" in revision):
        raise ToolError(f"{revision!r} is not a revision: it cannot start with `-` or contain `:`")
    return [revision] if revision else []
