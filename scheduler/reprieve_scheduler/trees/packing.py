"""Turns a folder into an archive. Sockets and devices are left out, and so are owners and attributes."""

import os
import stat
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import IO

import zstandard

from reprieve_scheduler.trees import folders, tar_format
from reprieve_scheduler.trees.archives import BASELINE, Manifest, Tally
from reprieve_scheduler.trees.relocation import spellings
from reprieve_scheduler.trees.tar_format import FIFO, FILE, FOLDER, HARD_LINK, LINK, Member


def pack(
    folder: str | Path,
    out: IO[bytes],
    max_size: int,
    *,
    shell: Mapping[str, str] | None = None,
    owned: bool = False,
    baseline: Path | None = None,
) -> None:
    """Writes `folder` to `out`, with the `shell` state and a `baseline` file. Raises TreeError."""
    with folders.explained(f"pack {folder}"):
        manifest = Manifest(spellings(folder), owned, dict(shell or {}))
        packer = _Packer(out, max_size, manifest)
        packer.write(tar_format.header(manifest.member()))
        status = Path(folder).stat()
        with folders.open_folder(None, manifest.paths[-1]) as top:
            packer.add(Member(FOLDER, ".", stat.S_IMODE(status.st_mode), status.st_mtime_ns))
            packer.add_contents(top, "")
        if baseline:
            with baseline.open("rb") as file:
                size = os.fstat(file.fileno()).st_size
                member = Member(FILE, ".reprieve-baseline", 0o600, size=size, comment=BASELINE)
                packer.add(member, folders.chunks(file.fileno(), size, member.path))
        packer.finish()


class _Packer:
    def __init__(self, out: IO[bytes], max_size: int, manifest: Manifest) -> None:
        self._out, self._tally, self._manifest = out, Tally(max_size), manifest
        self._compressor = zstandard.ZstdCompressor(write_checksum=True, threads=2).compressobj()
        self._pending = bytearray()
        self._first_names: dict[tuple[int, int, int], str] = {}

    def write(self, data: bytes) -> None:
        self._pending += data
        if len(self._pending) >= folders.CHUNK:
            self._out.write(self._compressor.compress(self._pending))
            self._pending.clear()

    def finish(self) -> None:
        self._out.write(self._compressor.compress(self._pending + tar_format.END) + self._compressor.flush())

    def add(self, member: Member, data: Iterable[bytes] = ()) -> None:
        self._tally.add(member)
        self.write(tar_format.header(member))
        for chunk in data:
            self.write(chunk)
        self._pending += tar_format.padding(member.size)

    def add_contents(self, folder: int, prefix: str) -> None:
        for name, status in folders.listed(folder, prefix).items():
            path, mode = prefix + name, stat.S_IMODE(status.st_mode)
            if stat.S_ISREG(status.st_mode):
                if file := folders.open_file(folder, path, mode):
                    with file:
                        self._add_file(file, path, mode)
            elif stat.S_ISDIR(status.st_mode):
                if inner := folders.open_listed_folder(folder, path, mode):
                    with inner:
                        self.add(Member(FOLDER, path, mode, status.st_mtime_ns))
                        self.add_contents(inner.descriptor, path + "/")
            elif stat.S_ISLNK(status.st_mode):
                if target := folders.read_link(folder, path):
                    self.add(Member(LINK, path, mode, status.st_mtime_ns, link=target))
            elif stat.S_ISFIFO(status.st_mode):
                self.add(Member(FIFO, path, mode, status.st_mtime_ns))

    def _add_file(self, file: folders.Opened, path: str, mode: int) -> None:
        status = file.status
        if path.rpartition("/")[2] == ".git" and self._borrows_a_repository(file, path):
            return
        if status.st_nlink > 1:
            # A deleted file's number can go to a new one.
            identity = status.st_dev, status.st_ino, status.st_mtime_ns
            if (first := self._first_names.setdefault(identity, path)) != path:
                self.add(Member(HARD_LINK, path, mode, status.st_mtime_ns, link=first))
                return
        size, data = file.contents()
        self.add(Member(FILE, path, mode, status.st_mtime_ns, size), data)

    def _borrows_a_repository(self, file: folders.Opened, path: str) -> bool:
        """With an uploaded worktree's `.git`, every copy would commit to the original's branch."""
        pointer = os.fsdecode(os.pread(file.descriptor, 4096, 0))
        if self._manifest.owned or not pointer.startswith("gitdir:"):
            return False
        target = Path(self._manifest.paths[-1], path).parent / pointer.removeprefix("gitdir:").strip()
        return not any(map(Path(os.path.normpath(target)).is_relative_to, self._manifest.paths))
