"""One attempt's timers, by the local monotonic clock, and the limits that end it."""

import asyncio
import time
from collections.abc import Callable

from reprieve_policies.quantities import format_duration
from reprieve_scheduler.ledger.messages import AttemptSpec
from reprieve_workers.runtime.execution import Execution, Result

_STALL = 0.5


class Clocks:
    """`stop` is given the ending, and whether to hurry."""

    def __init__(
        self, attempt: AttemptSpec, execution: Execution, stop: Callable[[Result, bool], None]
    ) -> None:
        self._attempt, self._execution, self._stop = attempt, execution, stop
        self._loop, self._timers = asyncio.get_running_loop(), list[asyncio.TimerHandle]()
        self.started = time.monotonic()
        if attempt.hard_in is not None:
            execution.deadline = self.started + attempt.hard_in
            self.after(
                attempt.hard_in, lambda: stop(self.hard_limit(), attempt.hard_clock == "run_wall_clock")
            )
        if idle := attempt.idle:
            self.after(idle, lambda: self._check_idle(idle))

    def after(self, seconds: float, action: Callable[[], None]) -> None:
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
        clock = self._attempt.hard_clock
        limit = "the run's working deadline" if clock == "run_wall_clock" else "its hard limit"
        return Result("timed_out", clock=clock, error=f"it reached {limit}")

    def _check_idle(self, idle: float) -> None:
        left = idle - (time.monotonic() - (self._execution.active_at or self.started))
        if left > 0:
            self.after(left, lambda: self._check_idle(idle))
        else:
            error = f"no output and no CPU use for {format_duration(idle)}"
            self._stop(Result("timed_out", clock=f"idle:{self._attempt.tool}", error=error), False)
