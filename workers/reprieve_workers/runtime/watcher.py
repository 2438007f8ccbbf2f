"""Looks at what a worker's running calls are doing, within a small share of its CPU."""

import asyncio
import logging
import math
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from reprieve_policies.activity.evidence import Process, Signs
from reprieve_policies.activity.silence import Silence, Verdict
from reprieve_policies.activity.waits import Cause, Wait, WaitingOn, find_wait
from reprieve_workers.processes.family import Census
from reprieve_workers.processes.inspector import Inspector
from reprieve_workers.processes.meter import Meter
from reprieve_workers.runtime.execution import Execution

log = logging.getLogger("reprieve.worker")

FIRST_LOOK_AFTER = 0.1
"""A call that ends sooner is never watched."""

# The seconds between looks. Each divides the next, so that looks fall due together.
_AFTER_INPUT, _FOR_A_CALLER, _FOR_A_JOB = 0.05, 0.25, 0.5
_ANSWER_EXPECTED_FOR = 2.0
# Reading /proc may take the first share of a core for calls that a caller waits on, and the second for jobs.
_CALLER_SHARE, _JOB_SHARE = 0.2, 0.012
_JOBS_A_TURN = 16
_OUR_RUNNER = "python -m reprieve_workers."


Reading = tuple[Signs, list[Process] | None]


class Watch:
    """One call under watch. `on_change` is called whenever `verdict` changes."""

    def __init__(self, execution: Execution, silence: Silence, on_change: Callable[[], None]) -> None:
        self._execution, self.silence, self._on_change = execution, silence, on_change
        self._meter: Meter | None = None
        self._signs = Signs()
        self._wait: Wait | None = None
        self._was_busy = True
        self._input_at = time.monotonic() if execution.on_input else -math.inf
        self.verdict = Verdict()
        self.is_job = False
        self.due = self.read_at = 0.0

    def is_awaited(self, now: float) -> bool:
        return not self.is_job or self._expects_answer(now)

    def _expects_answer(self, now: float) -> bool:
        return now - self._input_at < _ANSWER_EXPECTED_FOR and not self.verdict.waiting_on

    def schedule(self, now: float) -> None:
        every = _AFTER_INPUT if self._expects_answer(now) else _FOR_A_JOB if self.is_job else _FOR_A_CALLER
        self.due = (now // every + 1) * every

    def note_talk(self, inputs: int) -> None:
        """New output or input ends a wait at once, without a look."""
        now, signs = (
            time.monotonic(),
            replace(self._signs, output=self._execution.output.written, inputs=inputs),
        )
        if signs.inputs != self._signs.inputs:
            self._input_at = now
        if signs != self._signs:
            self._signs, self._wait = signs, None
            self.silence.note_work(now)
            self._take_verdict()

    def standstill(self, now: float) -> tuple[float, WaitingOn | None]:
        """For how long it is known to have done no work, and its wait, even one too short to be named."""
        known_until = self.read_at if self._meter and not self._wait else now
        on = self.verdict.waiting_on or (self._wait.on if self._wait else None)
        return self.silence.length_at(known_until), on

    def needs_reading(self) -> bool:
        """While none of its processes has run, the last reading still holds."""
        tree = self._execution.tree
        if not (tree and tree.keeper):
            return False
        self._meter = self._meter or Meter(tree.keeper)
        # A slow upload moves on without waking its process.
        may_be_sending = self._wait is not None and self._wait.cause == Cause.NETWORK and not self.is_job
        return not self._wait or may_be_sending or self._meter.stirred()

    def note_no_change(self, now: float) -> None:
        if self._wait:
            self.silence.note_signs(now, self._signs)
            self._note_wait(now, self._wait)
            self._take_verdict()

    def read(self, census: Census, inspector: Inspector) -> Reading:
        """This alone runs off the loop. The threads of a call that was busy just now are left unread."""
        meter, tree, talk = self._meter, self._execution.tree, self._signs
        assert meter and tree
        meter.read(census)
        signs = replace(talk, pids=frozenset(meter.depths), cpu=meter.cpu, io=meter.io())
        return signs, None if self._was_busy and not tree.input else inspector.processes(
            meter.depths, tree.input
        )

    def note_reading(self, now: float, reading: Reading) -> None:
        signs, processes = reading
        self.read_at, self._wait = now, None
        if (signs.output, signs.inputs) != (self._signs.output, self._signs.inputs):
            return  # It talked while it was being read, so the reading is out of date.
        self._signs, self._was_busy = signs, self.silence.note_signs(now, signs)
        if processes is not None:
            wait = find_wait(processes, self._execution.output.last_line)
            if wait and (wait.on.process or "").startswith(_OUR_RUNNER):
                wait = replace(wait, on=replace(wait.on, process=self._execution.tool))
            self._note_wait(now, wait)
            self._wait = wait and replace(wait, network_idle=None)
        self._take_verdict()

    def _note_wait(self, now: float, wait: Wait | None) -> None:
        # A terminal's keys and screen pass through the executor, which is active while it holds any back.
        if wait and wait.cause == Cause.INPUT and now - (self._execution.active_at or 0) < _AFTER_INPUT:
            self.silence.note_work(now)
        else:
            self.silence.note_wait(now, wait)

    def _take_verdict(self) -> None:
        if self.verdict != self.silence.verdict:
            self.verdict = self.silence.verdict
            self._on_change()


class Watcher:
    def __init__(self) -> None:
        self._watches: set[Watch] = set()
        self._wake = asyncio.Event()
        self._reader = ThreadPoolExecutor(1, "reprieve-watcher")
        self._jobs_rest_until = 0.0

    def look_soon(self, watch: Watch) -> None:
        """Starts to watch a call, or brings its next look forward."""
        watch.schedule(time.monotonic())
        self._watches.add(watch)
        self._wake.set()

    def forget(self, watch: Watch) -> None:
        self._watches.discard(watch)

    async def run(self) -> None:
        loop = asyncio.get_running_loop()
        while True:
            self._wake.clear()
            try:
                await self._look()
            except Exception:
                log.exception("looking at the running calls failed; their limits still hold")
                await asyncio.sleep(1)
            # The margin is for uvloop, whose timers may fire up to a millisecond early.
            due = min((watch.due for watch in self._watches), default=None)
            timer = due and loop.call_later(due - time.monotonic() + 0.002, self._wake.set)
            await self._wake.wait()
            if timer:
                timer.cancel()

    async def _look(self) -> None:
        now = time.monotonic()
        awaited, jobs = list[Watch](), list[Watch]()
        for watch in [watch for watch in self._watches if watch.due <= now]:
            watch.schedule(now)
            if watch.needs_reading():
                (awaited if watch.is_awaited(now) else jobs).append(watch)
            else:
                watch.note_no_change(now)
        if awaited:
            rested_at = now + await self._read(awaited) / _CALLER_SHARE
            for watch in awaited:
                watch.due = max(watch.due, rested_at)
        # Jobs take turns when there are more than their share allows. Unused time keeps for one interval.
        jobs.sort(key=lambda watch: watch.read_at)
        self._jobs_rest_until = max(self._jobs_rest_until, now - _FOR_A_JOB)
        while jobs and self._jobs_rest_until <= now:
            turn, jobs = jobs[:_JOBS_A_TURN], jobs[_JOBS_A_TURN:]
            self._jobs_rest_until += await self._read(turn) / _JOB_SHARE

    async def _read(self, watches: list[Watch]) -> float:
        """Returns the seconds of CPU that it took."""

        def read_all() -> tuple[list[Reading], float]:
            began, census, inspector = time.thread_time(), Census(), Inspector()
            return [watch.read(census, inspector) for watch in watches], time.thread_time() - began

        readings, cost = await asyncio.get_running_loop().run_in_executor(self._reader, read_all)
        now = time.monotonic()
        for watch, reading in zip(watches, readings, strict=True):
            if watch in self._watches:
                watch.note_reading(now, reading)
        return cost
