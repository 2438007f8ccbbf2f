"""Writes one attempt's output to disk. Whatever the disk does, the call goes on, and only the log stops."""

import asyncio
import errno

from reprieve_scheduler.ledger.records import LogRecord
from reprieve_scheduler.results.indexed_text import Indexer, Place
from reprieve_scheduler.settings.model import Settings
from reprieve_workers.runtime.log_folder import LogFolder
from reprieve_workers.runtime.tasks import Tasks

_MOST_UNWRITTEN = 32 * 2**20
_ROOM_MADE_AHEAD = 4 * 2**20
_WRITTEN_WITHIN = 2


class LogFile:
    def __init__(self, folder: LogFolder, token: str, settings: Settings, tasks: Tasks) -> None:
        self._folder, self._name, self._settings, self._tasks = (
            folder,
            token.replace("/", "-"),
            settings,
            tasks,
        )
        self._most = min(settings.output_logged, settings.output_logged_total)
        self._indexer = Indexer(Place())
        self._unwritten: list[str] = []
        self._writing: asyncio.Task[object] | None = None
        self._given = self._chars = self._bytes = self._room = 0
        self.cut: str | None = None if self._most else "output_logged is 0"
        """Why it takes no more."""

    def add(self, text: str) -> None:
        if self._given - self._chars > _MOST_UNWRITTEN:
            self.cut = self.cut or "its worker's disk was too slow"
        if self.cut:
            return
        self._given += len(text)
        self._unwritten.append(text)
        self._writing = self._writing or self._tasks.launch(self._keep_writing())

    def record(self, chars: int, lines: int) -> LogRecord | None:
        """None while Redis has the whole output."""
        if (beyond_redis := chars - self._settings.output_kept) <= 0:
            return None
        cut = self.cut if self._chars < beyond_redis else None
        name = self._name if self._most else ""
        return LogRecord(folder=self._folder.name, name=name, chars=chars, lines=lines, cut=cut)

    async def finish(self, chars: int) -> None:
        self.add("")  # Only a write finds out that the log was removed while the call was quiet.
        if self._writing:
            await asyncio.wait([self._writing], timeout=_WRITTEN_WITHIN)
        if chars <= self._settings.output_kept:
            self._tasks.launch(self._folder.in_thread(self._folder.remove, self._name))

    async def _keep_writing(self) -> None:
        while self._unwritten:
            pieces, self._unwritten = self._unwritten, []
            if why := await self._folder.in_thread(self._write, pieces):
                self.cut, self._unwritten = why, []
        self._writing = None

    def _write(self, pieces: list[str]) -> str | None:
        """Returns why it can write no more."""
        whole, left = "".join(pieces), max(0, self._most - self._bytes)
        text = whole if 4 * len(whole) <= left else whole.encode()[:left].decode(errors="ignore")
        data, index = self._indexer.encode(text)
        size = len(data) + len(index)
        try:
            if not self._bytes:
                self._folder.create(self._name)
            if size > self._room:
                self._room = size + min(_ROOM_MADE_AHEAD, self._settings.output_logged_total // 64)
                self._folder.make_room(self._room, sparing=self._name)
            self._folder.append(self._name, data, index)
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                return "its worker's disk was full"
            if error.errno == errno.ENOENT and self._bytes:
                self._chars = 0
                return "its log was removed to make room"
            return f"its worker could not write its log ({error.strerror})"
        self._chars, self._bytes, self._room = self._chars + len(text), self._bytes + size, self._room - size
        return "its log reached the limit output_logged" if len(text) < len(whole) else None
