"""Deletes a disk's workspaces when their runs are over, and saves them first if their work would be lost."""

import asyncio
import logging
import time
from contextlib import suppress
from pathlib import Path

from reprieve_scheduler.errors import ReprieveError, Unreachable
from reprieve_scheduler.ledger.messages import Chore
from reprieve_scheduler.ledger.store import Ledger
from reprieve_workers.executors.workspaces.copies import Copy, numbers_in
from reprieve_workers.executors.workspaces.forks import Forks

log = logging.getLogger("reprieve.worker")

_EVERY, _WHILE_WAITING, _AFTER_FAILURE = 10, 0.25, 30
_ASKED_AT_ONCE, _DONE_AT_ONCE = 100, 4


class Upkeep:
    def __init__(self, folder: Path, forks: Forks, ledger: Ledger, worker: str) -> None:
        self._folder, self._forks, self._ledger, self._worker = folder, forks, ledger, worker
        self._woken, self._room = asyncio.Event(), asyncio.Semaphore(_DONE_AT_ONCE)
        self._under_way: dict[str, asyncio.Task[None]] = {}
        self._failed_at: dict[str, float] = {}
        self._draining = self._has_left = False

    def hear_of(self, run: bytes | None) -> None:
        """A run has closed. None: any may have."""
        if not run or (self._folder / run.decode()).exists():
            self._woken.set()

    def begin_leaving(self) -> None:
        self._draining = True
        self._woken.set()

    async def keep_up(self) -> None:
        try:
            while not self._has_left:
                self._woken.clear()
                soon = await self._review() or self._draining
                await asyncio.sleep(_WHILE_WAITING)
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._woken.wait(), 0 if soon else _EVERY)
            await asyncio.Future()
        finally:
            for task in self._under_way.values():
                task.cancel()

    async def leave(self) -> None:
        if self._has_left:
            return
        self._has_left = True
        # A save that is under way may have been overtaken by a call, so each is looked at once more.
        await asyncio.gather(*self._under_way.values())
        self._failed_at.clear()
        await self._review()
        await asyncio.gather(*self._under_way.values())

    async def _review(self) -> bool:
        """Starts what there is to do. Returns whether something has to wait."""
        found = list((await asyncio.to_thread(numbers_in, self._folder)).items())
        chores: dict[str, Chore] = {}
        try:
            for start in range(0, len(found), _ASKED_AT_ONCE):
                some = dict(found[start : start + _ASKED_AT_ONCE])
                chores |= await self._ledger.review_workspaces(self._worker, some, draining=self._draining)
        except ReprieveError as error:
            if self._has_left:
                log.warning("the workspaces in %s are not saved, and stay there: %s", self._folder, error)
        now = time.monotonic()
        self._failed_at = {run: at for run, at in self._failed_at.items() if now - at < _AFTER_FAILURE}
        for run, chore in chores.items():
            if chore != "wait" and run not in self._under_way and run not in self._failed_at:
                self._under_way[run] = asyncio.create_task(self._tend(Copy(self._folder, run)))
        return "wait" in chores.values()

    async def _tend(self, copy: Copy) -> None:
        try:
            async with self._room, copy.locked():
                if (chore := await self._chore_for(copy)) == "save":
                    await self._save(copy)
                    chore = await self._chore_for(copy)
                if chore == "delete":
                    copy.disown()
                    await self._forks.run("delete", copy)
        except (OSError, ReprieveError) as error:
            if copy.top.exists():  # Or another worker has seen to it.
                self._failed_at[copy.run] = time.monotonic()
                log.warning("the workspace of run %s stays in %s: %s", copy.run, copy.work, error)
        finally:
            del self._under_way[copy.run]

    async def _chore_for(self, copy: Copy) -> Chore | None:
        asked = {copy.run: copy.number}
        chores = await self._ledger.review_workspaces(
            self._worker, asked, draining=self._draining, locked=True
        )
        return chores.get(copy.run)

    async def _save(self, copy: Copy) -> None:
        if not (state := await self._ledger.read_workspace(copy.run, copy.number)):
            raise Unreachable("Redis has lost its record")
        snapshot = await self._forks.run(
            "save", copy, state.owned.tenant, shell=state.shell, with_source=True
        )
        log.info("the workspace of run %s is saved as snapshot %s", copy.run, snapshot)
        await self._ledger.note_snapshot(copy.run, snapshot, by=self._worker)
