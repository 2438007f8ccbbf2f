"""Finds the files that a search covers, and remembers what it passed over."""

import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from reprieve_workers.tools.authoring.context import BuiltInContext
from reprieve_workers.tools.common.paths import access_to
from reprieve_workers.tools.common.programs import launcher, read_from

RIPGREP = ("rg", "--no-config", "--color=never")
_LOG_ENTRY = re.compile(r"^(?:rg: )?DEBUG\|", re.MULTILINE)
_IGNORING = re.compile(r": ignoring \./(.*?): Ignore\(", re.DOTALL)


class Walk:
    """Names are relative to `root`. ripgrep's own walk would drop symlinks without a word."""

    def __init__(self, context: BuiltInContext, root: Path, with_ignored: bool) -> None:
        self.context, self.root, self._with_ignored = context, root, with_ignored
        self.directories: list[str] = []
        self.ignored: list[str] = []  # Directories end in a slash.
        self.file_links: set[str] = set()
        self.directory_links: list[str] = []
        self.links_out: list[str] = []
        self.problems: list[str] = []
        self.stopped = False
        self._excluded: set[str] = set()
        self._repositories: set[str] = set()  # The folders where one begins, as `_entries` names them.
        self._tracked: dict[str, set[str]] = {}
        self._base = context.workspace if root.is_relative_to(context.workspace) else root
        shown = root.relative_to(self._base) if self._base == context.workspace else root
        self._prefix = f"{shown}/" if shown.parts else ""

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
            if excluded and not self._is_tracked(name):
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
                entries = {folder + entry.name: entry for entry in scan}
        except OSError as error:
            self.problems.append(f"{self.label(folder) or '.'}: {error.strerror}")
            return []
        if entries.pop(f"{folder}.git", None):
            self._repositories.add(folder)
            if excluded:  # A submodule in an ignored folder has only its own rules.
                own = self._excluded_below(self.root / folder, Path(), in_repository=True)
                self._excluded |= {_readable(folder) + name for name in own}
                excluded = False
        return [
            (name, entries[name], excluded or _readable(name) in self._excluded)
            for name in sorted(entries, reverse=True)
        ]

    def _read_ignore_rules(self) -> None:
        folders = [self.root, *self.root.parents]
        if launcher.get().is_sandboxed:
            folders = [folder for folder in folders if access_to(self.context, folder)]
        repository = next((folder for folder in folders if os.path.lexists(folder / ".git")), None)
        # From the top, because ripgrep 13 and 14 misapply the anchored rules of folders above their start.
        top = repository or self._base
        way_down = self.root.relative_to(top)
        excluded = self._excluded_below(top, way_down, in_repository=bool(repository))
        if any(_readable(str(folder)) in excluded for folder in (way_down, *way_down.parents)):
            # An ignored folder that was asked for by name is searched, under its own rules.
            self._excluded = self._excluded_below(self.root, Path(), in_repository=False)
        else:
            prefix = _readable(f"{way_down}/") if way_down.parts else ""
            self._excluded = {name.removeprefix(prefix) for name in excluded if name.startswith(prefix)}
        if repository:
            self._repositories.add("")

    def _is_tracked(self, name: str) -> bool:
        """To git, a file that is committed is not ignored, whatever the rules say."""
        folder = name
        while (folder := folder[: folder.rfind("/", 0, -1) + 1]) not in self._repositories:
            if not folder:
                return False
        if folder not in self._tracked:
            self._tracked[folder] = _tracked_though_ignored(self.root / folder)
        return name.removeprefix(folder) in self._tracked[folder]

    def _excluded_below(self, top: Path, way_down: Path, in_repository: bool) -> set[str]:
        """ripgrep applies the ignore files, and its debug log names each path that they exclude."""
        command = [*RIPGREP, "--files", "--debug", "--hidden", "--no-ignore-parent", "--glob=!.git"]
        command += [] if in_repository else ["--no-require-git"]
        command += _side_turnings(way_down)
        with read_from([*command, "."], top, complaint_bytes=-1) as ripgrep:
            while ripgrep.stdout.read(2**16):
                pass
        self.stopped |= ripgrep.exit_code < 0
        entries = map(_IGNORING.search, _LOG_ENTRY.split(ripgrep.complaint))
        return {found[1] for found in entries if found} - {".git"}


def _tracked_though_ignored(folder: Path) -> set[str]:
    """With the folders that lead to them."""
    if not shutil.which("git"):
        return set()
    with read_from(["git", "ls-files", "-ciz", "--exclude-standard"], folder) as git:
        names = map(PurePosixPath, os.fsdecode(git.stdout.read()).split("\0"))
    return {str(path) for name in names for path in (name, *name.parents)}


def _side_turnings(way_down: Path) -> Iterator[str]:
    """Options that keep ripgrep out of other folders. A positive glob would override the ignore files."""
    so_far = "/"
    for character in f"{way_down}/" if way_down.parts else "":
        if not re.fullmatch(r"[\w ./-]", character, re.ASCII):
            return
        yield f"--glob=!{so_far}{'?' if character == '/' else f'[!{character}]'}*"
        so_far += character


def _readable(name: str) -> str:
    return name if name.isascii() else os.fsencode(name).decode(errors="replace")
