"""One attempt's timers, by the local monotonic clock, and the limits that end it."""

import asyncio
import math
import time
from collections.abc import Callable

from reprieve_policies.quantities import format_duration
from reprieve_scheduler.ledger.messages import AttemptSpec
from reprieve_workers.runtime.execution import Execution, Result

_STALL = 0.5
_RUN_CLOCK = "run_wall_clock"


class Clocks:
    """`stop` is given the ending, and whether to hurry."""

    def __init__(
        self, attempt: AttemptSpec, execution: Execution, stop: Callable[[Result, bool], None]
    ) -> None:
        self._attempt, self._execution, self._stop = attempt, execution, stop
        self._loop, self._timers = asyncio.get_running_loop(), list[asyncio.TimerHandle]()
        self.started = time.monotonic()
        self._hard_clock = attempt.hard_clock
        self._set_deadline(attempt.hard_in)
        if idle := attempt.idle:
            self.after(idle, lambda: self._check_idle(idle))

    def lift_default_hard_limit(self) -> None:
        """A server may run until its run's time ends. progress.lua does the same to its record."""
        if self._attempt.default_hard and self._hard_clock != _RUN_CLOCK:
            self._hard_clock = _RUN_CLOCK
            self._set_deadline(self._attempt.run_in)
            if self._execution.tree:
                self._execution.tree.watch(self._execution.deadline, self._execution.note_activity)

    def _set_deadline(self, after_start: float | None) -> None:
        clock = self._hard_clock

        def expire() -> None:
            if clock == self._hard_clock:
                self._stop(self.hard_limit(), clock == _RUN_CLOCK)

        self._execution.deadline = math.inf if after_start is None else self.started + after_start
        if after_start is not None:
            self.after(self._execution.deadline - time.monotonic(), expire)

    def after(self, seconds: float, action: Callable[[], object]) -> None:
        due = time.monotonic() + max(0, seconds)

        def act_unless_stalled() -> None:
            if time.monotonic() - due < _STALL:
                action()
            else:
                # We were frozen, and have yet to hear that the call printed or ended meanwhile.
                self._timers.append(self._loop.call_later(_STALL, action))

        self._timers.append(self._loop.call_later(seconds, act_unless_stalled))

    def cancel(self) -> None:
        for timer in self._timers:
            timer.cancel()

    def hard_limit(self) -> Result:
        clock = self._hard_clock
        limit = "the run's working deadline" if clock == _RUN_CLOCK else "its hard limit"
        return Result("timed_out", clock=clock, error=f"it reached {limit}")

    @property
    def _quiet(self) -> float:
        return time.monotonic() - (self._execution.active_at or self.started)

    def on_silences(self, seconds: float, action: Callable[[], object]) -> None:
        """Acts whenever a silence has grown this long, and about as often otherwise."""

        def act() -> None:
            self.on_silences(seconds, action)
            action()

        self.after(seconds - self._quiet % seconds + _STALL, act)

    def _check_idle(self, idle: float) -> None:
        left = idle - self._quiet
        if left > 0:
            self.after(left, lambda: self._check_idle(idle))
        else:
            error = f"no output and no CPU use for {format_duration(idle)}"
            self._stop(Result("timed_out", clock=f"idle:{self._attempt.tool}", error=error), False)
