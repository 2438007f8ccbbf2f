"""Source files as a language server sees them: lines, UTF-16 columns, and what changed on disk."""

import os
import re
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote, urlsplit

from reprieve_workers.context import ToolError

Stamps = dict[Path, tuple[int, int]]

_LARGEST_SOURCE = 8 * 2**20
_NOT_SOURCE = {"node_modules", "target", "__pycache__", "site-packages"}
_LINE_END = re.compile(r"\r\n|\r|\n")


def read_source(path: Path) -> str:
    if path.stat().st_size > _LARGEST_SOURCE:
        raise ToolError(f"{path.name} is over {_LARGEST_SOURCE // 2**20} MB, too large for a language server")
    return path.read_bytes().decode("utf-8-sig", errors="replace")


def lines_of(text: str) -> list[str]:
    return _LINE_END.split(text)


def to_utf16(line: str, column: int) -> int:
    return len(line[:column].encode("utf-16-le")) // 2


def from_utf16(line: str, units: int) -> int:
    return len(line.encode("utf-16-le")[: 2 * units].decode("utf-16-le", errors="ignore"))


def path_of(uri: str) -> Path:
    return Path(unquote(urlsplit(uri).path))


def stamps_in(workspace: Path, extensions: Collection[str]) -> Stamps:
    """The time and size of each source file. Servers leave it to their client to notice edits."""
    stamps, endings = {}, tuple(extensions)
    for folder, folders, files in os.walk(workspace):
        folders[:] = [name for name in folders if not name.startswith(".") and name not in _NOT_SOURCE]
        for path in (Path(folder, name) for name in files if name.lower().endswith(endings)):
            with suppress(OSError):
                found = path.stat()
                stamps[path] = (found.st_mtime_ns, found.st_size)
    return stamps
