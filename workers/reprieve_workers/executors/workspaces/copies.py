"""One disk's copy of an owned workspace. The workers of that disk take turns with it."""

import asyncio
import fcntl
import os
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

PATCH_FD, REPOSITORY_FD = 97, 96
"""For file_work.py: where it writes a patch; and for a local source, a socket to `git upload-pack`."""
_LOOK_EVERY = 0.05


class Copy:
    """Commands see only `work`. Its path is as long for every run, so that a fork can replace it in place."""

    def __init__(self, folder: Path, run: str) -> None:
        self.run, self.top = run, folder / run
        self.work, self.side, self._number = self.top / "work", self.top / "side", self.top / "number"

    @property
    def number(self) -> int:
        """As in OwnedRecord. 0 unless it is whole."""
        with suppress(OSError):
            return int(self._number.readlink().name)
        return 0

    def renumber(self, number: int) -> None:
        """A link, unlike a file, is never half written, and needs no room for data."""
        draft = self._number.with_suffix(".new")
        draft.unlink(missing_ok=True)
        draft.symlink_to(str(number))
        draft.replace(self._number)

    def disown(self) -> None:
        self._number.unlink(missing_ok=True)

    @asynccontextmanager
    async def locked(self) -> AsyncIterator[None]:
        """Raises FileNotFoundError if it has been deleted, before or meanwhile."""
        file = self.top / "lock"
        with file.open("ab") as lock:
            while True:
                try:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                except BlockingIOError:
                    await asyncio.sleep(_LOOK_EVERY)
            if not os.path.samestat(os.fstat(lock.fileno()), file.stat()):
                raise FileNotFoundError(f"{self.top} has been deleted")
            yield


def numbers_in(folder: Path) -> dict[str, int]:
    """Of each copy, by its run."""
    with suppress(OSError):
        runs = [each.name for each in folder.iterdir() if re.fullmatch(r"[0-9a-f]{12}", each.name)]
        return {run: Copy(folder, run).number for run in runs}
    return {}
