"""What a run may have of its git repository, which it may share with the user and with other runs."""

import os
import stat
import subprocess
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from reprieve_workers.executors.sandbox.links import lies_in, real_folder

REDIRECTION = "commondir"
_OBEYED_FOLDERS = ("hooks", "modules", "worktrees")
_HISTORY = ("objects", "refs", "logs", "reftable", "rr-cache", "lfs")
_LONGEST_POINTER, _MOST_WORKTREES = 4096, 1000
# Commands may have written the repository's configuration, and this git is outside the sandbox.
_GIT = ("git", "-c", "core.fsmonitor=false", "--no-optional-locks")
_OFFLINE = {"GIT_ALLOW_PROTOCOL": "none", "GIT_NO_LAZY_FETCH": "1"}


class Repository(NamedTuple):
    """The part that lies outside the workspace, as a worktree's or a subfolder's does."""

    read: tuple[Path, ...] = ()
    """The rest of its files. Without them, `git commit -a` would record that they were all deleted."""
    shared: Path | None = None
    """The .git that others use too."""
    own: Path | None = None
    """The folder of a worktree's or a submodule's HEAD and index."""

    def folders(self) -> list[Path]:
        return [each for each in (self.shared, self.own) if each]

    def harmless_parts(self) -> list[Path]:
        """What Landlock alone lets a run write. It cannot open a folder and close something in it."""
        shared = [self.shared / name for name in _HISTORY] if self.shared else []
        return [self.own, *shared] if self.own and not self.read else []

    def prepare(self) -> None:
        """Only what exists can be made read-only. Git takes these, while they are empty, for absent."""
        for folder in self.folders() if self.shared else ():
            if os.statvfs(folder).f_flag & os.ST_RDONLY:
                continue
            with real_folder(folder) as opened:
                with suppress(FileExistsError, PermissionError):
                    os.mknod("config.worktree", stat.S_IFREG | 0o644, dir_fd=opened)
                for name in _OBEYED_FOLDERS if folder == self.shared else ():
                    with suppress(FileExistsError, PermissionError):
                        os.mkdir(name, dir_fd=opened)

    def frozen(self, workspace: Path) -> list[Path]:
        """What commands must not change: all that others' git obeys, and the records of others' worktrees."""
        if not self.shared:
            return list(_unseen_worktrees(self.own or workspace / ".git", workspace))
        own = [self.own / name for name in ("commondir", "gitdir", "config.worktree")] if self.own else []
        return [*own, *(self.shared / name for name in ("config", "config.worktree", *_OBEYED_FOLDERS))]

    def undo_redirection(self) -> None:
        """With this file, git would take its config from elsewhere. Git itself never puts one here."""
        if self.shared:
            with suppress(OSError), real_folder(self.shared) as opened:
                os.unlink(REDIRECTION, dir_fd=opened)


def repository_of(workspace: Path, may_use: Callable[[Path], bool], roots: Collection[Path]) -> Repository:
    """Blocks. `may_use` says whether the caller could start a run in a folder."""
    top = top_of(workspace)
    with suppress(OSError, ValueError, subprocess.TimeoutExpired):
        if top and (top == workspace or (may_use(top) and _belongs(workspace, top, top in roots))):
            data, own = data_of(top)
            if not data.is_relative_to(workspace) and may_use(data):
                if top != workspace:
                    return Repository((top,), data, None if own == data else own)
                return Repository((), None if own == data else data, own)
    return Repository()


def top_of(folder: Path) -> Path | None:
    return next((each for each in (folder, *folder.parents) if os.path.lexists(each / ".git")), None)


def _unseen_worktrees(data: Path, workspace: Path) -> Iterator[Path]:
    """Their records, which `git worktree prune` would drop, since it finds their folders missing."""
    with suppress(OSError):
        for record in islice((data / "worktrees").iterdir(), _MOST_WORKTREES):
            with suppress(OSError, ValueError):
                entry = Path(os.path.normpath(record / _text_of(record / "gitdir")))
                if entry.name == ".git" and not lies_in(entry, workspace):
                    back = entry.parent / _text_of(entry).removeprefix("gitdir: ")
                    if back.samefile(record):
                        yield record


def _belongs(workspace: Path, top: Path, is_root: bool) -> bool:
    """A folder that only happens to lie in a repository has other runs' workspaces beside it."""

    def git(*arguments: str) -> subprocess.CompletedProcess[bytes]:
        env = os.environ | _OFFLINE
        return subprocess.run([*_GIT, *arguments], cwd=top, env=env, capture_output=True, timeout=30)

    way = workspace.relative_to(top)
    if git("ls-files", "--", f":(literal){way}").stdout:
        return True
    return not is_root and git("check-ignore", "--quiet", "--", f"./{way}").returncode == 1


def data_of(top: Path) -> tuple[Path, Path]:
    """The folder of its history, and that of its index. Raises OSError or ValueError."""
    entry = top / ".git"
    if stat.S_ISDIR(entry.lstat().st_mode):
        return entry, entry
    # A command can point .git anywhere, so the other end must point back.
    own = _resolved(top / _text_of(entry).removeprefix("gitdir: "))
    if own.parent.name == "worktrees":
        if _resolved(own / _text_of(own / "gitdir")) == entry:
            return own.parent.parent, own
    else:  # A submodule's.
        settings = (line.partition("=") for line in _text_of(own / "config").splitlines())
        back = [_resolved(own / value.strip()) for name, _, value in settings if name.strip() == "worktree"]
        if back == [top]:
            return own, own
    raise ValueError(f"{own} is not the repository of {top}")


def _resolved(path: Path) -> Path:
    return Path(os.path.realpath(path, strict=True))  # Path's own raises RuntimeError for a loop of links.


def _text_of(file: Path) -> str:
    descriptor = os.open(file, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    try:
        return os.fsdecode(os.read(descriptor, _LONGEST_POINTER)).rstrip("\r\n")
    finally:
        os.close(descriptor)
