"""Finds the files that a search covers, and remembers what it passed over."""

import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from reprieve_workers.tools.context import Context
from reprieve_workers.tools.programs import read_from

RIPGREP = ("rg", "--no-config", "--color=never")
_LOG_ENTRY = re.compile(r"^(?:rg: )?DEBUG\|", re.MULTILINE)
_IGNORING = re.compile(r": ignoring \./(.*?): Ignore\(", re.DOTALL)


class Walk:
    """Names are relative to `root`. ripgrep's own walk would drop symlinks without a word."""

    def __init__(self, context: Context, root: Path, with_ignored: bool) -> None:
        self.context, self.root, self._with_ignored = context, root, with_ignored
        self.directories: list[str] = []
        self.ignored: list[str] = []  # Directories end in a slash.
        self.file_links: set[str] = set()
        self.directory_links: list[str] = []
        self.problems: list[str] = []
        self.stopped = False
        self._excluded: set[str] = set()
        self._tracked: set[str] = set()
        self._prefix = "" if root == context.workspace else f"{root.relative_to(context.workspace)}/"

    def label(self, name: str) -> str:
        """The name as the tools take it, on one line."""
        return _readable(self._prefix + name).replace("\n", "␊")

    def target(self, link: str) -> Path:
        return Path(os.path.realpath(self.root / link))

    def files(self) -> Iterator[str]:
        """Regular files and links to files, in a stable order."""
        if not self._with_ignored:
            self._read_ignore_rules()
        pending = self._entries("", False)
        while pending and not self.stopped:
            name, entry, excluded = pending.pop()
            if excluded and name not in self._tracked:
                self.ignored.append(name + "/" * entry.is_dir(follow_symlinks=False))
            elif entry.is_symlink():
                if os.path.isdir(entry):  # noqa: PTH112 (Path.is_dir raises for a forbidden target)
                    self.directory_links.append(name)
                else:
                    self.file_links.add(name)
                    yield name
            elif entry.is_dir():
                self.directories.append(name)
                pending += self._entries(f"{name}/", excluded)
            elif entry.is_file():
                yield name

    def _entries(self, folder: str, excluded: bool) -> list[tuple[str, os.DirEntry[str], bool]]:
        """Last first, to be popped."""
        self.stopped |= self.context.cancelled.is_set()
        try:
            with os.scandir(f"{self.root}/{folder}") as scan:
                entries = {folder + entry.name: entry for entry in scan if entry.name != ".git"}
        except OSError as error:
            self.problems.append(f"{self.label(folder) or '.'}: {error.strerror}")
            return []
        return [
            (name, entries[name], excluded or _readable(name) in self._excluded)
            for name in sorted(entries, reverse=True)
        ]

    def _read_ignore_rules(self) -> None:
        """ripgrep applies the ignore files, and its debug log names each path that they exclude."""
        in_repository = any(os.path.lexists(folder / ".git") for folder in (self.root, *self.root.parents))
        command = [*RIPGREP, "--files", "--debug", "--hidden", "--glob=!.git"]
        if not in_repository:
            command.append("--no-require-git")
            # No repository bounds the rules, and a stray ~/.gitignore of `*` would hide everything.
            if any(os.path.lexists(folder / ".gitignore") for folder in self.context.workspace.parents):
                command.append("--no-ignore-parent")
        # From inside the root, because ripgrep 13 misapplies a parent's anchored rules to any other path.
        with read_from([*command, "."], self.root, complaint_bytes=-1) as ripgrep:
            while ripgrep.stdout.read(2**16):
                pass
        self.stopped = ripgrep.exit_code < 0
        entries = map(_IGNORING.search, _LOG_ENTRY.split(ripgrep.complaint))
        self._excluded = {found[1] for found in entries if found} - {".git"}
        if in_repository and self._excluded and not self.stopped and shutil.which("git"):
            # To git, a file that is committed is not ignored, whatever the rules say.
            with read_from(["git", "ls-files", "-ciz", "--exclude-standard"], self.root) as git:
                names = map(PurePosixPath, os.fsdecode(git.stdout.read()).split("\0"))
            self._tracked = {str(path) for name in names for path in (name, *name.parents)}


def _readable(name: str) -> str:
    return name if name.isascii() else os.fsencode(name).decode(errors="replace")
