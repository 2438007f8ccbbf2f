"""Measures how long a call has done no work, and decides when that promotes it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from reprieve_policies.activity.evidence import Signs
from reprieve_policies.activity.waits import Cause, Wait, WaitingOn, WaitKind
from reprieve_policies.limits.baseline import percentile
from reprieve_policies.limits.plan import Early

# The seconds of silence after which a wait is named. Any but a timer then promotes the call.
NAMED_AFTER: dict[WaitKind, float] = {
    "input": 0.3,
    "listening": 2,
    "lock": 3,
    "pipe": 3,
    "other": 5,
    "network": 8,
    "timer": 2,
}
_SLEEP_NAMED_AFTER = 0.3
# A program that has answered its input and reads again needs less proof than one that has just started.
_ANSWERED_AFTER = 0.09

# An idle program still ticks: it runs timers, collects garbage and redraws its progress meter. It may use
# this much a second, and this much more in a burst, without that counting as work.
_IDLE_CPU, _CPU_BURST = 0.03, 0.04
IDLE_IO, _IO_BURST = 4096, 2048
# Node does a full collection once it has been idle for a few seconds, so the burst grows with the silence.
_CPU_BURST_GROWTH, _LARGEST_CPU_BURST = 0.02, 0.2
# A dev server that has nothing to do may still scan its source files for changes, several times a second.
_IDLE_SERVER_CPU = 0.2
# On a busy machine, one tick of a program that has long been idle can last this many seconds.
_LONGEST_SLOW_TICK = 1.5

_SHORTEST_LEARNED = 1.0
# A server that is stopped cleanly would otherwise teach its whole life as a silence to sit through.
_LONGEST_LEARNED_LISTENING = 10.0
_SILENCE_MARGIN, _SILENCE_SLACK = 1.25, 1.0


@dataclass(frozen=True, slots=True)
class Verdict:
    waiting_on: WaitingOn | None = None
    promote: bool = False


def usual_silence(longest: Sequence[float]) -> float:
    """From the longest silence of each recent call of a key. A rare one does not count."""
    return percentile(longest, 0.8) if longest else 0


def is_unusual(seconds: float, usual: float) -> bool:
    return seconds >= _SILENCE_MARGIN * usual + _SILENCE_SLACK


def judge(
    wait: Wait, silent_for: float, early: Early | None, usual: float = 0, answered: bool = False
) -> Verdict:
    """`usual` is the key's usual silence. `answered` says that the call has printed since its last input."""
    kind = wait.on.kind
    if wait.cause == Cause.SLEEP:
        needed = _SLEEP_NAMED_AFTER
    else:
        needed = _ANSWERED_AFTER if kind == "input" and answered else NAMED_AFTER[kind]
    if silent_for < needed:
        return Verdict()
    if kind == "input":
        return Verdict(wait.on, early is not None)
    return Verdict(wait.on, early == "any" and kind != "timer" and is_unusual(silent_for, usual))


class Silence:
    """One call's silence, followed from look to look. Times are in seconds, on any one clock.

    With `blind`, a sleep looks like a deadlock, so a wait of unknown cause is never named.
    """

    def __init__(self, now: float, early: Early | None, usual: float = 0, blind: bool = False) -> None:
        self._early, self._usual, self._blind = early, usual, blind
        self._signs = Signs()
        self._looked_at = self._worked_at = self._slept_at = self._seen_since = now
        self._cpu = self._io = 0.0
        self._answered = self._listens = False
        self._last_seen: Cause | Literal["running"] | None = None
        self.verdict = Verdict()
        self.longest = 0.0
        """The longest silence so far that could have promoted the call."""

    def length_at(self, now: float) -> float:
        return max(0, now - self._worked_at)

    def note_work(self, now: float) -> None:
        self._worked_at, self._cpu, self._io = now, 0, 0
        self._last_seen, self.verdict = None, Verdict()

    def note_signs(self, now: float, signs: Signs) -> bool:
        """Whether they show work since the last look."""
        before, elapsed = self._signs, now - self._looked_at
        self._signs, self._looked_at = signs, now
        idle_cpu = _IDLE_SERVER_CPU if self._listens else _IDLE_CPU
        self._cpu = max(0, self._cpu + signs.cpu - before.cpu - idle_cpu * elapsed)
        self._io = max(0, self._io + signs.io - before.io - IDLE_IO * elapsed)
        printed, was_sent_input = signs.output != before.output, signs.inputs != before.inputs
        self._answered = signs.inputs > 0 and (printed or (self._answered and not was_sent_input))
        grown = _CPU_BURST + _CPU_BURST_GROWTH * (now - self._worked_at)
        burst = _LARGEST_CPU_BURST if self._listens else min(grown, _LARGEST_CPU_BURST)
        busy = self._cpu > burst or self._io > _IO_BURST
        if worked := busy or printed or was_sent_input or signs.pids != before.pids:
            self.note_work(now)
        return worked

    def note_wait(self, now: float, wait: Wait | None, has_daemon: bool = False) -> None:
        """`wait` is what its threads are blocked on, or None if one is ready to run.

        `has_daemon` says that its signs include those of a server that it waits on.
        """
        if wait:
            self._listens = has_daemon or wait.cause == Cause.LISTENER
        # One look may catch a passing moment, such as an idle program's tick, so it takes two in a row.
        seen_before, self._last_seen = self._last_seen, wait.cause if wait else "running"
        if self._last_seen != seen_before:
            self._seen_since = now
            return
        if not wait:
            # A process that stays ready to run uses little CPU only because the machine has little to give.
            if now - self._seen_since >= min(_LONGEST_SLOW_TICK, (self._seen_since - self._worked_at) / 4):
                self.note_work(now)
            return
        if wait.network_idle is not None:
            self._worked_at = max(self._worked_at, now - wait.network_idle)
        kind, silent_for = wait.on.kind, now - self._worked_at
        if wait.cause == Cause.SLEEP:
            self._slept_at = now
        elif kind not in ("timer", "input"):
            silent_for = min(silent_for, now - self._slept_at)  # A wait that follows a sleep starts afresh.
            if kind == "listening" and silent_for > _LONGEST_LEARNED_LISTENING:
                self.longest = 0
            elif silent_for >= _SHORTEST_LEARNED:
                self.longest = max(self.longest, silent_for)
        verdict = judge(wait, silent_for, self._early, self._usual, self._answered)
        self.verdict = Verdict() if self._blind and wait.cause == Cause.UNKNOWN else verdict
