"""What a snapshot's archive may hold. It is a tar file with zstd, which `tar --zstd -x` also unpacks."""

import io
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from typing import IO

import zstandard

from reprieve_policies.quantities import format_size
from reprieve_scheduler.errors import TooLarge, TreeError
from reprieve_scheduler.trees.folders import CHUNK, DEEPEST, shown
from reprieve_scheduler.trees.tar_format import GLOBAL, HARD_LINK, LARGEST_COMMENT, Member, Reader

MOST_ENTRIES = 2_000_000
BASELINE = b"reprieve baseline"
"""The comment of a member that is not one of the folder's files. It comes last."""
_MOST_NAME_CHARACTERS = 2**28
_LONGEST_PATH = 4096
_MOST_SHELL_FIELDS = 10_000
_MANIFEST = b"reprieve manifest "


@dataclass(frozen=True)
class Manifest:
    """What travels beside the files, as the comment of the archive's first header."""

    paths: list[str] = field(default_factory=list)
    """Where the folder was: as it was named, and with links resolved."""
    owned: bool = False
    """It was an owned workspace, so its path means nothing else wherever it occurs."""
    shell: dict[str, str] = field(default_factory=dict)

    def member(self) -> Member:
        comment = _MANIFEST + json.dumps(asdict(self)).encode()
        if len(comment) > LARGEST_COMMENT or len(self.shell) > _MOST_SHELL_FIELDS:
            raise TreeError("the shell's variables and functions are too large")
        return Member(GLOBAL, comment=comment)

    @classmethod
    def of(cls, member: Member) -> "Manifest":
        """An archive that tar made has an empty one."""
        if not member.comment.startswith(_MANIFEST):
            return cls()
        try:
            given = json.loads(member.comment.removeprefix(_MANIFEST))
            (named, real), shell = given["paths"], given["shell"]
            for value in shell.values():
                json.loads(value)
            paths = [each for each in (named, real) if each.startswith("/") and len(each) < _LONGEST_PATH]
            if len(paths) == 2 and "\0" not in named + real and len(shell) <= _MOST_SHELL_FIELDS:
                return cls(paths, given["owned"] is True, shell)
        except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
            pass
        raise TreeError("the archive's manifest is damaged")


def too_large(max_size: int, path: str) -> TooLarge:
    limit = format_size(max_size) if max_size >= 2**20 else f"{max_size:,} bytes"
    return TooLarge(f"the files come to more than workspaces.max_size, {limit}, on reaching {shown(path)}")


class Tally:
    """Packing and unpacking count alike, so whatever was packed can be unpacked."""

    def __init__(self, max_size: int) -> None:
        self._max_size = max_size
        self._size = self._entries = self._characters = 0

    def add(self, member: Member) -> None:
        if member.comment == BASELINE:  # It has an allowance of its own.
            self._size = 0
        self._size += member.size
        self._entries += 1
        self._characters += len(member.path) + len(member.link)
        if self._size > self._max_size:
            raise too_large(self._max_size, member.path)
        if self._entries > MOST_ENTRIES or self._characters > _MOST_NAME_CHARACTERS:
            raise TooLarge(f"there are too many files and folders: the most is {MOST_ENTRIES:,}")
        if max(len(member.path), len(member.link)) > _LONGEST_PATH or member.path.count("/") > DEEPEST:
            raise TreeError(f"the path {shown(member.path)} is too long, or is nested too deep")


class Archive:
    """Reads one, and refuses a member that is over a limit or has a path that leads outside."""

    def __init__(self, stream: IO[bytes], max_size: int) -> None:
        self.tally = Tally(max_size)
        reader = Reader(stream)
        self.data = reader.data
        self._members = iter(reader)
        self._first = next(self._members, None)
        self.manifest = Manifest.of(self._first) if self._first else Manifest()

    def __iter__(self) -> Iterator[Member]:
        member, has_baseline = self._first, False
        while member:
            if has_baseline:
                raise TreeError("the archive has data after its end")
            has_baseline = member.comment == BASELINE
            if member.kind != GLOBAL:
                link = _inside(member.link) if member.kind == HARD_LINK else member.link
                if (path := _inside(member.path)) != member.path or link != member.link:
                    member = member._replace(path=path, link=link)
                if "\0" in path + link:
                    raise TreeError(f"the archive's {shown(path)} has a NUL in its name or its target")
                self.tally.add(member)
                yield member
            member = next(self._members, None)


def _inside(path: str) -> str:
    """In its plain form, which for the folder itself is empty."""
    parts = path.split("/")
    if path.startswith("/") or ".." in parts:
        raise TreeError(f"the archive names {shown(path)}, which lies outside its folder")
    return "/".join(part for part in parts if part not in ("", ".")) if "" in parts or "." in parts else path


@contextmanager
def reading(source: IO[bytes], max_size: int) -> Iterator[Archive]:
    raw = zstandard.ZstdDecompressor().stream_reader(source, read_across_frames=True, closefd=False)
    try:
        with io.BufferedReader(raw, CHUNK) as stream:
            yield Archive(stream, max_size)
    except zstandard.ZstdError as error:
        raise TreeError(f"the archive is damaged, or is not compressed with zstd ({error})") from None
