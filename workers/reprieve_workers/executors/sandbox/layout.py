"""Which of the host's files a sandbox of namespaces has."""

import os
import pwd
import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from reprieve_workers.executors.sandbox.folders import Folders
from reprieve_workers.executors.sandbox.links import lies_in, outermost
from reprieve_workers.executors.sandbox.own_settings import HIDDEN
from reprieve_workers.executors.sandbox.repository import Repository

HOME, TEMPORARY = Path("/run/home"), Path("/tmp")
SCRATCH = (TEMPORARY, Path("/var/tmp"), Path("/dev/shm"))


@dataclass(frozen=True)
class Layout:
    """Everything is at its real path."""

    workspace: Path
    repository: Repository
    read: list[Path]
    write: list[Path]
    movable: list[Path]
    """Those of them that some run's commands might replace."""
    links: dict[Path, str]
    covers: dict[Path, str | None]
    """The text that commands find in a file instead of its own. With None they are denied it."""
    settings: list[Path]
    """The covered files that are the worker's settings."""

    def scaffolds(self) -> set[Path]:
        """Folders in the run's /tmp that only lead to the host's. They are read-only, as the way to any is.

        The top one stays writable where it can, since programs need such as /tmp/pytest-of-root.
        """
        mounted = {*self.read, *self.write}
        found = {
            scratch.joinpath(*path.parent.relative_to(scratch).parts[:2])
            for path in (*mounted, *self.links)
            for scratch in SCRATCH
            if len(path.parts) > len(scratch.parts) + 1 and lies_in(path, scratch)
        }
        return {each for each in outermost(found) if not lies_in(each, *mounted)}


def layout_of(folders: Folders, workspace: Path, repository: Repository) -> Layout:
    write = outermost([workspace, *repository.folders(), *filter(Path.exists, folders.write)])
    if repository.own and repository.own not in write:
        write.append(repository.own)  # It stays writable when the folder around it is frozen.
    frozen = [path for path in folders.off_limits.frozen if workspace in path.parents]
    read = [path for path in folders.mounted if not lies_in(path, *write)]
    read = [*outermost([*read, *repository.read]), *frozen]
    seen = [workspace, *repository.read]
    settings = [file for file in folders.off_limits.hidden if lies_in(file, *seen)]
    # A .env that is a virtual environment stays as it is, but no file may take its place.
    write += [each for each in settings if each.is_dir() and workspace in each.parents and each not in frozen]
    ways, settings = [*settings, *frozen], [each for each in settings if not each.is_dir()]
    # Were a folder on the way to one of these renamed, another could take its place. A mount cannot be.
    write += sorted({each for path in ways for each in path.parents if workspace in each.parents})
    mounted = [*read, *write, Path("/proc"), Path("/dev")]
    links = {link: to for link, to in folders.links.items() if not lies_in(link, *mounted)}
    covers: dict[Path, str | None] = dict.fromkeys(folders.denied)
    covers[Path("/etc/passwd").resolve()] = _users()
    return Layout(
        workspace,
        repository,
        read,
        write,
        [*write, *repository.read],
        links,
        covers | dict.fromkeys(settings, HIDDEN),
        settings,
    )


def _users() -> str:
    """The user database, with the run's home for our user. Java and ssh look there, and not at $HOME."""
    uid, name, lines = os.geteuid(), "sandbox", []
    with suppress(KeyError):  # A container may run as any number.
        name = pwd.getpwuid(uid).pw_name
    with suppress(FileNotFoundError):
        lines = Path("/etc/passwd").read_text(errors="replace").splitlines()
    others = [line for line in lines if line.split(":")[2:3] != [str(uid)]]
    return "\n".join([f"{name}:x:{uid}:{os.getegid()}::{HOME}:{shutil.which('bash')}", *others, ""])
