"""Notices a call that keeps running with nothing to show for it.

A long sum spins and a patient client polls, so this evidence may promote a call but never ends one.
"""

import math
from dataclasses import dataclass

from reprieve_policies.activity.evidence import Signs
from reprieve_policies.activity.novelty import News
from reprieve_policies.activity.silence import IDLE_IO, Verdict, is_unusual
from reprieve_policies.activity.waits import Sleeper, WaitingOn
from reprieve_policies.limits.plan import Early

LOOP_AFTER = 10.0
SHORTEST_LEARNED_LOOP = LOOP_AFTER / 2

# On a busy machine, ten seconds may give a process too little CPU to get to its next read or write.
_LEAST_SPINNING_CPU = LOOP_AFTER / 2
# A runtime's own upkeep touches a few pages and descriptors, for each second of CPU and in a burst.
_SPINNING_PAGES, _PAGES_BURST = 8, 64
_SPINNING_IO, _IO_BURST = 256, 2048
# The seconds by which it may be out of character, before the count starts afresh.
_LONGEST_PAUSE, _LONGEST_AWAKE = 1.0, 2.0
# One look stands for no more than this many seconds, however rare looks are.
_LONGEST_LOOK = 0.5
_FEWEST_WAKES = 3
_POLLING_BURST = 65536


@dataclass(frozen=True, slots=True)
class Look:
    """What its threads were doing. With neither field, they were unread or blocked on something else."""

    running: str | None = None
    """The name of a process that is ready to run."""
    sleeper: Sleeper | None = None


class _Spin:
    """A stretch of CPU use with no output, I/O or new memory."""

    def __init__(self, now: float) -> None:
        self._since, self.process = now, ""
        self._cpu = self._pages = self._io = self._paused = 0.0

    def goes_on(self, seconds: float, before: Signs, signs: Signs, look: Look) -> bool:
        cpu = max(0, signs.cpu - before.cpu)
        self._cpu += cpu
        self._pages = max(0, self._pages + signs.pages - before.pages - _SPINNING_PAGES * cpu)
        self._io = max(0, self._io + signs.io - before.io - _SPINNING_IO * cpu) + _traffic(before, signs)
        self._paused = max(0, self._paused + (-seconds if look.running else seconds))
        self.process = look.running or self.process
        is_idle = self._paused > _LONGEST_PAUSE or not self.process
        is_busy = self._pages > _PAGES_BURST or self._io > _IO_BURST
        return not (is_idle or is_busy) and (signs.pids, signs.output) == (before.pids, before.output)

    def length_at(self, now: float) -> float:
        return now - self._since if self._cpu >= _LEAST_SPINNING_CPU else 0


class _Poll:
    """A stretch spent mostly asleep, from the first time that it woke.

    It reads and runs pipelines to look for what it awaits, so only writing to disk and traffic show work.
    """

    def __init__(self) -> None:
        self.sleeper: Sleeper | None = None
        self._since = self._woke_at = math.inf
        self.wakes, self.process = 0, ""
        self._longest_nap = self._awake = self._bytes = 0.0

    def goes_on(self, now: float, elapsed: float, before: Signs, signs: Signs, look: Look) -> bool:
        seconds = min(elapsed, _LONGEST_LOOK)
        self._awake = max(0, self._awake + (-seconds if look.sleeper else seconds))
        stored = max(0, signs.stored - before.stored)
        self._bytes = max(0, self._bytes + stored + _traffic(before, signs) - IDLE_IO * elapsed)
        if look.sleeper:
            if self.sleeper and look.sleeper != self.sleeper:
                self._longest_nap = max(self._longest_nap, now - self._woke_at)
                self._since, self._woke_at, self.wakes = min(self._since, now), now, self.wakes + 1
            self.sleeper, self.process = look.sleeper, look.sleeper.process
        # A loop that backs off may double its sleep. After any longer, it has left the loop.
        has_settled = self.wakes > 1 and now - self._woke_at > 2 * self._longest_nap + _LONGEST_PAUSE
        return not has_settled and self._awake <= _LONGEST_AWAKE and self._bytes <= _POLLING_BURST

    def length_at(self, now: float) -> float:
        return now - self._since if self.wakes >= _FEWEST_WAKES else 0


def _traffic(before: Signs, signs: Signs) -> int:
    return max(0, signs.traffic - before.traffic)


class Loop:
    """One call's spinning and polling, followed from look to look. `usual` is its key's usual loop."""

    def __init__(self, now: float, early: Early | None, usual: float = 0) -> None:
        self._early, self._usual = early, usual
        self._signs, self._looked_at = Signs(), now
        self._spin, self._poll = _Spin(now), _Poll()
        self._verdict = Verdict()
        self.longest = 0.0
        """The longest stretch so far that could have promoted the call."""

    def _has_begun(self) -> bool:
        return bool(self._spin.process or self._poll.wakes)

    def length_at(self, now: float) -> float:
        return max(self._spin.length_at(now), self._poll.length_at(now))

    def note_progress(self, now: float) -> None:
        """It printed something new, or was sent input."""
        self._spin, self._poll, self._verdict = _Spin(now), _Poll(), Verdict()

    def note_news(self, now: float, news: News) -> None:
        # A test runner prints a dot for each test that passes, but a script prints one for each sleep.
        is_waiting = news == News.DOTS and self._poll.sleeper and self._poll.sleeper.by_script
        if news and not is_waiting:
            self.note_progress(now)

    def note_look(self, now: float, signs: Signs, look: Look) -> None:
        before, elapsed = self._signs, now - self._looked_at
        self._signs, self._looked_at = signs, now
        if not self._spin.goes_on(min(elapsed, _LONGEST_LOOK), before, signs, look):
            self._spin = _Spin(now)
        if not self._poll.goes_on(now, elapsed, before, signs, look):
            self._poll = _Poll()
        if length := self._spin.length_at(now):
            on = WaitingOn("spinning", self._spin.process)
        else:
            length, on = self._poll.length_at(now), WaitingOn("polling", self._poll.process)
        if length >= SHORTEST_LEARNED_LOOP:
            self.longest = max(self.longest, length)
        promote = self._early == "any" and is_unusual(length, self._usual)
        self._verdict = Verdict(on, promote) if length >= LOOP_AFTER else Verdict()

    def note_rest(self, now: float, sleeper: Sleeper | None) -> None:
        """None of its processes has run since the last look. For most quiet jobs this must cost nothing."""
        if self._has_begun():
            self.note_look(now, self._signs, Look(sleeper=sleeper))
        self._looked_at = now

    def beside(self, silent: Verdict) -> Verdict:
        """The call's verdict, given that of its silence. A wait with a known cause says more than a loop."""
        kind = silent.waiting_on.kind if silent.waiting_on else None
        if kind not in (None, "timer", "other"):
            if self._has_begun():
                self.note_progress(self._looked_at)
        elif self._verdict.waiting_on:
            return self._verdict
        elif kind == "other" and self._poll.length_at(self._looked_at):
            return Verdict()  # It keeps waking, so it is not idle, and it is too soon to say that it polls.
        return silent
