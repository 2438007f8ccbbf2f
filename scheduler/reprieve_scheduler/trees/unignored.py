"""Finds the files and links of a folder that git would not ignore, in nested repositories too.

Each repository has its own rules and its own tracked files, which are never ignored. Git judges copies of
the rules, laid out in a scratch folder.
"""

import os
import posixpath
import stat
from bisect import bisect_left
from codecs import BOM_UTF8
from collections.abc import Collection, Generator, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import IO, NamedTuple

from reprieve_scheduler.errors import TreeError
from reprieve_scheduler.trees import folders
from reprieve_scheduler.trees.scratch_git import ScratchGit

_LARGEST_RULES = 2**22
_LARGEST_INDEX = 2**28
_SMALLEST_PIPE = 2**14


class Found(NamedTuple):
    path: str
    parent: int
    """Open until the next one is asked for."""
    status: os.stat_result


@dataclass
class _Repository:
    prefix: str
    git_folder: str | None
    shadow: str
    """Where its rules are copied, in the scratch folder."""
    has_rules: bool = False
    tracked: list[str] | None = None


def unignored(top: int, git: ScratchGit, known: Collection[str] = ()) -> Generator[Found, None, None]:
    """Paths that are `known` are found whatever the rules say. Close it if it is left unfinished."""
    with ExitStack() as stack:
        yield from _Search(top, git, known, stack).under(top, "", None)


def _holds(paths: list[str], path: str, is_folder: bool) -> bool:
    """Whether these sorted paths have this file, or one in this folder."""
    index = bisect_left(paths, path + "/" * is_folder)
    return index < len(paths) and (paths[index].startswith(path + "/") if is_folder else paths[index] == path)


class _Search:
    def __init__(self, top: int, git: ScratchGit, known: Collection[str], stack: ExitStack) -> None:
        self._top, self._git, self._known, self._stack = top, git, sorted(known), stack
        self._repositories = 0
        self._judge: tuple[IO[bytes], IO[bytes]] | None = None

    def under(self, folder: int, prefix: str, repository: _Repository | None) -> Iterator[Found]:
        entries, rules = folders.listed(folder, prefix), b""
        if (dot_git := entries.pop(".git", None)) or not repository:
            self._repositories += 1
            git_folder = self._git_folder(prefix, dot_git) if dot_git else None
            repository = _Repository(prefix, git_folder, f"rules/{self._repositories}/")
            rules = self._read(f"{git_folder}/info/exclude", _LARGEST_RULES) if git_folder else b""
        if ".gitignore" in entries:
            rules += b"\n" + self._read(prefix + ".gitignore", _LARGEST_RULES).removeprefix(BOM_UTF8)
        shadow = repository.shadow + prefix.removeprefix(repository.prefix)
        if rules:
            (self._git.folder / shadow).mkdir(parents=True, exist_ok=True)
            (self._git.folder / shadow / ".gitignore").write_bytes(rules)
            repository.has_rules = True

        are_folders = {name: stat.S_ISDIR(status.st_mode) for name, status in entries.items()}
        ignored: set[str] = set()
        if repository.has_rules:
            new = {n: each for n, each in are_folders.items() if not _holds(self._known, prefix + n, each)}
            ignored = set(self._ignored(shadow, new))
        for name, status in entries.items():
            path = prefix + name
            if name in ignored and not self._is_tracked(repository, path, are_folders[name]):
                continue
            if stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode):
                yield Found(path, folder, status)
            elif are_folders[name] and (inner := folders.open_listed_folder(folder, path, status.st_mode)):
                with inner:
                    yield from self.under(inner.descriptor, path + "/", repository)

    def _read(self, path: str, largest: int) -> bytes:
        """Nothing, unless it is a regular file that is reached through no link."""
        with suppress(OSError), folders.open_parent(self._top, path) as (parent, _):
            if file := folders.open_file(parent, path, 0o400):
                with file as descriptor:
                    return os.pread(descriptor, min(file.status.st_size, largest), 0)
        return b""

    def _git_folder(self, prefix: str, dot_git: os.stat_result) -> str | None:
        if stat.S_ISDIR(dot_git.st_mode):
            return prefix + ".git"
        pointer = os.fsdecode(self._read(prefix + ".git", 4096)).removeprefix("gitdir:").strip()
        path = posixpath.normpath(posixpath.join(prefix, pointer))  # A submodule's is relative.
        return None if "\0" in path or path.split("/")[0] in ("", "..") else path

    def _ignored(self, shadow: str, are_folders: dict[str, bool]) -> Iterator[str]:
        names = list(are_folders)
        for name in names:
            if are_folders[name] and name != ".gitignore":  # Git looks, for a rule that ends with a slash.
                (self._git.folder / shadow / name).mkdir(parents=True, exist_ok=True)
        # Questions that fit in the pipe cannot block while git waits for us to read its answers.
        at_once = max(1, _SMALLEST_PIPE // (len(os.fsencode(shadow)) + 256))
        for start in range(0, len(names), at_once):
            if not self._judge:
                command = "check-ignore", "--no-index", "--stdin", "-z", "--verbose", "--non-matching"
                self._judge = self._stack.enter_context(self._git.running(*command))
            (questions, answers), asked, answer = self._judge, names[start : start + at_once], b""
            questions.write(os.fsencode("".join(f"{shadow}{name}\0" for name in asked)))
            questions.flush()
            while answer.count(b"\0") < 4 * len(asked):
                if not (more := os.read(answers.fileno(), folders.CHUNK)):
                    raise TreeError("git was stopped while it read the .gitignore files")
                answer += more
            for name, rule in zip(asked, answer.split(b"\0")[2::4], strict=True):
                if rule and not rule.startswith(b"!"):
                    yield name

    def _is_tracked(self, repository: _Repository, path: str, is_folder: bool) -> bool:
        if repository.tracked is None:
            repository.tracked = sorted(self._tracked(repository.git_folder)) if repository.git_folder else []
        path = path.removeprefix(repository.prefix)
        return _holds(repository.tracked, path, False) or _holds(repository.tracked, path, is_folder)

    def _tracked(self, git_folder: str) -> list[str]:
        """None are, if the index is missing or damaged."""
        names = ["index"]
        with suppress(OSError), folders.open_parent(self._top, git_folder + "/") as (folder, _):
            names += [name for name in folders.listed(folder, "") if name.startswith("sharedindex.")][:20]
        with ExitStack() as copies:
            for name in names:
                (self._git.repository / name).write_bytes(self._read(f"{git_folder}/{name}", _LARGEST_INDEX))
                copies.callback((self._git.repository / name).unlink)
            listing = b""
            with suppress(TreeError), self._git.running("ls-files", "-z") as (_, output):
                listing = output.read()
        return os.fsdecode(listing).split("\0")[:-1]
