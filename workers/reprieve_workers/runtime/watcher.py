"""Looks at what a worker's running calls are doing, within a small share of its CPU."""

import asyncio
import logging
import math
import time
from collections import defaultdict
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import NamedTuple

from reprieve_policies.activity.evidence import Process, Signs
from reprieve_policies.activity.loops import Look, Loop
from reprieve_policies.activity.novelty import News, Novelty
from reprieve_policies.activity.silence import Silence, Verdict
from reprieve_policies.activity.waits import Cause, Wait, WaitingOn, find_running, find_wait, lent_by_daemon
from reprieve_scheduler.ledger.store import Ledger
from reprieve_scheduler.redis.notices import Notices
from reprieve_workers.processes.daemons import Daemons, read_signs
from reprieve_workers.processes.family import Census, name_of_pid_space
from reprieve_workers.processes.inspector import Inspector
from reprieve_workers.processes.meter import Meter
from reprieve_workers.runtime.bulletin import Bulletin
from reprieve_workers.runtime.execution import Execution

log = logging.getLogger("reprieve.worker")

FIRST_LOOK_AFTER = 0.1
"""A call that ends sooner is never watched."""

# The seconds between looks. Each divides the next, so that looks fall due together.
_AFTER_INPUT, _FOR_A_CALLER, _FOR_A_JOB = 0.05, 0.25, 0.5
_ANSWER_EXPECTED_FOR = 2.0
# How often a job that has not stirred is read, if something else may be working for it.
_FOR_A_DAEMON = 2.0
# Reading /proc may take the first share of a core for calls that a caller waits on, and the second for jobs.
_CALLER_SHARE, _JOB_SHARE = 0.2, 0.01
_JOBS_A_TURN = 16
_OUR_RUNNER = "python -m reprieve_workers."


class Reading(NamedTuple):
    signs: Signs
    processes: list[Process]
    holds_a_port: bool


class Watch:
    """One call under watch. `on_change` is called whenever `verdict` changes."""

    def __init__(
        self, execution: Execution, silence: Silence, on_change: Callable[[], None], loop: Loop
    ) -> None:
        self._execution, self.silence, self._on_change = execution, silence, on_change
        self.run = execution.run
        self._meter: Meter | None = None
        self._signs = Signs()
        self._wait: Wait | None = None
        self._is_stale = True
        self.loop = loop
        self._novelty, self._has_talked = Novelty(), False
        self._daemons, self._far_ends = Daemons(), frozenset[str]()
        self._input_at = time.monotonic() if execution.on_input else -math.inf
        self.verdict = self._judged = Verdict()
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
        self._has_talked = True
        if signs.inputs != self._signs.inputs:
            self._input_at = now
            self.loop.note_progress(now)
        if signs != self._signs:
            self._signs, self._wait = signs, None
            self.silence.note_work(now)
            self._take_verdict()

    def standstill(self, now: float) -> tuple[float, WaitingOn | None]:
        """For how long it is known to have done no work, and its wait, even one too short to be named."""
        known_until = self.read_at if self._meter and not self._wait else now
        on = self.verdict.waiting_on or (self._by_tool_name(self._wait.on) if self._wait else None)
        return self.silence.length_at(known_until), on

    def stalled_for(self, now: float) -> float:
        """For how long it has been silent, or has spun or polled, even if that is too short to be named."""
        return max(self.standstill(now)[0], self.loop.length_at(now))

    @property
    def keeper(self) -> int:
        return self._execution.tree.keeper if self._execution.tree else 0

    def needs_reading(self) -> bool:
        """While none of its processes has run, the last reading still holds."""
        if not self.keeper:
            return False
        self._meter = self._meter or Meter(self.keeper)
        # A slow upload moves on without waking its process, and so does a daemon that takes up its request.
        may_move_on = self._wait is not None and bool(self._wait.cause == Cause.NETWORK or self._far_ends)
        # The table of sockets is no snapshot and can miss one, so one look does not settle an unknown wait.
        may_move_on |= bool(self._wait and self._wait.cause == Cause.UNKNOWN and not self.verdict.waiting_on)
        is_due = may_move_on and (not self.is_job or time.monotonic() - self.read_at > _FOR_A_DAEMON)
        self._is_stale = self._is_stale or self._meter.stirred() or self._daemons.stirred()
        return self._is_stale or is_due or self._has_talked or not self._wait

    def note_no_change(self, now: float) -> None:
        if self._wait:
            self.silence.note_signs(now, self._signs)
            self._note_wait(now, self._wait)
            self.loop.note_rest(now, self._wait.sleeper)
            self._take_verdict()

    def read(self, census: Census, inspector: Inspector, keepers: Collection[int]) -> Reading:
        """This alone runs off the loop. `keepers` are those of its run's calls and jobs."""
        meter, tree, talk = self._meter, self._execution.tree, self._signs
        assert meter and tree
        inspector.look_in(tree.namespaces)
        signs = read_signs(meter, census, inspector)
        processes = inspector.processes(meter.depths, tree.input)
        if wait := find_wait(processes):
            terminal = {tree.input} if tree.input and tree.input.startswith("/dev/") else set()
            others = [keeper for keeper in keepers if keeper != tree.keeper]
            self._far_ends = wait.far_ends | terminal if others else frozenset()
            self._daemons.find(self._far_ends, others, census, inspector)
        self._daemons.read(census, inspector)
        pids = signs.pids
        for daemon in self._daemons.meters.values():
            processes += lent_by_daemon(inspector.processes(daemon.depths, tree.input))
            pids = pids.union(daemon.depths)
        signs = replace(signs.plus(self._daemons.used), pids=pids, output=talk.output, inputs=talk.inputs)
        return Reading(signs, processes, inspector.holds_a_port(meter.depths))

    def note_reading(self, now: float, reading: Reading) -> None:
        signs, processes, holds_a_port = reading
        if holds_a_port and not self._execution.has_listened:
            self._execution.has_listened = True
            self._execution.on_listening()
        self.read_at, self._wait, self._is_stale = now, None, False
        wait = find_wait(processes, self._execution.output.last_line)
        self._note_news(now)
        self.loop.note_look(now, signs, Look(find_running(processes), wait.sleeper if wait else None))
        # If it talked while it was being read, what it waited on is out of date.
        if (signs.output, signs.inputs) == (self._signs.output, self._signs.inputs):
            self._signs = signs
            self.silence.note_signs(now, signs)
            self._note_wait(now, wait)
            if self._daemons.meters and not self.silence.length_at(now):
                self._execution.note_activity()  # The guardian reports only the CPU use of its own tree.
            self._wait = wait and replace(wait, network_idle=None)
        self._take_verdict()

    def _note_news(self, now: float) -> None:
        if self._has_talked:
            self._has_talked = False
            news = self._novelty.note(self._execution.output.snapshot().output)
            self.loop.note_news(now, news)
            if news == News.PROGRESS:
                self.silence.note_work(now)

    def _note_wait(self, now: float, wait: Wait | None) -> None:
        # A terminal's keys and screen pass through the executor, which is active while it holds any back.
        if wait and wait.cause == Cause.INPUT and now - (self._execution.active_at or 0) < _AFTER_INPUT:
            self.silence.note_work(now)
        else:
            self.silence.note_wait(now, wait, has_daemon=bool(self._daemons.meters))

    def _take_verdict(self) -> None:
        verdict = self.loop.beside(self.silence.verdict)
        if self._judged != verdict:
            self._judged = verdict
            self.verdict = Verdict(
                verdict.waiting_on and self._by_tool_name(verdict.waiting_on), verdict.promote
            )
            self._on_change()

    def _by_tool_name(self, on: WaitingOn) -> WaitingOn:
        return replace(on, process=self._execution.tool) if (on.process or "").startswith(_OUR_RUNNER) else on


class Watcher:
    def __init__(self) -> None:
        self._watches: set[Watch] = set()
        self._wake = asyncio.Event()
        self._reader = ThreadPoolExecutor(1, "reprieve-watcher")
        self._jobs_rest_until = 0.0
        self._bulletin: Bulletin[list[int]] | None = None
        self._posted = defaultdict[str, dict[Watch, int]](dict)

    def look_soon(self, watch: Watch) -> None:
        """Starts to watch a call, or brings its next look forward."""
        watch.schedule(time.monotonic())
        self._watches.add(watch)
        self._wake.set()

    def forget(self, watch: Watch) -> None:
        self._watches.discard(watch)
        if watch in self._posted.get(watch.run, ()):
            del self._posted[watch.run][watch]
            self._post(watch.run)

    async def share_jobs(self, ledger: Ledger, host: str, worker: str, notices: Notices) -> None:
        """Swaps the keepers of jobs with the host's other workers: a daemon may be below any of them."""
        self._bulletin = Bulletin(ledger, f"{host}:jobs:{name_of_pid_space()}", worker, list[int])
        await self._bulletin.run(notices)

    def _post(self, run: str) -> None:
        if self._bulletin:
            self._bulletin.tell(run, list(self._posted[run].values()))
        if not self._posted[run]:
            del self._posted[run]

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
            if watch.is_job and watch not in self._posted.get(watch.run, ()) and watch.keeper:
                self._posted[watch.run][watch] = watch.keeper
                self._post(watch.run)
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
        keepers = defaultdict[str, list[int]](list)
        for each in self._watches:
            if each.keeper:
                keepers[each.run].append(each.keeper)
        for run in {watch.run for watch in watches}:
            for theirs in self._bulletin.heard_of(run) if self._bulletin else ():
                keepers[run] += theirs

        def read_all() -> tuple[list[Reading], float]:
            began, census, inspector = time.thread_time(), Census(), Inspector()
            readings = [watch.read(census, inspector, keepers[watch.run]) for watch in watches]
            return readings, time.thread_time() - began

        readings, cost = await asyncio.get_running_loop().run_in_executor(self._reader, read_all)
        now, began = time.monotonic(), time.thread_time()
        for watch, reading in zip(watches, readings, strict=True):
            if watch in self._watches:
                watch.note_reading(now, reading)
        return cost + time.thread_time() - began
