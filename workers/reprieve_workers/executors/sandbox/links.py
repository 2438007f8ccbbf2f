"""Follows the links in the paths that a sandbox is given."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_MOST_LINKS = 40


def links_in(folder: Path) -> list[Path]:
    with suppress(OSError):
        return [entry for entry in folder.iterdir() if entry.is_symlink()]
    return []


def links_on_the_way(paths: Iterable[str | Path]) -> dict[Path, str]:
    """Each link that is passed in following these paths, and its text. A sandbox needs them too."""
    links = {}
    for path in map(Path, map(os.path.expanduser, paths)):
        here, ahead, passed = Path("/"), list(path.parts) if path.is_absolute() else [], 0
        while ahead and passed < _MOST_LINKS:
            step = Path(os.path.normpath(here / ahead.pop(0)))
            if os.path.islink(step):  # noqa: PTH114 (Path's raises for a folder that we may not enter)
                links[step], passed = str(step.readlink()), passed + 1
                ahead[:0] = Path(links[step]).parts
            else:
                here = step
    return links


def real(paths: Iterable[str | Path]) -> list[Path]:
    """Those that are absolute and exist, with their links followed."""
    expanded = [os.path.expanduser(path) for path in paths]  # noqa: PTH111 (Path's raises for an unknown user)
    return [Path(os.path.realpath(path)) for path in expanded if path[:1] == "/" and os.path.exists(path)]  # noqa: PTH110


@contextmanager
def real_folder(folder: Path) -> Iterator[int]:
    """Its descriptor. Raises OSError if there is a link on the way, which a command may have put there."""
    found = os.open(folder, os.O_PATH)
    try:
        if Path(f"/proc/self/fd/{found}").readlink() != folder:
            raise OSError(f"{folder} was replaced meanwhile")
        yield found
    finally:
        os.close(found)


def outermost(paths: Iterable[Path]) -> list[Path]:
    found: list[Path] = []
    for path in sorted(paths, key=lambda path: path.parts):  # What lies in a folder comes right after it.
        if not (found and lies_in(path, found[-1])):
            found.append(path)
    return found


def lies_in(path: Path, *folders: Path) -> bool:
    """Or is one of them. Path's own ways to ask take many times as long."""
    parts = path.parts
    return any(parts[: len(folder.parts)] == folder.parts for folder in folders)
