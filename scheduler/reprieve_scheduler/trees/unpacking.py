"""Makes a folder hold just what an archive does, or else leaves it as it was."""

import errno
import os
import stat
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import IO

from reprieve_scheduler.errors import TreeError
from reprieve_scheduler.trees import archives, baselines, folders
from reprieve_scheduler.trees.archives import BASELINE, Archive
from reprieve_scheduler.trees.folders import shown
from reprieve_scheduler.trees.relocation import Relocation
from reprieve_scheduler.trees.tar_format import FIFO, FILE, FOLDER, HARD_LINK, LINK, Member

_NEW_FILE = os.O_WRONLY | os.O_CREAT | os.O_EXCL
_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_NO_SETUID = 0o1777
_IMPLIED = -(10**27)
"""Stands for the time of a folder that the archive does not list."""


def unpack(
    source: IO[bytes],
    folder: str | Path,
    max_size: int,
    *,
    baseline: Path | None = None,
    carried: bool = False,
    destined_for: str | Path | None = None,
    may_replace: bool = True,
) -> dict[str, str]:
    """Makes `folder` or replaces its contents, and returns the shell state. Raises TreeError.

    Both are relocated to `destined_for`, which by default is `folder`. The file `baseline` is written too:
    from the archive's files, or if `carried` from the baseline that was packed with them.
    """
    real = Path(os.path.realpath(folder))
    with folders.explained(f"unpack into {folder}"), ExitStack() as stack:
        archive = stack.enter_context(archives.reading(source, max_size))
        relocation = Relocation(archive.manifest, destined_for or folder)
        undo = stack.enter_context(ExitStack())
        if not real.exists():
            real.mkdir(parents=True)
            undo.callback(folders.remove, real)
        with ExitStack() as opened:
            top = opened.enter_context(folders.open_folder(None, str(real), 0o700))
            # An empty folder may be a mount, or lie in one that is not ours to write.
            is_empty = not folders.listed(top, "")
            if not (is_empty or may_replace):
                raise TreeError("it is not empty")
            stage = Path(tempfile.mkdtemp(prefix=".unpacking-", dir=real if is_empty else real.parent))
            opened.callback(_discard, stage)
            for name in ("new", "old"):
                (stage / name).mkdir()
            new, old = (
                opened.enter_context(folders.open_folder(None, f"{stage}/{n}")) for n in ("new", "old")
            )
            builder = opened.enter_context(closing(_Builder(new, archive, relocation)))
            has_baseline = builder.build(baseline if carried else None)
            if baseline and not has_baseline:
                baselines.record(stage / "new", baseline, then=lambda: relocation.apply(new))
            else:
                relocation.apply(new)
            shell = relocation.shell(archive.manifest.shell)
            builder.finish_folders()
            _move_all([(new, top)] if is_empty else [(top, old), (new, top)])
            undo.pop_all()
            with suppress(OSError):  # A process may still be writing in what was replaced.
                folders.remove(stage / "old")
        if builder.top:
            with suppress(PermissionError):  # The folder may be another user's.
                real.chmod(builder.top.mode & ~stat.S_ISUID)
                os.utime(real, ns=(builder.top.mtime_ns, builder.top.mtime_ns))
        return shell


def _discard(stage: Path) -> None:
    """Old files that could not be put back are kept."""
    with suppress(OSError):
        folders.remove(stage / "new")
        with suppress(FileNotFoundError):
            (stage / "old").rmdir()
        stage.rmdir()


def _move_all(moves: list[tuple[int, int]]) -> None:
    """Each folder's entries to another. The folder itself stays, since a sandbox may have it mounted."""
    with ExitStack() as undo:
        for source, target in moves:
            for name in folders.listed(source, ""):
                with suppress(FileNotFoundError):
                    folders.move(source, name, target)
                    undo.callback(folders.move, target, name, source)
        undo.pop_all()


class _Builder:
    """Fills a new folder. Nothing is opened but what it has just made, and folders stay private till last."""

    def __init__(self, top: int, archive: Archive, relocation: Relocation) -> None:
        self._archive, self._relocation = archive, relocation
        self._descriptors, self._names, self._path = [top], list[str](), ""
        self._folders: dict[str, Member] = {}
        self.top: Member | None = None

    def close(self) -> None:
        self._enter("")

    def build(self, baseline: Path | None) -> bool:
        """Returns whether it wrote `baseline`."""
        has_baseline = False
        for member in self._archive:
            if member.comment == BASELINE:
                if baseline:
                    with baselines.replacing(baseline) as file:
                        file.writelines(self._archive.data())
                    has_baseline = True
            elif member.kind == FOLDER and not member.path:
                self.top = member
            else:
                self._add_or_refuse(member)
        return has_baseline

    def finish_folders(self) -> None:
        for path in sorted(self._folders, reverse=True):  # Each before the one that holds it.
            member, folder = self._folders[path], self._enter(path)
            if member.mtime_ns != _IMPLIED:
                os.utime(folder, ns=(member.mtime_ns, member.mtime_ns))
            os.fchmod(folder, member.mode & ~stat.S_ISUID)

    def _enter(self, path: str) -> int:
        """Opens a folder, making any that the archive did not list."""
        if path != self._path:
            names = path.split("/") if path else []
            while self._names != names[: len(self._names)]:
                self._names.pop()
                os.close(self._descriptors.pop())
            self._path = "/"  # No folder's, in case the rest fails.
            for name in names[len(self._names) :]:
                if (inner := "/".join([*self._names, name])) not in self._folders:
                    self._archive.tally.add(implied := Member(FOLDER, inner, 0o755, _IMPLIED))
                    os.mkdir(name, 0o700, dir_fd=self._descriptors[-1])
                    self._folders[inner] = implied
                self._descriptors.append(os.open(name, _FOLDER, dir_fd=self._descriptors[-1]))
                self._names.append(name)
            self._path = path
        return self._descriptors[-1]

    def _add_or_refuse(self, member: Member) -> None:
        try:
            self._add(member)
        except FileExistsError:
            cause = "comes twice, or lies under a link or a file"
            raise TreeError(f"the archive's {shown(member.path)} {cause}") from None
        except OSError as error:
            if error.errno:
                error.filename = member.path
            raise

    def _add(self, member: Member) -> None:
        path, times = member.path, (member.mtime_ns, member.mtime_ns)
        above, _, name = path.rpartition("/")
        parent = self._enter(above)
        if member.kind == FOLDER:
            if path not in self._folders:
                os.mkdir(name, 0o700, dir_fd=parent)
            self._folders[path] = member
        elif self._relocation.is_stale(path):
            pass
        elif member.kind == FILE:
            self._write(parent, name, member, self._archive.data())
        elif member.kind == HARD_LINK:
            self._link(parent, name, member)
        elif member.kind == LINK:
            os.symlink(member.link, name, dir_fd=parent)
            os.utime(name, ns=times, dir_fd=parent, follow_symlinks=False)
            self._relocation.note_link(path, member.link)
        elif member.kind == FIFO:
            os.mkfifo(name, 0o600, dir_fd=parent)
            with folders.Opened(parent, path, os.O_RDONLY | os.O_NONBLOCK, 0o600, 0) as fifo:
                os.fchmod(fifo, member.mode & _NO_SETUID)
                os.utime(fifo, ns=times)

    def _write(self, parent: int, name: str, member: Member, data: Iterator[bytes]) -> None:
        file, chunk = os.open(name, _NEW_FILE, 0o600, dir_fd=parent), b""
        try:
            for chunk in data:
                folders.write_all(file, chunk)
            os.fchmod(file, member.mode & _NO_SETUID)
            os.utime(file, ns=(member.mtime_ns, member.mtime_ns))
        finally:
            os.close(file)
        self._relocation.note_file(member.path, chunk if len(chunk) == member.size else None)

    def _link(self, parent: int, name: str, member: Member) -> None:
        try:
            with folders.open_parent(self._descriptors[0], member.link) as (source, first):
                os.link(first, name, src_dir_fd=source, dst_dir_fd=parent, follow_symlinks=False)
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
                raise
            raise TreeError(
                f"the archive's {shown(member.path)} is a hard link to none of its files"
            ) from None
        self._relocation.note_hard_link(member.path, member.link)
