"""Keeps one of a command's streams, whole and exact but for its secrets."""

import codecs
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from reprieve_scheduler.errors import TooLarge
from reprieve_scheduler.storage.parcels import LARGEST_INLINE, Contents, read_from
from reprieve_scheduler.storage.store import Store
from reprieve_workers.runtime.output_log import OutputLog

_Decoder = codecs.getincrementaldecoder("utf-8")


class Capture:
    """A long one goes to an unnamed file in `folder`. If it cannot be kept, `fail` is told why."""

    def __init__(
        self, log: OutputLog, store: Store, folder: Path, fail: Callable[[OSError | TooLarge], None]
    ) -> None:
        self._log, self._store, self._folder, self._fail = log, store, folder, fail
        self._decoder, self._doubtful = _Decoder("surrogateescape"), ""
        self._held, self._size = bytearray(), 0
        self._file: BinaryIO | None = None
        self.masked = self._is_binary = False

    def feed(self, data: bytes) -> None:
        text = self._doubtful + self._decoder.decode(data)
        settled, self._doubtful = self._log.masker.split(text)
        self.masked = self.masked or settled + self._doubtful != text
        self._keep(settled)

    def end(self, was_cut: bool) -> None:
        """Output that `was_cut` may end in half a secret."""
        rest, masker = self._doubtful + self._decoder.decode(b"", final=True), self._log.masker
        settled = masker.clipped(rest) if was_cut else masker.text(rest)
        self.masked = self.masked or settled != rest
        self._keep(settled)

    def contents(self) -> Contents:
        if not self._file:
            return bytes(self._held)
        self._file.seek(0)
        return read_from(self._file)

    def close(self) -> None:
        if self._file:
            with suppress(OSError):
                self._file.close()

    def _keep(self, text: str) -> None:
        if not text:
            return
        data = text.encode(errors="surrogateescape")
        # Making text of an archive would take most of our time, and help nobody.
        if not self._is_binary and b"\0" in data:
            self._is_binary = True
            self._log.write("\n[Binary output is not shown here.]\n")
        self._log.feed(b"" if self._is_binary else data)
        self._size += len(data)
        try:
            self._store.require_fit(self._size, "the command's output")
            self._held += data
            if self._size > LARGEST_INLINE:
                self._spill()
        except TooLarge as error:
            self._fail(error)
        except OSError as error:
            self._held.clear()
            self._fail(OSError(error.errno, f"{error.strerror}, for the command's output", str(self._folder)))

    def _spill(self) -> None:
        if not self._file:
            self._folder.mkdir(0o700, parents=True, exist_ok=True)
            self._file = tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115
        self._file.write(self._held)
        self._file.flush()
        self._held.clear()
