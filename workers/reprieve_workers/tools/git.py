"""Tools that read and add to a git repository, through git itself."""

import os
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from pydantic import Field

from reprieve_workers.tools.context import BuiltInContext, Refusal, ToolError
from reprieve_workers.tools.function_tool import built_in
from reprieve_workers.tools.locks import locked
from reprieve_workers.tools.pages import Offset, page_chars, show, show_page
from reprieve_workers.tools.paths import confine, existing_directory
from reprieve_workers.tools.programs import launcher, needs, read_from

Repository = Annotated[str, Field(description="Its directory.")]
Paths = Annotated[tuple[str, ...], Field(description="Only these, within the repository.")]
Stat = Annotated[bool, Field(description="Show counts of changed lines instead of the patch.")]

# Git passes options like these on to hooks, so the commands that write are given none.
READING_GIT = (
    *("git", "-c", "color.ui=false", "-c", "core.quotePath=false"),
    # Left alone, `status` and `diff` each take index.lock to refresh the index, and a commit then fails.
    *("--no-optional-locks", "-c", "diff.autoRefreshIndex=false"),
)
needs_git = needs("git", "git")


@built_in(read_only=True, missing=needs_git)
def git_status(
    context: BuiltInContext, paths: Paths = (), repository: Repository = ".", offset: Offset = 0
) -> None:
    """Show the branch and the changed files, in git's short format: staged state, unstaged state, path."""
    _Git(context, repository).show(["status", "--short", "--branch"], paths, offset, "No changes.")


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
    arguments = ["diff", *_patch_options(stat), *(["--cached"] if staged else []), *_revision(revision)]
    _Git(context, repository).show(arguments, paths, offset, "No differences.")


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
    arguments = ["log", f"--max-count={limit}", "--format=%h %as %an: %s", *_revision(revision)]
    _Git(context, repository).show(arguments, paths, offset, "No commits.")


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
    git = _Git(context, repository)
    commit, colon, file = revision.partition(":")
    if colon:
        target = f"{''.join(_revision(commit))}:./{git.relative(file)}"
        git.show(["show", target], (), offset, "The file is empty.")
    else:
        arguments = ["show", "--format=medium", *_patch_options(stat), *_revision(revision)]
        git.show(arguments, paths, offset, "The commit changed nothing there.")


@built_in(missing=needs_git)
def git_add(
    context: BuiltInContext,
    paths: Annotated[tuple[str, ...], Field(min_length=1, description="Files or directories; `.` for all.")],
    repository: Repository = ".",
) -> None:
    """Stage new, changed and deleted files."""
    _Git(context, repository).change(["add", "--verbose"], paths)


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
    git = _Git(context, repository)
    if not paths and git.has_staged_outside():
        raise Refusal("changes outside this directory are staged too: name the `paths` to commit")
    git.change(["commit", "--cleanup=whitespace", "--file=-"], paths, message)


class _Git:
    """Git in one directory, which may be only a part of its repository."""

    def __init__(self, context: BuiltInContext, repository: str) -> None:
        self._context = context
        self._directory = existing_directory(context, repository)
        self._is_top = (self._directory / ".git").exists()

    def relative(self, path: str) -> str:
        full = self._directory / path
        # Git tracks a symlink itself, so where it points does not matter.
        is_link = full.is_symlink()
        real = confine(self._context, full.parent) / full.name if is_link else confine(self._context, full)
        return os.path.relpath(real, self._directory)

    def _pathspecs(self, paths: Sequence[str]) -> list[str]:
        """Each path is marked as literal, since `--literal-pathspecs` would also apply inside hooks."""
        # With this variable on, git would read the mark as a part of the name.
        variable = launcher.get().environment.get("GIT_LITERAL_PATHSPECS", "")
        is_literal = variable.lower() in ("1", "true", "yes", "on")
        return [("" if is_literal else ":(literal)") + self.relative(path) for path in paths]

    def show(self, arguments: list[str], paths: Sequence[str], offset: int, if_empty: str) -> None:
        # Given any path, git hides merges and empty commits. So `.` is passed only from a subdirectory.
        scope = self._pathspecs(paths) or ([] if self._is_top else ["."])
        with read_from([*READING_GIT, *arguments, "--", *scope], self._directory) as git:
            page = show_page(git.stdout, offset, page_chars(self._context))
            if page.more:
                git.abandon()
                return
        if git.exit_code:
            cause = git.complaint.partition("\nusage:")[0] or "it was stopped"
            raise ToolError(f"git {arguments[0]} failed: {cause}")
        if not page.text and not offset:
            show("", if_empty)

    def change(self, arguments: list[str], paths: Sequence[str], stdin: str = "") -> None:
        command = ["git", *arguments, "--", *self._pathspecs(paths)]
        # Git fails rather than waits when another writer has the index.
        with locked(self._context, [Path(self._ask("rev-parse", "--absolute-git-dir"))]):
            git = launcher.get().start(command, cwd=self._directory, stdin=subprocess.PIPE)
            git.communicate(stdin.encode())
        if git.returncode:
            self._context.exit_code = git.returncode
            raise ToolError(f"git {arguments[0]} failed; its output says why")

    def has_staged_outside(self) -> bool:
        if self._is_top:
            return False
        inside = self._ask("rev-parse", "--show-prefix")
        staged = self._ask("diff", "--cached", "--name-only", "--no-relative", "--no-renames", "-z")
        return any(name and not name.startswith(inside) for name in staged.split("\0"))

    def _ask(self, *arguments: str) -> str:
        with read_from([*READING_GIT, *arguments], self._directory) as git:
            answer = os.fsdecode(git.stdout.read())
        if git.exit_code:
            raise ToolError(f"git failed: {git.complaint or 'it was stopped'}")
        return answer.removesuffix("\n")


def _patch_options(stat: bool) -> list[str]:
    return ["--no-color", "--no-ext-diff", "--relative", "--stat=200" if stat else "--patch"]


def _revision(revision: str | None) -> list[str]:
    # Git reads a leading `-` as an option, and what follows `:` as a path, which could leave the workspace.
    if revision and (revision.startswith("-") or ":" in revision):
        raise ToolError(f"{revision!r} is not a revision: it cannot start with `-` or contain `:`")
    return [revision] if revision else []
