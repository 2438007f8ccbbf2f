"""Keeps runner processes warm, and lends each to one call at a time."""

import asyncio
import logging
import os
import time
from collections import Counter, deque
from collections.abc import Awaitable, Callable
from typing import Any

from pydantic_core import from_json

from reprieve_scheduler.encoding import to_json
from reprieve_scheduler.errors import SettingsError
from reprieve_scheduler.settings.model import Settings
from reprieve_workers.processes.guardian import Tree
from reprieve_workers.processes.pipes import OutputPipe
from reprieve_workers.tools.authoring.context import ToolError

log = logging.getLogger("reprieve.worker")

# Seconds for which an idle runner stays, and one beyond the worker's slots, which only a burst of jobs needs.
_SPARE_FOR, _SURPLUS_FOR = 60, 2
_STARTING_AT_ONCE = os.cpu_count() or 1


class Runner(asyncio.Protocol):
    def __init__(self, tree: Tree, pipe: OutputPipe) -> None:
        self.tree, self.pipe = tree, pipe
        self.tools: list[dict[str, Any]] = []
        self.built_in: dict[str, str] = {}
        """The module of each tool that is ours."""
        self.calls = 0
        self.idle_since = 0.0
        self._received = bytearray()
        self._reply: asyncio.Future[dict[str, Any] | None] | None = None

    def connection_made(self, transport: Any) -> None:
        self._transport: asyncio.Transport = transport
        # Its socket may be held open by a child, so its end is taken from the guardian.
        self._watcher = asyncio.ensure_future(self.tree.exited.wait())
        self._watcher.add_done_callback(lambda _: self._answer(None))

    def data_received(self, data: bytes) -> None:
        self._received += data
        if data.endswith(b"\n"):
            line, self._received = bytes(self._received), bytearray()
            reply, _, value = line[:-1].partition(b"\0")
            answer = from_json(reply)
            self.tree.tally.note(*answer.pop("used", (0, 0)))
            self._answer(answer | {"value_json": value or None})

    def _answer(self, reply: dict[str, Any] | None) -> None:
        if self._reply and not self._reply.done():
            self._reply.set_result(reply)

    @property
    def alive(self) -> bool:
        return not (self.tree.exited.is_set() or self.tree.killed_for or self._transport.is_closing())

    async def ask(self, request: dict[str, Any]) -> dict[str, Any] | None:
        """None if the process died."""
        if self._watcher.done():
            return None
        self._reply = asyncio.get_running_loop().create_future()
        self._transport.write(to_json(request) + b"\n")
        return await self._reply

    def retire(self, grace: float) -> None:
        self.tree.begin_stop(grace)
        self._transport.abort()
        self.pipe.close()


class RunnerPool:
    """`kept` runners stay however long they are idle. `ahead` are started before they are needed."""

    def __init__(
        self, launch: Callable[[], Awaitable[Runner]], settings: Settings, kept: int, ahead: int = 1
    ) -> None:
        self._launch, self._settings, self._kept = launch, settings, kept
        self._ahead, self._is_closed = ahead, False
        self._idle: deque[Runner] = deque()
        self._waiting: list[tuple[str, asyncio.Future[Runner]]] = []
        self._held: Counter[str] = Counter()
        self._trimming: asyncio.TimerHandle | None = None
        self._starting: set[asyncio.Task[None]] = set()

    def close(self) -> None:
        self._is_closed = True
        if self._trimming:
            self._trimming.cancel()
        for task in self._starting:
            task.cancel()
        while self._idle:
            self._idle.pop().retire(self._settings.grace)

    async def acquire(self, run: str) -> Runner:
        turn: asyncio.Future[Runner] = asyncio.get_running_loop().create_future()
        self._waiting.append((run, turn))
        self._hand_out()
        self._grow()
        try:
            return await turn
        except asyncio.CancelledError:
            if not turn.cancelled() and not turn.exception():
                self.release(run, turn.result())
            raise

    def release(self, run: str, runner: Runner, spent: bool = False) -> None:
        self._held[run] -= 1
        if not self._held[run]:
            del self._held[run]
        if spent or self._is_closed or runner.calls >= self._settings.runners.max_calls:
            runner.retire(self._settings.grace)
            self._grow()
        else:
            self.offer(runner)

    def offer(self, runner: Runner) -> None:
        runner.idle_since = time.monotonic()
        self._idle.append(runner)
        self._hand_out()
        if not self._trimming:
            self._trim()

    def _hand_out(self) -> None:
        """The run that holds the fewest runners goes first. One that holds many leaves the last to others."""
        self._waiting = [(run, turn) for run, turn in self._waiting if not turn.done()]
        while self._idle and self._waiting:
            run, turn = min(self._waiting, key=lambda waiter: self._held[waiter[0]])
            if len(self._idle) == 1 and self._held[run] >= self._settings.slots:
                return
            runner = self._idle.pop()  # The one used last, so that the rest can go.
            if runner.alive:
                self._waiting.remove((run, turn))
                self._held[run] += 1
                turn.set_result(runner)
            else:
                runner.retire(0)

    def _trim(self) -> None:
        self._trimming = None
        while len(self._idle) > self._kept:
            kept_for = _SURPLUS_FOR if len(self._idle) > self._settings.slots else _SPARE_FOR
            if time.monotonic() - self._idle[0].idle_since < kept_for:
                self._trimming = asyncio.get_running_loop().call_later(_SURPLUS_FOR, self._trim)
                return
            self._idle.popleft().retire(self._settings.grace)

    def _grow(self) -> None:
        """One for each waiting call and a spare, a few at a time: starting is CPU-bound."""
        wanted = min(len(self._waiting) + self._ahead - len(self._idle), _STARTING_AT_ONCE)
        while len(self._starting) < wanted:
            self._starting.add(asyncio.create_task(self._add_runner()))

    async def _add_runner(self) -> None:
        try:
            self.offer(await self._launch())
        except (SettingsError, OSError, ToolError) as error:
            log.error("%s", error)
            waiting, self._waiting = self._waiting, []
            for _, turn in waiting:
                if not turn.done():
                    turn.set_exception(error)
        finally:
            self._starting.discard(asyncio.current_task())
        if self._waiting:
            self._grow()
