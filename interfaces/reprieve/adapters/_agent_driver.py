"""Takes an agent through a run, whatever its framework: steps, tokens, jobs and the landing."""

import asyncio
import logging
import math
import time
from collections.abc import Awaitable, Callable, Iterable
from contextlib import AsyncExitStack
from dataclasses import replace
from typing import TypeVar

from reprieve.adapters._model_call import Allowance, Answer, least
from reprieve.client.async_run import AsyncRun
from reprieve.client.blocking import Run
from reprieve.client.either_run import as_async_run, on_loop_of
from reprieve.toolcalls.calling import Arguments, reply_to
from reprieve.toolcalls.offered_tools import check_choice, offered_tools
from reprieve.toolcalls.reply import ToolReply
from reprieve.toolcalls.reports import listing, take_completions
from reprieve.toolcalls.waiting import running_jobs, watch
from reprieve_scheduler.dispatch.toolspec import ToolInfo
from reprieve_scheduler.errors import UsageError
from reprieve_scheduler.results.job_state import may_be_looping, may_never_end
from reprieve_scheduler.results.landing import Landing
from reprieve_scheduler.results.outcome import Expired, Outcome

T = TypeVar("T")
Ask = Callable[[Allowance], Awaitable[Answer[T]]]
OnLanding = Callable[[Landing], object]

_log = logging.getLogger("reprieve.adapters")

_MOST_TIMEOUTS_IN_A_ROW = 2
# One large prompt can spend the whole reserve, and the run still owes an answer.
_FEWEST_LANDING_TOKENS = 256
# When the framework has its own deadline, work stops at the first share of it, and landing at the second.
_WORKING_SHARE, _LANDING_SHARE = 0.85, 0.97
_SHORTEST_SOFT_LIMIT = 0.01
_MOST_CALLS_LISTED = 30
_QUESTION = (
    "[Your answer was held back, because these jobs may never end. Deal with them (job_send, job_wait, "
    "job_cancel), or give your whole answer again. Then only those that may be looping are waited for.]"
)


class AgentDriver:
    def __init__(
        self,
        run: Run | AsyncRun,
        tools: Iterable[str] | None,
        on_landing: OnLanding | None,
        framework_seconds: float | None = None,
        asked_about: set[str] | None = None,
    ) -> None:
        if isinstance(tools, str):
            raise UsageError(f"tools must be a list of names, such as [{tools!r}]")
        self._given_run, self._run = run, as_async_run(run)
        self._patterns = ["*"] if tools is None else list(tools)
        self._on_landing = on_landing
        self._began, self._framework_seconds = time.monotonic(), framework_seconds
        self._step = AsyncExitStack()
        self._timeouts: list[float | None] = []
        self._must_land = False
        self._landing_tools: tuple[str, ...] = ()
        self._announced: str | None = None
        # The jobs that may never end and that the model has been asked about, and the question if it is due.
        self._asked_about = set() if asked_about is None else asked_about
        self._question = ""
        self.landed = False

    def for_invocation(self, framework_seconds: float | None) -> "AgentDriver":
        """For another invocation, which the framework ends after that many seconds."""
        return AgentDriver(
            self._given_run, self._patterns, self._on_landing, framework_seconds, self._asked_about
        )

    async def tools(self) -> list[ToolInfo]:
        published = await on_loop_of(self._given_run, self._run.tools())
        if not published:
            raise UsageError("no worker has published its tools yet: start one with `reprieve up`")
        check_choice("tools", self._patterns, published)
        return offered_tools(published, self._patterns)

    async def call(self, name: str, arguments: Arguments) -> ToolReply:
        if name == "job_wait" and self._question:  # The adapter added this call, to carry the question.
            return ToolReply(self.take_question())
        # The model's own id is not used as call_id: some models reuse ids, and would get an old result.
        left = self._framework_left(_WORKING_SHARE)
        max_wait = None if left is None else max(left, _SHORTEST_SOFT_LIMIT)
        return await on_loop_of(self._given_run, reply_to(self._run, name, arguments, max_wait=max_wait))

    async def take_completions(self) -> ToolReply:
        """Some of them. Call it until its text is empty."""
        return await on_loop_of(self._given_run, take_completions(self._run, count_rest=False))

    def take_question(self) -> str:
        """What to ask the model, if `wait_for_jobs` stopped at a job that may never end."""
        question, self._question = self._question, ""
        return question

    async def has_completions(self) -> bool:
        """Whether a job has ended that the model should hear of."""
        return self._is_news(await on_loop_of(self._given_run, self._run.completions()))

    async def wait_for_jobs(self) -> bool:
        """After a final answer: true if the model should have another turn, false if the answer stands."""
        await self.end_step()
        return not self.landed and await on_loop_of(self._given_run, self._wait_for_jobs())

    async def end_step(self) -> None:
        await on_loop_of(self._given_run, self._step.aclose())

    async def ask(self, ask: Ask[T], as_response: Callable[[str], T]) -> T:
        while (response := await self.attempt(ask, as_response)) is None:
            pass
        return response

    async def attempt(self, ask: Ask[T], as_response: Callable[[str], T]) -> T | None:
        """At most one model call, as a step or as the landing. None if another is needed."""
        self._question = ""  # If it is still here, a guard has blocked the call that carried it.
        allowance = await on_loop_of(self._given_run, self._begin_step())
        if allowance is None:
            return await self._land(ask, as_response)
        try:
            answer = await self._metered(ask, allowance)
        except TimeoutError:
            self._timeouts.append(allowance.seconds)
            self._must_land = len(self._timeouts) >= _MOST_TIMEOUTS_IN_A_ROW
            return None
        except Exception as error:
            await self.end_step()
            if allowance.imposed_cap is None:
                raise
            # Some clients raise when a reply is cut short, or when the cap leaves no room to think.
            _log.warning("Landing run %s: its model failed on the tokens left: %r", self._run.id, error)
            self._must_land = True
            return None
        self._timeouts.clear()
        self._must_land = allowance.imposed_cap is not None and answer.output_tokens >= allowance.imposed_cap
        return None if self._must_land else answer.response

    async def _begin_step(self) -> Allowance | None:
        await self._step.aclose()
        if self._must_land or self._framework_left(_WORKING_SHARE) == 0:
            return None
        try:
            left = await (await self._step.enter_async_context(self._run.step())).remaining()
        except Expired:
            return None
        return Allowance(least(left.seconds, self._framework_left(_WORKING_SHARE)), left.tokens)

    async def _metered(self, ask: Ask[T], allowance: Allowance) -> Answer[T]:
        if allowance.seconds == 0:
            raise TimeoutError
        async with asyncio.timeout(allowance.seconds):
            answer = await ask(allowance)
        await on_loop_of(self._given_run, self._run.spend(answer.input_tokens + answer.output_tokens))
        return answer

    async def _land(self, ask: Ask[T], as_response: Callable[[str], T]) -> T | None:
        landing = await on_loop_of(self._given_run, self._run.land())
        self.landed = self._must_land = True
        if landing.summary is not None:  # The run landed earlier, and the model has given its answer.
            return as_response(landing.summary)
        # A model that keeps hanging gets one step's time for its last call, not all that the run has left.
        hung = len(self._timeouts) >= _MOST_TIMEOUTS_IN_A_ROW and not landing.expiry
        step_seconds = self._timeouts[0] if hung else None
        seconds = least(landing.seconds_left, self._framework_left(_LANDING_SHARE), step_seconds)
        tokens = None if landing.tokens_left is None else max(landing.tokens_left, _FEWEST_LANDING_TOKENS)
        answer = None
        try:
            answer = await self._metered(ask, Allowance(seconds, tokens, landing, self._landing_tools))
        except Exception as error:
            _log.warning("The last model call of run %s failed: %r", self._run.id, error)
            if not self._landing_tools and not isinstance(error, TimeoutError):
                # Bedrock rejects a history of tool calls unless some tool is offered, and a proxy may hide
                # that it is Bedrock. So the call is tried once more, with a tool that does no work.
                self._landing_tools = ("job_wait",)
                return None
        if answer and self._landing_tools and not answer.is_final:
            answer = None
        summary = (answer and answer.text.strip()) or _bare_summary(landing)
        await on_loop_of(self._given_run, self._run.conclude(summary))
        if self._on_landing:
            self._on_landing(replace(landing, summary=summary))
        return answer.response if answer and answer.is_final and answer.text.strip() else as_response(summary)

    async def _wait_for_jobs(self) -> bool:
        while True:
            # What was started with background or until, or left running by a command, may be a server.
            jobs = [job for job in await running_jobs(self._run) if job.promoted_by != "request"]
            if ended := await self._run.completions():
                return self._is_news(ended)
            if stalled := [job for job in jobs if may_never_end(job) and job.id not in self._asked_about]:
                self._asked_about.update(job.id for job in stalled)
                self._question = f"{_QUESTION}\n{listing(stalled)}"
                return True
            if not (working := [job for job in jobs if not self._is_hopeless(job)]):
                return False
            left = least((await self._run.remaining()).seconds, self._framework_left(_WORKING_SHARE))
            if left == 0:
                return True
            await watch(self._run, working, left or math.inf, self._is_hopeless)

    def _is_hopeless(self, job: Outcome) -> bool:
        """Ending the run would kill a job that only seems to loop, so one that the model kept is awaited."""
        return may_never_end(job) and not (may_be_looping(job) and job.id in self._asked_about)

    def _is_news(self, ended: list[Outcome]) -> bool:
        """True once for each completion. If a guard blocks `job_wait`, asking again would never end."""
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
