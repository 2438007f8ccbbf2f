"""Names a worker's disks and its host, so that two workers have one name only if they see the same thing.

Nothing is written in a workspace. The table of mounts says which folder of which device is at a path.
"""

import hashlib
import os
import re
import socket
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path, PurePath

from platformdirs import user_state_path

_ON_A_SERVER = ("nfs", "nfs4", "cifs", "smb3", "ceph", "lustre", "fuse.glusterfs")
# A tunnel, as to EFS over TLS, gives every server this address.
_THIS_MACHINE = re.compile(r"(//)?(localhost|127\.|\[::1\])")
# One source has other files for each of a Ceph cluster's file systems, or each user of an SMB share of homes.
_CHOOSES_FILES = re.compile(r"(mds_namespace|fs|username)=")
# Asking these about themselves can hang.
_SERVED_BY_A_PROGRAM = ("fuse", "autofs", "9p", "virtiofs", *_ON_A_SERVER)
_IN_MEMORY = ("tmpfs", "devtmpfs", "devpts", "mqueue", "ramfs", "hugetlbfs", "nsfs")


@dataclass(frozen=True)
class Disk:
    name: str
    former: str | None = None
    """Its name before its machine or container last restarted."""


@dataclass(frozen=True)
class _Mount:
    id: str
    parent: str
    device: str
    folder: PurePath
    at: PurePath
    kind: str
    source: str
    upper: str
    choice: list[str]


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:12]


def _kernel_says(name: str) -> str:
    """Empty where there is no /proc."""
    with suppress(OSError):
        return os.fsdecode(Path("/proc", name).read_bytes())
    return ""


@cache
def _boot() -> str:
    """Copies of one machine image have every other id in common."""
    return _kernel_says("sys/kernel/random/boot_id") or socket.gethostname()


def name_of_host() -> str:
    """Processes with one name share a loopback."""
    network = Path("/proc/self/ns/net")
    return f"host:{_digest(_boot(), network.exists() and network.stat().st_ino)}"


class Disks:
    """`shared` are folders that the operator says hold the same files for every worker."""

    def __init__(self, roots: Sequence[Path], shared: Sequence[Path]) -> None:
        self._roots, self._shared = roots, [folder.expanduser().resolve() for folder in shared]
        self._table: str | None = None
        self.refresh()

    def refresh(self) -> None:
        if (table := _kernel_says("self/mountinfo")) == self._table:
            return
        self._table, self._mounts = table, _mounts_in(table)
        self.holding = lru_cache(1024)(self._holding)
        points = [*self._shared, *(mount.at for mount in self._mounts)]
        within = [point for point in points if any(map(point.is_relative_to, self._roots))]
        disks = {str(path): self._holding(str(path)) for path in (*self._roots, *within)}
        self.names = {disk.former: False for disk in disks.values() if disk.former}
        self.names |= {disk.name: True for disk in disks.values()}
        self.digest = _digest(sorted((path, disk.name) for path, disk in disks.items()))

    def _holding(self, real_path: str) -> Disk:
        path = PurePath(real_path)
        if shared := next(filter(path.is_relative_to, self._shared), None):
            return Disk(f"disk:{_digest(str(shared))}")
        on_the_way = [mount for mount in self._mounts if path.is_relative_to(mount.at)]
        ids = {mount.id for mount in self._mounts}
        found, above = None, [mount for mount in on_the_way if mount.parent not in ids - {mount.id}]
        # As the kernel walks a path, since a mount hides those that were made below its place before it.
        while above:
            found = min(above, key=lambda mount: len(mount.at.parts))
            above = [mount for mount in on_the_way if mount.parent == found.id != mount.id]
        return _disk_of(found) if found else Disk(f"disk:{_digest(_boot(), Path('/').stat()[1:3])}")


def _mounts_in(table: str) -> list[_Mount]:
    mounts = []
    for line in filter(None, table.split("\n")):
        words = [re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), word) for word in line.split(" ")]
        (id, parent, device, folder, at), (kind, source, options) = words[:5], words[-3:]
        choice = sorted(filter(_CHOOSES_FILES.match, options.split(",")))
        upper = options.partition("upperdir=")[2].partition(",")[0]
        if not re.match(r"/(proc|sys)(/|$)", at):
            mounts.append(
                _Mount(id, parent, device, PurePath(folder), PurePath(at), kind, source, upper, choice)
            )
    return mounts


def _disk_of(mount: _Mount) -> Disk:
    # A folder that is mounted at its own path is seen just as it is through its whole device.
    folder, at = mount.folder, mount.at
    while folder.name and folder.name == at.name:
        folder, at = folder.parent, at.parent
    seen_as = str(folder), str(at)
    if mount.kind in _ON_A_SERVER and not _THIS_MACHINE.match(mount.source):
        return Disk(f"disk:{_digest(mount.source, mount.choice, seen_as)}")
    # Devices' numbers are reused, and a file system's own id is copied with its image. So a name needs both.
    own_id = 0
    with suppress(OSError):
        own_id = 0 if mount.kind.startswith(_SERVED_BY_A_PROGRAM) else os.statvfs(mount.at).f_fsid
    name = f"disk:{_digest(_boot(), mount.device, own_id, mount.upper, seen_as)}"
    if mount.kind in _IN_MEMORY or not (own_id or mount.upper):
        return Disk(name)
    return Disk(name, _former_name(_digest(socket.gethostname(), mount.upper or own_id, seen_as), name))


@cache
def _former_name(lasting_id: str, name: str) -> str | None:
    """A link in the state folder holds the last two names. Unlike a file, it is never half written."""
    note, names = user_state_path("reprieve") / "disks" / lasting_id, list[str]()
    with suppress(OSError):
        names = str(note.readlink()).split()
    if names[-1:] != [name]:
        names = [*names[-1:], name]
        with suppress(OSError):
            note.parent.mkdir(parents=True, exist_ok=True)
            (draft := note.with_suffix(f".{os.urandom(4).hex()}")).symlink_to(" ".join(names))
            draft.replace(note)
    return names[0] if names[1:] else None
