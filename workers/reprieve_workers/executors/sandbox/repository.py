"""The part of a workspace's git repository that lies outside it, as a worktree's or a subfolder's does."""

import os
import stat
import subprocess
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_LONGEST_POINTER = 4096
# Commands may have written the repository's configuration, and this git is outside the sandbox.
_GIT = ("git", "-c", "core.fsmonitor=false", "--no-optional-locks")
_OFFLINE = {"GIT_ALLOW_PROTOCOL": "none", "GIT_NO_LAZY_FETCH": "1"}


class Repository(NamedTuple):
    read: list[Path]
    """The rest of its files. Without them, `git commit -a` would record that they were all deleted."""
    write: list[Path]


def repository_of(workspace: Path, may_use: Callable[[Path], bool], roots: Collection[Path]) -> Repository:
    """Blocks. `may_use` says whether the caller could start a run in a folder."""
    top = next((each for each in (workspace, *workspace.parents) if os.path.lexists(each / ".git")), None)
    with suppress(OSError, ValueError, subprocess.TimeoutExpired):
        if top and (top == workspace or (may_use(top) and _belongs(workspace, top, top in roots))):
            data = _data_of(top)
            if data and not data.is_relative_to(workspace) and may_use(data):
                return Repository([] if top == workspace else [top], [data])
    return Repository([], [])


def _belongs(workspace: Path, top: Path, is_root: bool) -> bool:
    """A folder that only happens to lie in a repository has other runs' workspaces beside it."""

    def git(*arguments: str) -> subprocess.CompletedProcess[bytes]:
        env = os.environ | _OFFLINE
        return subprocess.run([*_GIT, *arguments], cwd=top, env=env, capture_output=True, timeout=30)

    way = workspace.relative_to(top)
    if git("ls-files", "--", f":(literal){way}").stdout:
        return True
    return not is_root and git("check-ignore", "--quiet", "--", f"./{way}").returncode == 1


def _data_of(top: Path) -> Path | None:
    """A command can point `.git` anywhere, so the other end must point back."""
    entry = top / ".git"
    if stat.S_ISDIR(entry.lstat().st_mode):
        return entry
    own = (top / _text_of(entry).removeprefix("gitdir: ")).resolve()
    if own.parent.name == "worktrees":
        is_ours = (own / _text_of(own / "gitdir")).resolve() == entry
        return own.parent.parent if is_ours else None
    settings = (line.partition("=") for line in _text_of(own / "config").splitlines())  # A submodule's.
    back = [(own / value.strip()).resolve() for name, _, value in settings if name.strip() == "worktree"]
    return own if back == [top] else None


def _text_of(file: Path) -> str:
    descriptor = os.open(file, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    try:
        return os.fsdecode(os.read(descriptor, _LONGEST_POINTER)).rstrip("\r\n")
    finally:
        os.close(descriptor)
