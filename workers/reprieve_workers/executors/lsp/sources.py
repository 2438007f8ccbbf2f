"""Source files as a language server sees them: lines, UTF-16 columns, and what changed on disk."""

import os
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote, urlsplit

from reprieve_workers.tools.authoring.context import ToolError

Stamps = dict[str, tuple[int, int]]

_LARGEST_SOURCE = 8 * 2**20
_CREATED, _CHANGED, _DELETED = 1, 2, 3
_NOT_SOURCE = {"node_modules", "target", "__pycache__", "site-packages"}
_PACKAGE_FOLDERS = ("node_modules/", "*venv/lib/python*/site-packages/")
_PASSING_THROUGH = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY | os.O_NOFOLLOW


def read_source(path: Path) -> str:
    """`path` has no symlink in it. One that has appeared since could lead out of the workspace."""
    with os.fdopen(_open_without_links(path), "rb") as file:
        content = file.read(_LARGEST_SOURCE + 1) or b""
    if len(content) > _LARGEST_SOURCE:
        raise ToolError(f"{path.name} is over {_LARGEST_SOURCE // 2**20} MB, too large for a language server")
    return content.decode("utf-8-sig", errors="replace")


def _open_without_links(path: Path) -> int:
    folder = os.open("/", _PASSING_THROUGH)
    try:
        for name in path.parts[1:-1]:
            above, folder = folder, os.open(name, _PASSING_THROUGH, dir_fd=folder)
            os.close(above)
        return os.open(path.name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
    except OSError as error:
        raise ToolError(f"{path.name} cannot be read: {error.strerror}") from None
    finally:
        os.close(folder)


def lines_of(text: str) -> list[str]:
    return text.replace("\r\n", "\n").replace("\r", "\n").split("\n")


def to_utf16(line: str, column: int) -> int:
    return len(line[:column].encode("utf-16-le")) // 2


def from_utf16(line: str, units: int) -> int:
    return len(line[:units].encode("utf-16-le")[: 2 * units].decode("utf-16-le", errors="ignore"))


def path_of(uri: str) -> Path:
    return Path(unquote(urlsplit(uri).path))


def stamps_in(workspace: Path) -> Stamps:
    """Each file's time and size, stubs and configuration too. Servers leave it to us to notice edits."""
    stamps = {}
    for folder, folders, files in os.walk(workspace):
        folders[:] = [name for name in folders if not name.startswith(".") and name not in _NOT_SOURCE]
        for path in (f"{folder}/{name}" for name in files):
            with suppress(OSError):
                found = os.stat(path)  # noqa: PTH116  (a Path for each file would double the time)
                stamps[path] = (found.st_mtime_ns, found.st_size)
    return stamps


def changes_between(before: Stamps, after: Stamps) -> dict[str, int]:
    """The protocol's kind of change, by URI."""
    kinds = {path: _DELETED for path in before if path not in after}
    kinds |= {p: _CHANGED if p in before else _CREATED for p in after if after[p] != before.get(p)}
    return {Path(path).as_uri(): kind for path, kind in kinds.items()}


def packages_stamp(workspace: Path) -> list[int]:
    """Changes when a package is installed or removed."""
    return [folder.stat().st_mtime_ns for pattern in _PACKAGE_FOLDERS for folder in workspace.glob(pattern)]
