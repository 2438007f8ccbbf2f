"""Takes an agent through a run, whatever its framework: steps, tokens, jobs and the landing."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Iterable
from contextlib import AsyncExitStack
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import TypeVar

from reprieve.adapters._either_run import async_side, on_loop_of
from reprieve.adapters._tool_calls import Arguments, ToolReply, execute
from reprieve.adapters._turn import Answer, Turn, least
from reprieve.client.async_run import AsyncRun
from reprieve.client.blocking import Run
from reprieve.toolcalls.job_tools import collect_completions
from reprieve.toolcalls.offered_tools import offered_tools
from reprieve_scheduler.dispatch.toolspec import ToolInfo
from reprieve_scheduler.errors import UsageError, did_you_mean
from reprieve_scheduler.results.landing import Landing
from reprieve_scheduler.results.outcome import Expired, Outcome

T = TypeVar("T")
Ask = Callable[[Turn], Awaitable[Answer[T]]]
OnLanding = Callable[[Landing], object]

_log = logging.getLogger("reprieve.adapters")

_MOST_TIMEOUTS_IN_A_ROW = 2
# One large prompt can spend the whole reserve, and the run still owes an answer.
_FEWEST_LANDING_TOKENS = 256
# Shares of a deadline of the framework's own: when work stops, and when the last model call does.
_WORKING_SHARE, _LANDING_SHARE = 0.85, 0.97
# Another reader may take the completion that we wait for.
_RECHECK_JOBS_EVERY = 5.0
_SHORTEST_SOFT_LIMIT = 0.01
_MOST_CALLS_LISTED = 30


class Pilot:
    def __init__(
        self,
        run: Run | AsyncRun,
        tools: Iterable[str] | None,
        on_landing: OnLanding | None,
        framework_seconds: float | None = None,
    ) -> None:
        if isinstance(tools, str):
            raise UsageError(f"tools must be a list of names, such as [{tools!r}]")
        self._handle, self._run = run, async_side(run)
        self._patterns = None if tools is None else list(tools)
        self._on_landing = on_landing
        self._began, self._framework_seconds = time.monotonic(), framework_seconds
        self._step = AsyncExitStack()
        self._timeouts: list[float | None] = []
        self._must_land = False
        self._announced: str | None = None
        self.landed = False

    def afresh(self, framework_seconds: float | None) -> "Pilot":
        """For another invocation, which the framework ends after that many seconds."""
        return Pilot(self._handle, self._patterns, self._on_landing, framework_seconds)

    async def tools(self) -> list[ToolInfo]:
        published = await on_loop_of(self._handle, self._run.tools())
        if not published:
            raise UsageError("no worker has published its tools yet: start one with `reprieve up`")
        if self._patterns is None:
            return offered_tools(published)
        names = [tool.name for tool in published]
        for pattern in self._patterns:
            if not any(fnmatchcase(name, pattern) for name in names):
                raise UsageError(f"tools: no worker has a tool {pattern!r}{did_you_mean(pattern, names)}")
        return offered_tools(
            tool for tool in published if any(fnmatchcase(tool.name, each) for each in self._patterns)
        )

    async def call(self, name: str, arguments: Arguments) -> ToolReply:
        # Not under the model's id for the call: some models reuse ids, and would get an old result.
        left = self._framework_left(_WORKING_SHARE)
        max_wait = None if left is None else max(left, _SHORTEST_SOFT_LIMIT)
        return await on_loop_of(self._handle, execute(self._run, name, arguments, max_wait=max_wait))

    async def take_completions(self) -> list[Outcome]:
        return (await on_loop_of(self._handle, collect_completions(self._run))).outcomes

    async def has_news(self) -> bool:
        """Whether a job has ended that the model should hear of."""
        return self._announce(await on_loop_of(self._handle, self._run.completions()))

    async def wait_for_news(self) -> bool:
        """After a final answer: true once a job has ended or time is up, false if the answer stands."""
        await self.end_step()
        return not self.landed and await on_loop_of(self._handle, self._wait_for_news())

    async def end_step(self) -> None:
        await on_loop_of(self._handle, self._step.aclose())

    async def ask(self, ask: Ask[T], as_response: Callable[[str], T]) -> T:
        while (response := await self.attempt(ask, as_response)) is None:
            pass
        return response

    async def attempt(self, ask: Ask[T], as_response: Callable[[str], T]) -> T | None:
        """At most one model call, as a step or as the landing. None if the budget cut it off."""
        turn = await on_loop_of(self._handle, self._begin_step())
        if turn is None:
            return await self._land(ask, as_response)
        try:
            answer = await self._metered(ask, turn)
        except TimeoutError:
            self._timeouts.append(turn.seconds)
            self._must_land = len(self._timeouts) >= _MOST_TIMEOUTS_IN_A_ROW
            return None
        except Exception as error:
            await self.end_step()
            if turn.imposed_cap is None:
                raise
            # Some clients raise when a reply is cut short, or when the cap leaves no room to think.
            _log.warning("Landing run %s: its model failed on the tokens left: %r", self._run.id, error)
            self._must_land = True
            return None
        self._timeouts.clear()
        self._must_land = turn.imposed_cap is not None and answer.output_tokens >= turn.imposed_cap
        return None if self._must_land else answer.response

    async def _begin_step(self) -> Turn | None:
        await self._step.aclose()
        if self._must_land or self._framework_left(_WORKING_SHARE) == 0:
            return None
        try:
            left = await (await self._step.enter_async_context(self._run.step())).remaining()
        except Expired:
            return None
        return Turn(least(left.seconds, self._framework_left(_WORKING_SHARE)), left.tokens)

    async def _metered(self, ask: Ask[T], turn: Turn) -> Answer[T]:
        if turn.seconds == 0:
            raise TimeoutError
        async with asyncio.timeout(turn.seconds):
            answer = await ask(turn)
        await on_loop_of(self._handle, self._run.spend(answer.input_tokens + answer.output_tokens))
        return answer

    async def _land(self, ask: Ask[T], as_response: Callable[[str], T]) -> T:
        landing = await on_loop_of(self._handle, self._run.land())
        self.landed = self._must_land = True
        if landing.summary is not None:  # It has had its last call.
            return as_response(landing.summary)
        # A model that hung at the step's deadline does not get the rest of the hour.
        hung = len(self._timeouts) >= _MOST_TIMEOUTS_IN_A_ROW and not landing.expiry
        patience = self._timeouts[0] if hung else None
        seconds = least(landing.seconds_left, self._framework_left(_LANDING_SHARE), patience)
        tokens = None if landing.tokens_left is None else max(landing.tokens_left, _FEWEST_LANDING_TOKENS)
        answer = None
        try:
            answer = await self._metered(ask, Turn(seconds, tokens, landing))
        except Exception as error:
            _log.warning("The last model call of run %s failed: %r", self._run.id, error)
        summary = (answer and answer.text.strip()) or _bare_summary(landing)
        await on_loop_of(self._handle, self._run.conclude(summary))
        if self._on_landing:
            self._on_landing(replace(landing, summary=summary))
        return answer.response if answer and answer.is_final and answer.text.strip() else as_response(summary)

    async def _wait_for_news(self) -> bool:
        while True:
            # What was started with background=True, or left running by a command, may be a server.
            awaited = any(not job.done and job.promoted_by != "request" for job in await self._run.jobs())
            if not awaited:
                return self._announce(await self._run.completions())
            left = least((await self._run.remaining()).seconds, self._framework_left(_WORKING_SHARE))
            if left == 0:
                return True
            if ended := await self._run.completions(least(left, _RECHECK_JOBS_EVERY)):
                return self._announce(ended)

    def _announce(self, ended: list[Outcome]) -> bool:
        """Once only, or a guard that blocks `job_wait` would keep the agent going round for ever."""
        if not ended or ended[0].id == self._announced:
            return False
        self._announced = ended[0].id
        return True

    def _framework_left(self, share: float) -> float | None:
        if self._framework_seconds is None:
            return None
        return max(0, self._began + share * self._framework_seconds - time.monotonic())


def _bare_summary(landing: Landing) -> str:
    cause = f"ran out of budget ({landing.expiry.clock})" if landing.expiry else "was stopped early"
    calls = [*landing.finished, *landing.unfinished][-_MOST_CALLS_LISTED:]
    lines = [f"- {call.tool} {call.label}: {call.status}" for call in calls]
    return "\n".join([f"Partial: the run {cause}, and the model gave no last answer.", *lines])
