"""Finds what a git tool's `paths` stand for. Git answers for a wrong path as for an unchanged file."""

import os
import re
from collections.abc import Iterator, Sequence
from functools import cache, cached_property
from itertools import islice
from pathlib import Path, PurePosixPath

from reprieve_workers.tools.authoring.context import ToolError
from reprieve_workers.tools.common.paths import confine
from reprieve_workers.tools.git.notes import NAMED, pass_repository
from reprieve_workers.tools.git.repository import Git, repository_around


class GitPaths:
    """A path starts from git's directory, or else from the workspace, as other tools' paths do."""

    def __init__(self, git: Git, given: Sequence[str], in_history: bool = False) -> None:
        """With `in_history`, a file that only old commits have counts too."""
        self._git, self._in_history = git, in_history
        self._is_known = cache(self._look_up)  # It may read the whole history.
        self._readings = {path: self._readings_of(path) for path in given}
        self._chosen = {path: self._choose(names) for path, names in self._readings.items()}
        self.names = list(self._chosen.values())
        """Relative to git's directory."""
        for path, name in self._chosen.items():
            if self._leaves_repository(name):
                raise ToolError(f"{path} is outside the repository: paths start from {git.directory}")

    def notes(self) -> Iterator[str]:
        unknown = islice((path for path, name in self._chosen.items() if not self._is_known(name)), NAMED + 1)
        absent, untracked = [], []
        for count, path in enumerate(unknown):
            if count == NAMED:
                yield "More of the paths are unknown to git than are named here."
            elif note := self._in_another_repository(path):
                yield note
            elif self._exists(self._chosen[path]):
                untracked.append(path)
            else:
                absent.append(path)
        if absent:
            advice = ": paths are names, not patterns" if re.search(r"[*?[]|^:", "".join(absent)) else ""
            yield f"Nothing has the path {', '.join(absent)}{advice}."
        if untracked:
            yield f"Git does not track {', '.join(untracked)}."
        yield from self.doubts()

    def doubts(self) -> Iterator[str]:
        for path, (first, *others) in self._readings.items():
            if others and self._chosen[path] == first and self._exists(others[0]):
                whole = os.path.relpath(self._git.directory / first, self._git.context.workspace)
                yield f"{path} was taken as {whole} of the workspace: for the other, pass `{others[0]}`."

    def are_all_unknown(self) -> bool:
        return bool(self.names) and not any(map(self._is_known, self.names))

    def require_here(self) -> None:
        """`git add` succeeds, and adds nothing, for a file in a nested repository."""
        for path in self._chosen:
            if note := self._in_another_repository(path):
                raise ToolError(note)

    def _readings_of(self, path: str) -> list[str]:
        if not path:
            raise ToolError("a path cannot be empty: for everything, pass `.`")
        directory, workspace = self._git.directory, self._git.context.workspace
        starts = [directory, workspace] if (workspace / path).is_relative_to(directory) else [directory]
        names = dict.fromkeys(self._relative(start / path) for start in dict.fromkeys(starts))
        return list(names)

    def _relative(self, full: Path) -> str:
        context = self._git.context
        # Git tracks a symlink itself, so where it points does not matter.
        real = confine(context, full.parent) / full.name if full.is_symlink() else confine(context, full)
        return os.path.relpath(real, self._git.directory)

    def _choose(self, names: list[str]) -> str:
        if len(names) == 1:
            return names[0]
        return next((name for name in names if self._exists(name) or self._is_known(name)), names[0])

    def _leaves_repository(self, name: str) -> bool:
        return PurePosixPath(os.path.normpath(self._git.prefix + name)).parts[:1] == ("..",)

    def _exists(self, name: str) -> bool:
        return os.path.lexists(self._git.directory / name)

    def _in_another_repository(self, path: str) -> str | None:
        name = self._chosen[path]
        inner = repository_around((self._git.directory / name).parent, self._git.directory)
        if inner and not name.startswith("../") and not self._is_known(name):
            return f"{path} is in another repository: pass {pass_repository(self._git.context, inner)}."
        return None

    def _look_up(self, name: str) -> bool:
        if self._leaves_repository(name):
            return False
        if name == "." or os.path.normpath(self._git.prefix + name) in self._tracked:
            return True
        if not self._in_history:
            return False
        everywhere = ("--all", "--reflog", "--full-history")
        return bool(self._git.ask("rev-list", "-1", *everywhere, *self._git.pathspecs([name])))

    @cached_property
    def _tracked(self) -> set[str]:
        """What the index or the last commit has at these paths, with its folders, from the top."""
        names = [
            name for each in self._readings.values() for name in each if not self._leaves_repository(name)
        ]
        options = ("-z", "--full-name", *self._git.pathspecs(names))
        # Before the first commit there is no HEAD.
        listing = self._git.ask("ls-files", "--with-tree=HEAD", *options, may_fail=True)
        found = set((listing or self._git.ask("ls-files", *options)).split("\0"))
        folders = {PurePosixPath(folder) for folder in {name.rpartition("/")[0] for name in found}}
        return found | {str(each) for folder in folders for each in (folder, *folder.parents)}
