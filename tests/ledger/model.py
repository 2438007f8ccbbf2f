"""What should become of runs and calls, in plain Python. No limit is written as infinity."""

from collections import defaultdict
from dataclasses import dataclass, field
from math import inf

from tests.ledger.scripted import COOLDOWN, FAILURES, MAX_QUEUE

SOFT, MIN_USEFUL = 5, 1


@dataclass
class ModelStep:
    deadline: float = inf
    calls_left: float = inf


@dataclass(eq=False)
class ModelRun:
    id: str
    parent: "ModelRun | None"
    deadline: float
    step_cap: float
    token_cap: float
    step_seconds: float
    calls_per_step: float
    steps: int = 0
    tokens: int = 0
    step: ModelStep = field(default_factory=ModelStep)
    expired: str | None = None
    spend_refused: bool = False
    landed: bool = False
    closed: bool = False
    pinned_to: str | None = None

    @property
    def lineage(self):
        return [self, *(self.parent.lineage if self.parent else [])]

    @property
    def steps_left(self):
        return max(0, min(run.step_cap - run.steps for run in self.lineage))

    @property
    def tokens_left(self):
        return max(0, min(run.token_cap - run.tokens for run in self.lineage))

    def expire(self, clock):
        self.expired = self.expired or clock


@dataclass
class Breaker:
    failures: int = 0
    open_until: float | None = None
    probe: str | None = None


@dataclass
class Ending:
    status: str
    clock: str | None = None
    hang: bool = False


@dataclass(eq=False)
class ModelCall:
    id: str
    run: ModelRun
    dependency: str | None = None
    idempotent: bool = False
    pinned: bool = False
    kills: bool = False
    background: bool = False
    hard: float = inf
    own_soft: bool = False
    own_hard: bool = False
    soft_at: float = inf
    soft_clock: str | None = None
    start_by: float = inf
    hard_at: float | None = None
    status: str = "queued"
    clock: str | None = None
    queued_for: str | None = None
    is_job: bool = False
    wants_promotion: bool = False
    started: float | None = None
    token: str | None = None
    worker: str | None = None
    stopping: Ending | None = None
    claims: int = 0
    acknowledged: bool = False
    result: object = None

    @property
    def final(self):
        return self.status not in ("queued", "running")

    @property
    def killing_clock(self):
        if not (self.is_job or self.wants_promotion) and (self.kills or self.soft_clock == "run_wall_clock"):
            return self.soft_clock or "tool:t"
        return None

    def acknowledge(self):
        self.acknowledged = self.final


class Model:
    def __init__(self, clock):
        self._clock = clock
        self.runs, self.calls = {}, {}
        self.workers = set()
        self.breakers = defaultdict(Breaker)

    @property
    def now(self):
        return self._clock.now

    def having(self, status):
        return [call for call in self.calls.values() if call.status == status]

    def owner_of(self, token):
        return next((call for call in self.calls.values() if call.token == token), None)

    def family(self, root):
        return [run for run in self.runs.values() if root in run.lineage]

    # Runs

    def start_run(self, id, parent, wall=inf, steps=inf, tokens=inf, step=inf, calls_per_step=inf):
        self.runs[id] = run = ModelRun(id, parent, self.now + wall, steps, tokens, step, calls_per_step)
        if parent:
            run.deadline = min(run.deadline, max(self.now, parent.deadline))
            run.step_seconds = parent.step_seconds if step == inf else step
            run.calls_per_step = parent.calls_per_step if calls_per_step == inf else calls_per_step
            run.landed, run.expired = parent.landed, parent.expired if parent.landed else None

    def begin_step(self, run):
        """The step's index, the clock that is out, or None if the run takes no more steps."""
        if run.closed:
            return None
        spent = {"run_wall_clock": self.now >= run.deadline, "run_token_cap": not run.tokens_left}
        run.expire(
            next((c for c, out in (spent | {"run_step_cap": not run.steps_left}).items() if out), None)
        )
        if run.expired or run.landed:
            return run.expired
        for each in run.lineage:
            each.steps += 1
        run.step, run.spend_refused = ModelStep(self.now + run.step_seconds, run.calls_per_step), False
        return run.steps

    def spend(self, run, tokens, strict):
        run.spend_refused = strict and tokens > run.tokens_left
        for each in [] if run.spend_refused else run.lineage:
            each.tokens += tokens
        return not run.spend_refused

    def land(self, root, force):
        if self.now >= root.deadline:
            root.expire("run_wall_clock")
        elif not root.tokens_left or root.spend_refused:
            root.expire("run_token_cap")
        for run in self.family(root):
            if not run.landed:
                run.landed, run.step = True, ModelStep()
                run.expire(root.expired)
            for call in [call for call in self.calls.values() if call.run is run]:
                self.stop(
                    call,
                    Ending("timed_out" if run.expired else "cancelled", run.expired, self._hangs(call)),
                    force,
                )

    def close_run(self, root, force):
        for run in self.family(root):
            run.closed, run.step = True, ModelStep()
            for call in [call for call in self.calls.values() if call.run is run]:
                self.stop(call, Ending("cancelled"), force)

    # Calls

    def submit(self, call, max_soft=inf):
        run, now = call.run, self.now
        self.calls[call.id] = call
        call.soft_at = min(now + SOFT, now + max_soft, max(now, run.step.deadline))
        if call.soft_at < now + SOFT:
            if call.kills and not call.background and call.hard > SOFT:
                call.hard, call.own_hard = SOFT, call.own_soft
            call.kills, call.own_soft = False, True
        if run.deadline <= call.soft_at:
            call.soft_at, call.soft_clock, call.own_soft = run.deadline, "run_wall_clock", True
        call.start_by = min(now + MAX_QUEUE, run.deadline)
        if refusal := self._refusal(call):
            call.status, call.clock = refusal.status, self._note(call, refusal).clock
        else:
            call.is_job, call.queued_for = call.background, run.pinned_to if call.pinned else None

    def _refusal(self, call):
        run, now = call.run, self.now
        if run.landed:
            return Ending("refused", run.expired)
        if run.deadline - now <= MIN_USEFUL:
            return Ending("refused", "insufficient_budget")
        if not run.tokens_left:
            run.expire("run_token_cap")
            return Ending("refused", "run_token_cap")
        if now >= run.step.deadline or not run.step.calls_left:
            return Ending("refused", "step_deadline" if now >= run.step.deadline else "step_call_cap")
        run.step.calls_left -= 1
        if call.pinned and run.pinned_to and run.pinned_to not in self.workers:
            run.pinned_to = None
            return Ending("lost")
        breaker = self.breakers[call.dependency]
        if breaker.open_until is not None:
            if now < breaker.open_until:
                return Ending("refused", f"breaker:{call.dependency}")
            breaker.probe, breaker.open_until = call.id, now + COOLDOWN
        return None

    def claim(self, call, token, worker):
        """Whether the token may run it."""
        run = call.run
        if call.status == "queued" and self.now < call.start_by and run.deadline - self.now <= MIN_USEFUL:
            self.end(call, Ending("refused", "insufficient_budget"))
        if call.status == "queued":
            self._wait_in_queue(call, slack=0)
        if call.status == "queued" and call.pinned and run.pinned_to not in (None, worker):
            call.queued_for = run.pinned_to
            if run.pinned_to not in self.workers:
                self._lose_state(call)
        elif call.status == "queued":
            call.status, call.token, call.worker, call.started = "running", token, worker, self.now
            call.hard_at = call.hard_at or min(self.now + call.hard, run.deadline)
            call.claims += 1
            run.pinned_to = worker if call.pinned else run.pinned_to
            self.workers.add(worker)
        return call.token == token

    def reach_soft_limit(self, call, force=False):
        if call.final or call.is_job:
            return
        if not call.killing_clock:
            call.is_job, call.background = True, call.wants_promotion
        elif call.status == "queued":
            self.stop(call, Ending("timed_out", call.soft_clock or "queue:c"))
        else:
            self.stop(call, Ending("timed_out", call.killing_clock), force)

    def ask_for_promotion(self, call, force):
        if not (call.final or call.is_job or call.stopping):
            call.wants_promotion = True
            if force or call.status == "queued":
                self.reach_soft_limit(call)

    def stop(self, call, ending, force=False):
        if not call.final:
            call.stopping = call.stopping or self._note(call, ending)
            if force or call.status == "queued":
                self.end(call, call.stopping)

    def end(self, call, ending, unreachable=False):
        if ending is not call.stopping:
            self._note(call, ending)
        if ending.hang:
            unhealthy = not call.own_soft
        else:
            at_soft = call.killing_clock and call.soft_at < (call.hard_at or inf)
            unhealthy = ending.clock == "tool:t" and not (call.own_soft if at_soft else call.own_hard)
        breaker = self.breakers[call.dependency]
        if unhealthy or unreachable:
            breaker.failures, breaker.probe = breaker.failures + 1, None
            breaker.open_until = self.now + COOLDOWN if breaker.failures >= FAILURES else None
        elif ending.status in ("succeeded", "failed"):
            del self.breakers[call.dependency]
        elif breaker.probe == call.id:
            breaker.probe, breaker.open_until = None, self.now
        call.status, call.clock, call.token, call.stopping = ending.status, ending.clock, None, None

    def _note(self, call, ending):
        if ending.clock in ("run_wall_clock", "insufficient_budget"):
            call.run.expire("run_wall_clock")
            ending.hang = self._hangs(call)
        return ending

    def _hangs(self, call):
        """These calls never show activity, so any that has run past its soft limit hangs."""
        return call.status == "running" and not call.background and call.soft_at <= self.now > call.started

    def _wait_in_queue(self, call, slack):
        if self.now >= call.start_by:
            self.end(
                call, Ending("timed_out", "run_wall_clock" if self.now >= call.run.deadline else "queue:c")
            )
        elif self.now >= call.soft_at + slack:
            self.reach_soft_limit(call)

    # Workers

    def _can_retry(self, call):
        safe = call.idempotent and call.claims == 1 and not (call.is_job or call.pinned or call.stopping)
        return safe and self.now < call.hard_at

    def lose_attempt(self, call):
        if self._can_retry(call):
            call.status, call.token, call.result = "queued", None, None
            call.start_by = min(call.hard_at, self.now + MAX_QUEUE, call.run.deadline)
        else:
            self.end(call, call.stopping or Ending("lost"))

    def lose_worker(self, worker):
        self.workers.discard(worker)
        for call in self.having("running"):
            if call.worker == worker:
                self.lose_attempt(call)
                if call.pinned and call.status == "lost":
                    call.run.pinned_to = None
        for call in self.having("queued"):
            if call.queued_for == worker:
                self._lose_state(call)

    def _lose_state(self, call):
        call.run.pinned_to = None
        self.end(call, Ending("lost"))

    def sweep(self, beating, unreachable=None, given_up=None):
        self.workers.update(beating)
        for call in [call for call in self.having("running") if call.worker == unreachable]:
            if call.stopping and call.stopping.status == "cancelled":
                self.end(call, Ending("lost"))
            elif call.stopping or self._can_retry(call):
                self.lose_attempt(call)
        if given_up:
            self.lose_worker(given_up)
        for call in self.having("queued"):
            self._wait_in_queue(call, slack=1)
