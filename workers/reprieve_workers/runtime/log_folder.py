"""The folder of calls' logs, which the workers on one disk share: its size, its tidying, and its answers.

A log is two files, as `IndexedText` reads them. The index's time of modification is when the log may go.
"""

import asyncio
import errno
import os
import re
import shutil
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from reprieve_scheduler import ids
from reprieve_scheduler.dispatch import line_search
from reprieve_scheduler.dispatch.line_search import Found
from reprieve_scheduler.dispatch.questions import Questions, Unanswered
from reprieve_scheduler.dispatch.whole_output import READ_LOG, SEARCH_LOG, LogPage, LogSearch
from reprieve_scheduler.errors import ReprieveError, SettingsError
from reprieve_scheduler.ledger.keys import key
from reprieve_scheduler.ledger.store import Ledger
from reprieve_scheduler.results.indexed_text import IndexedText
from reprieve_scheduler.settings.model import Settings
from reprieve_workers.runtime.tasks import Tasks

T = TypeVar("T")

_DATA, _INDEX = ".log", ".index"
_NAME = re.compile(r"[0-9a-f]+-\w+-[0-9a-f]+")
# Commands need the disk more than logs do.
_LEFT_FREE, _SHARE_LEFT_FREE = 256 * 2**20, 0.02
_TIDY_EVERY = 60


class LogFolder:
    """Its methods that are not async block, and may raise OSError."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self._path = settings, settings.logs_folder()
        self.name = ids.new_id()
        # A slow disk must not use up the threads that calls need.
        self._writers = ThreadPoolExecutor(2, "reprieve-logs")
        self._searches = asyncio.Semaphore(line_search.AT_ONCE)

    async def open(self, ledger: Ledger, questions: Questions, tasks: Tasks) -> None:
        """Raises SettingsError if the operator has named a folder that can never be written."""
        try:
            self._make()
            self.name = (self._path / "name").readlink().name
        except OSError as error:
            if self._settings.output_folder and error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise SettingsError(
                    f"output_folder is {self._path}, which cannot be used ({error.strerror}): "
                    "name a folder that this user can write"
                ) from None
        await questions.answer(self.name, READ_LOG, self._read, tasks.launch, self._has)
        await questions.answer(self.name, SEARCH_LOG, self._search, tasks.launch, self._has)
        tasks.launch(self._keep_tidying(ledger))

    async def in_thread(self, work: Callable[..., T], *arguments: object) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._writers, work, *arguments)

    def create(self, name: str) -> None:
        self._make()  # Someone may have tidied it away.
        self._file(name, _INDEX).touch(0o600, exist_ok=False)
        self._keep_for(name, self._settings.retention)
        self._file(name, _DATA).touch(0o600, exist_ok=False)

    def append(self, name: str, data: bytes, index: bytes) -> None:
        """Raises FileNotFoundError if the log has been removed."""
        disk = shutil.disk_usage(self._path)
        if disk.total and disk.free - len(data) < min(_LEFT_FREE, disk.total * _SHARE_LEFT_FREE):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        for ending, content in ((_DATA, data), (_INDEX, index)):
            with self._file(name, ending).open("r+b") as file:
                file.seek(0, os.SEEK_END)
                file.write(content)
        self._keep_for(name, self._settings.retention)

    def make_room(self, size: int, sparing: str) -> None:
        logs = []
        for name in self._names():
            with suppress(FileNotFoundError):
                data, index = self._file(name, _DATA).stat(), self._file(name, _INDEX).stat()
                logs.append((data.st_mtime, name, data.st_size + index.st_size))
        excess = size + sum(each for _, _, each in logs) - self._settings.output_logged_total
        for _, name, each in sorted(logs):
            if excess > 0 and name != sparing:
                self.remove(name)
                excess -= each

    def remove(self, name: str) -> None:
        for ending in (_DATA, _INDEX):
            with suppress(OSError):
                self._file(name, ending).unlink()

    def _make(self) -> None:
        self._path.mkdir(0o700, parents=True, exist_ok=True)
        with suppress(FileExistsError):  # Unlike a file, a link is never half written.
            (self._path / "name").symlink_to(self.name)

    def _file(self, name: str, ending: str) -> Path:
        if not _NAME.fullmatch(name):
            raise FileNotFoundError(name)
        return self._path / (name + ending)

    def _names(self) -> list[str]:
        return [path.stem for path in self._path.glob(f"*{_INDEX}") if _NAME.fullmatch(path.stem)]

    def _keep_for(self, name: str, seconds: float) -> None:
        os.utime(self._file(name, _INDEX), (time.time(), time.time() + seconds))

    def _has(self, question: LogPage | LogSearch) -> bool:
        """Copies of a machine's image have folders of one name."""
        return os.access(self._path / (question.name + _DATA), os.R_OK)

    async def _read(self, page: LogPage) -> str | None:
        return await asyncio.to_thread(self._opened, page.name, lambda log: log.read(page.cursor, page.chars))

    async def _search(self, asked: LogSearch) -> Found | None:
        if not shutil.which("rg"):
            raise Unanswered("needs ripgrep to search them")
        async with self._searches:
            return await asyncio.to_thread(
                self._opened, asked.name, lambda log: line_search.find(log, asked.search)
            )

    def _opened(self, name: str, use: Callable[[IndexedText], T]) -> T | None:
        with (
            suppress(FileNotFoundError),
            self._file(name, _DATA).open("rb") as data,
            self._file(name, _INDEX).open("rb") as index,
        ):
            return use(IndexedText(data, index))
        return None

    async def _keep_tidying(self, ledger: Ledger) -> None:
        while True:
            with suppress(ReprieveError, OSError):
                runs = {name: name.split("-")[1] for name in await self.in_thread(self._names)}
                left = {run: await ledger.command("PTTL", key("run", run)) for run in set(runs.values())}
                await self.in_thread(self._tidy, {name: left[run] / 1000 for name, run in runs.items()})
            await asyncio.sleep(min(_TIDY_EVERY, max(1, self._settings.retention / 4)))

    def _tidy(self, seconds_left: dict[str, float]) -> None:
        """A run that our Redis does not know may be another's, whose own workers put its time forward."""
        for name, seconds in seconds_left.items():
            with suppress(OSError):
                if seconds > 0:
                    self._keep_for(name, seconds)
                elif self._file(name, _INDEX).stat().st_mtime < time.time() - 1:  # A write sets it to now.
                    self.remove(name)
