"""Random histories, played on the ledger and on its model. Stored records must match their definitions."""

import itertools
import json
from collections import Counter
from math import inf

import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from reprieve_scheduler.ledger.keys import BACK_LANE, key
from reprieve_scheduler.ledger.messages import Piece, Promotion, Report
from reprieve_scheduler.ledger.records import CallRecord, ExpiryRecord, RunRecord, StoredResult, WorkerRecord
from tests.ledger.model import SOFT, Ending, Model, ModelCall, ModelStep
from tests.ledger.scripted import (
    ABANDON_AFTER,
    LEASE,
    LOST_AFTER,
    MAX_QUEUE,
    Rejected,
    ScriptedLedger,
    parse_exactly,
)

WORKERS = ("ada", "bob")
QUEUES = {None: "reprieve.c@"} | {worker: f"reprieve.c@worker:{worker}" for worker in WORKERS}

flags, workers, picks = st.booleans(), st.sampled_from(WORKERS), st.integers(0, 7)
seldom = st.sampled_from([False, False, True])
budgets = st.fixed_dictionaries(
    {},
    optional={
        "wall": st.sampled_from([4, 30, 300]),
        "steps": st.just(2),
        "tokens": st.just(100),
        "step": st.sampled_from([2, 30]),
        "calls_per_step": st.just(3),
    },
)
kinds_of_call = st.fixed_dictionaries(
    {"idempotent": flags, "hard": st.sampled_from([inf, 3, 12]), "dependency": st.sampled_from("aab")}
    | dict.fromkeys(("background", "kills", "pinned", "own_soft", "own_hard"), seldom)
)
with_calls = precondition(lambda self: self.model.calls)
with_tokens = precondition(lambda self: self.tokens)


def recent(items, pick):
    """Counted from the newest, which are the likeliest to be still in flight."""
    return list(items)[-1 - pick % len(items)]


def lists_of(queue):
    return [queue, f"{queue}\x06\x16{BACK_LANE}"]


def limit(value):
    return None if value == inf else value


class Ledger(RuleBasedStateMachine):
    def __init__(self, redis, seen):
        super().__init__()
        self.redis, self.ledger, self.seen = redis, ScriptedLedger(redis), seen
        self.model = Model(self.ledger)
        self.tokens, self.claims = [], []
        self.numbers = itertools.count()

    def teardown(self):
        for call in self.model.calls.values():
            self.seen[call.status, call.clock] += 1
            self.seen["retried"] += call.claims == 2
            self.seen["sent to its pinned worker"] += bool(call.queued_for)

    def run(self, pick):
        return recent(self.model.runs.values(), pick)

    def call(self, pick):
        return recent(self.model.calls.values(), pick)

    def fetch(self, *commands):
        """In one round trip, since the invariants read after every step."""
        pipeline = self.redis.pipeline(transaction=False)
        for command in commands:
            pipeline.execute_command(*command)
        return pipeline.execute()

    def sweep(self, after, beating=WORKERS, unreachable=None, given_up=None):
        self.ledger.sweep(after, beating)
        self.model.sweep(beating, unreachable, given_up)

    @initialize(budget=st.just({}) | budgets)
    def begin(self, budget):
        self.start_run(0, False, budget)

    @rule(pick=picks, as_child=flags, budget=budgets)
    def start_run(self, pick, as_child, budget):
        id, parent = f"r{next(self.numbers)}", self.run(pick) if as_child else None
        if parent and parent.closed:
            with pytest.raises(Rejected, match="run_closed"):
                self.ledger.start_run(id, parent.id)
            return
        self.ledger.start_run(id, parent and parent.id, **budget)
        self.model.start_run(id, parent, **budget)

    @rule(pick=picks, times=st.integers(1, 3))
    def begin_steps(self, pick, times):
        run = self.run(pick)
        for _ in range(times):
            if (expected := self.model.begin_step(run)) is None:
                with pytest.raises(Rejected, match="run_closed"):
                    self.ledger.begin_step(run.id)
            else:
                began = self.ledger.begin_step(run.id)
                assert (began.clock if isinstance(began, ExpiryRecord) else began) == expected
                self.seen[expected] += 1

    @rule(pick=picks)
    def end_the_step(self, pick):
        run = self.run(pick)
        if step := self.ledger.read_run(run.id).run.step:
            self.ledger.end_step(run.id, step.index)
        run.step = ModelStep()

    @rule(pick=picks, tokens=st.sampled_from([30, 100, 150]), strict=flags)
    def spend(self, pick, tokens, strict):
        run = self.run(pick)
        assert (self.ledger.spend(run.id, tokens, strict=strict) is None) == self.model.spend(
            run, tokens, strict
        )

    @rule(
        pick=picks,
        kinds=st.lists(kinds_of_call, min_size=1, max_size=4),
        max_soft=st.sampled_from([inf, inf, 1]),
        taker=st.none() | workers,
    )
    def submit(self, pick, kinds, max_soft=inf, taker=None):
        run = self.run(pick)
        for kind in kinds:
            call = ModelCall(f"c{next(self.numbers)}-{run.id}", run, **kind)
            fields = {
                name: getattr(call, name) for name in ("dependency", "idempotent", "own_soft", "own_hard")
            }
            fields |= {"soft": SOFT, "hard": limit(call.hard), "on_soft": "kill" if call.kills else None}
            fields |= {"affinity": "shell" if call.pinned else None}
            if run.closed:
                with pytest.raises(Rejected, match="run_closed"):
                    self.ledger.submit(call.id, **fields)
                return
            self.ledger.submit(call.id, call.background, limit(max_soft), **fields)
            self.model.submit(call, max_soft)
        if taker:
            self.take_a_message(taker)

    @with_calls
    @rule(pick=picks)
    def repeat_a_call_id(self, pick):
        call = self.call(pick)
        with pytest.raises(Rejected, match="conflict"):
            self.ledger.submit(call.id, fingerprint="other arguments")
        assert self.ledger.submit(call.id).call.status == call.status
        call.acknowledge()

    @rule(worker=workers)
    def take_a_message(self, worker):
        lists = [*lists_of(QUEUES[worker]), *lists_of(QUEUES[None])]
        if message := next(filter(None, map(self.redis.rpop, lists)), None):
            self.claim(f"{json.loads(message)['headers']['id']}/{next(self.numbers)}", worker)

    @with_calls
    @rule(pick=picks, worker=workers)
    def take_a_duplicate_message(self, pick, worker):
        self.claim(f"{self.call(pick).id}/{next(self.numbers)}", worker)

    @with_tokens
    @rule(pick=picks)
    def repeat_a_claim(self, pick):
        self.claim(*recent(self.claims, pick))

    def claim(self, token, worker):
        call = self.model.calls[token.partition("/")[0]]
        if call.status == "queued" and call.queued_for not in (None, worker):
            assert not self.ledger.claim(token, worker, queue=QUEUES[None])
            return
        granted, claim = self.model.claim(call, token, worker), self.ledger.claim(token, worker)
        assert bool(claim) == granted
        if claim:
            assert claim.attempt.hard_in == limit(call.hard_at - self.ledger.now)
            assert claim.attempt.killing_clock == call.killing_clock
        if claim and token not in self.tokens:
            self.tokens.append(token)
            self.claims.append((token, worker))

    @with_tokens
    @rule(pick=picks, promote=flags)
    def report_progress(self, pick, promote):
        token, result = recent(self.tokens, pick), StoredResult(output=str(next(self.numbers)))
        piece = Piece(ends_at=next(self.numbers), kept=9)
        self.ledger.progress(token, result, "x", piece, promotion=Promotion() if promote else None)
        if call := self.model.owner_of(token):
            call.result = result
            if promote:
                self.model.reach_soft_limit(call)

    @with_tokens
    @rule(
        pick=picks,
        status=st.sampled_from(["succeeded", "failed", "unreachable", "lost"]),
        stop=st.sampled_from([None, "obeyed", "crossed"]),
        leaves_a_process=seldom,
    )
    def finish(self, pick, status, stop, leaves_a_process):
        token, result = recent(self.tokens, pick), StoredResult(output=str(next(self.numbers)))
        call, run = self.model.owner_of(token), token.partition("/")[0].partition("-")[2]
        if call and stop == "crossed":
            self.cancel(list(reversed(self.model.calls)).index(call.id))
        report = Report(
            status="failed" if status == "unreachable" else status,
            error="for some reason",
            transport=status == "unreachable",
            instructed=bool(stop == "obeyed" and call and call.stopping),
            leftover=f"c{next(self.numbers)}-{run}/0" if leaves_a_process else None,
        )
        self.ledger.finish(token, report, result)
        if not call:
            return
        call.result = result
        if status == "lost":
            self.model.lose_attempt(call)
            return
        if report.leftover:
            job = ModelCall(report.leftover[:-2], call.run, status="running", is_job=True, background=True)
            job.token, job.worker, job.hard_at = report.leftover, call.worker, call.run.deadline
            job.stopping = call.stopping and Ending("cancelled")
            self.model.calls[job.id] = job
            self.tokens.append(job.token)
        self.model.end(call, call.stopping if report.instructed else Ending(report.status), report.transport)

    @with_tokens
    @rule(pick=picks)
    def reach_a_hard_limit(self, pick):
        call = self.model.owner_of(recent(self.tokens, pick))
        if call and call.hard_at < inf:
            self.ledger.now = max(self.ledger.now, call.hard_at)
            clock = "run_wall_clock" if call.hard_at == call.run.deadline else "tool:t"
            call.result = StoredResult()
            self.ledger.finish(call.token, Report(status="timed_out", clock=clock), call.result)
            self.model.end(call, call.stopping or Ending("timed_out", clock))

    # The other rules reach the next three sequences too, but rarely.

    @rule(own=seldom)
    def time_out_until_the_breaker_opens(self, own):
        self.start_run(0, False, {})
        for _ in range(3):
            self.submit(0, [{"hard": 3, "dependency": "a", "own_hard": own}])
            self.take_a_duplicate_message(0, "ada")
            if self.call(0).token:
                self.reach_a_hard_limit(0)

    @rule(pick=picks, as_child=flags, pause=st.sampled_from([0, 2, 9]), tokens=st.sampled_from([30, 100]))
    def use_up_a_budget(self, pick, as_child, pause, tokens):
        self.start_run(pick, as_child, {"wall": 9, "steps": 2, "tokens": 100, "step": 2, "calls_per_step": 1})
        self.begin_steps(0, 1)
        self.ledger.now += pause
        self.submit(0, [{"dependency": "b"}] * 2)
        self.spend(0, tokens, False)
        self.submit(0, [{"dependency": "b"}])
        self.begin_steps(0, 2)

    @rule(pick=picks, takers=st.lists(workers, min_size=1, max_size=3))
    def let_workers_race_for_a_pinned_run(self, pick, takers):
        if not self.run(pick).closed:
            self.submit(pick, [{"pinned": True, "dependency": "b"}] * len(takers))
            for place, worker in enumerate(takers):
                self.take_a_duplicate_message(place, worker)

    @with_tokens
    @rule(pick=picks)
    def read_instructions(self, pick):
        token = recent(self.tokens, pick)
        told, call = self.ledger.read_instructions(token, 0), self.model.owner_of(token)
        assert (told and (bool(told.stop), told.promote)) == (
            call and (bool(call.stopping), call.wants_promotion)
        )

    @with_calls
    @rule(pick=picks, force=flags)
    def reach_the_callers_soft_limit(self, pick, force):
        call = self.call(pick)
        self.ledger.stop_waiting(call.run.id, call.id, "soft_limit", force=force)
        if force or call.status == "queued":
            self.model.reach_soft_limit(call, force)

    @with_calls
    @rule(pick=picks, force=flags)
    def find_the_text_waited_for(self, pick, force):
        call = self.call(pick)
        self.ledger.stop_waiting(call.run.id, call.id, "printed", force=force)
        self.model.ask_for_promotion(call, force)

    @with_calls
    @rule(pick=picks)
    def cancel(self, pick):
        call = self.call(pick)
        self.ledger.cancel(call.run.id, call.id, "no reason")
        self.model.stop(call, Ending("cancelled"))

    @with_calls
    @rule(pick=picks, acknowledge=flags)
    def read(self, pick, acknowledge):
        call = self.call(pick)
        assert self.ledger.read_call(call.run.id, call.id, acknowledge=acknowledge).call.status == call.status
        if acknowledge:
            call.acknowledge()

    @rule(worker=workers)
    def retire_a_worker(self, worker):
        self.ledger.retire(worker, "left")
        self.model.lose_worker(worker)

    @rule(pick=picks, cancelled=flags, successors=st.lists(workers, min_size=1, max_size=2))
    def replace_the_workers_of_an_idempotent_call(self, pick, cancelled, successors):
        """The other rules reach this sequence too, but rarely."""
        if self.run(pick).closed:
            return
        self.submit(pick, [{"idempotent": True, "dependency": "b"}])
        call = self.call(0)
        self.take_a_duplicate_message(0, "ada")
        if not (stale := call.token):
            return
        if cancelled:
            self.cancel(0)
        for successor in successors:
            self.retire_a_worker(call.worker)
            self.claim(f"{call.id}/{next(self.numbers)}", successor)
        assert self.ledger.claim(stale, "ada") is None
        self.ledger.progress(stale, StoredResult(), "", None, promotion=Promotion())
        self.ledger.finish(stale, Report(status="succeeded"))

    @rule(worker=workers, stages=st.integers(0, 2), cancelled=st.none() | picks)
    def silence_a_worker(self, worker, stages, cancelled):
        others = set(WORKERS) - {worker}
        self.ledger.beat(worker)
        self.model.workers.add(worker)
        self.sweep(LEASE + 1, others)
        if stages > 0:
            self.sweep(LEASE / 2, others, unreachable=worker)
            for call in self.model.having("running"):
                assert bool(self.ledger.read_call(call.run.id, call.id).unreachable) == (
                    call.worker == worker
                )
            if cancelled is not None and self.model.calls:
                self.cancel(cancelled)
            self.sweep(LOST_AFTER - 1.5 * LEASE - 1, others, unreachable=worker)
        self.sweep(1, others if stages > 1 else WORKERS, given_up=worker if stages > 1 else None)

    @rule(seconds=st.sampled_from([1, SOFT, MAX_QUEUE]), swept=flags)
    def let_time_pass(self, seconds, swept):
        if swept:
            self.sweep(seconds)
        else:
            self.ledger.now += seconds

    @rule()
    def lose_every_message(self):
        self.redis.delete(*(name for queue in QUEUES.values() for name in lists_of(queue)))
        self.sweep(1)
        self.sweep(2)
        for worker, queue in QUEUES.items():
            messages = [message for name in lists_of(queue) for message in self.redis.lrange(name, 0, -1)]
            expected = [call.id for call in self.model.having("queued") if call.queued_for == worker]
            assert sorted(json.loads(message)["headers"]["id"] for message in messages) == sorted(expected)

    @with_calls
    @rule(pick=picks, how=st.sampled_from(["land", "close_run"]), force=flags)
    def end_a_run(self, pick, how, force):
        run = self.run(pick)
        getattr(self.model, how)(run, force)
        stopping = sum(run in call.run.lineage for call in self.model.having("running"))
        assert getattr(self.ledger, how)(run.id, force) == stopping
        if all(run.closed or run.landed for run in self.model.runs.values()):
            self.start_run(0, False, {})

    @precondition(lambda self: sum(not run.closed for run in self.model.runs.values()) > 3)
    @precondition(
        lambda self: all(
            call.hard == inf for call in self.model.having("queued") + self.model.having("running")
        )
    )
    @rule()
    def abandon_everything(self):
        self.sweep(ABANDON_AFTER)
        for run in self.model.runs.values():
            self.model.close_run(run, False)
        assert not self.redis.exists(key("runs"))
        self.start_run(0, False, {})

    @invariant()
    def calls_match_the_model(self):
        stored = {}
        for fields in self.fetch(*{("HGETALL", key("store", c.run.id)) for c in self.model.calls.values()}):
            stored |= fields
        for id, call in self.model.calls.items():
            record = parse_exactly(CallRecord, stored[id])
            result = parse_exactly(StoredResult | None, stored.get(f"{id}:result", "null"))
            found = (
                record.status,
                record.expiry and record.expiry.clock,
                record.token,
                bool(record.promoted_by),
            )
            assert (*found, result) == (call.status, call.clock, call.token, call.is_job, call.result)
            assert not (call.final and f"{id}:args" in stored)

    @invariant()
    def runs_and_workers_match_the_model(self):
        runs = self.model.runs.values()
        for run, stored in zip(runs, self.redis.mget([key("run", run.id) for run in runs]), strict=True):
            record = parse_exactly(RunRecord, stored)
            found = (
                record.steps,
                record.tokens,
                record.expiry and record.expiry.clock,
                record.pins.get("shell"),
            )
            assert found == (run.steps, run.tokens, run.expired, run.pinned_to)
        stored_workers = self.redis.hvals(key("workers"))
        assert {parse_exactly(WorkerRecord, each).name for each in stored_workers} == self.model.workers

    @invariant()
    def each_call_ends_once(self):
        history = [fields for _, fields in self.redis.xrange(key("history"))]
        endings = Counter(json.loads(fields["call"])[0] for fields in history if "call" in fields)
        assert endings == {id: 1 for id, call in self.model.calls.items() if call.final}

    @invariant()
    def completions_are_the_unacknowledged_finished_jobs(self):
        found = self.redis.zunion([key("completions", run) for run in self.model.runs])
        calls = self.model.calls.values()
        assert set(found) == {
            call.id for call in calls if call.final and call.is_job and not call.acknowledged
        }

    @invariant()
    def every_unfinished_call_is_where_the_sweep_will_find_it(self):
        queued, running = self.model.having("queued"), self.model.having("running")
        for worker, queue in QUEUES.items():
            waiting, is_listed, *backlogs = self.fetch(
                ("ZRANGE", key("waiting", queue), 0, -1),
                ("ZSCORE", key("queues"), queue),
                *(("LRANGE", key("backlog", run, queue), 0, -1) for run in self.model.runs),
            )
            assert sorted(waiting) == sorted(call.id for call in queued if call.queued_for == worker)
            assert sorted(itertools.chain(*backlogs)) == sorted(waiting)
            assert not waiting or is_listed
        due, in_category, unfinished, *holdings = self.fetch(
            ("ZRANGE", key("due"), 0, -1),
            ("ZRANGE", key("queued", "c"), 0, -1),
            ("SUNION", *(key("unfinished", run) for run in self.model.runs)),
            *(("HGETALL", key("held", worker)) for worker in WORKERS),
        )
        assert set(due) == set(in_category) == {call.id for call in queued}
        assert set(unfinished) == {call.id for call in queued + running}
        for worker, counts in zip(WORKERS, holdings, strict=True):
            # A worker that missed the notice learns of an instruction from this count.
            held = {token: count != "0" for token, count in counts.items()}
            assert held == {
                c.token: bool(c.stopping or c.wants_promotion) for c in running if c.worker == worker
            }

    @invariant()
    def every_key_expires(self):
        counts = self.redis.info("keyspace")["db0"]
        assert counts["keys"] == counts["expires"]


@pytest.mark.timeout(400)
def test_the_scripts_agree_with_the_model(redis):
    seen = Counter()
    # Shrinking a failure would take many minutes.
    effort = settings(max_examples=60, stateful_step_count=50, phases=[Phase.generate])
    run_state_machine_as_test(lambda: Ledger(redis, seen), settings=effort)
    refusals = ("insufficient_budget", "run_token_cap", "step_deadline", "step_call_cap", "breaker:a")
    assert set(+seen) >= {
        *(("refused", clock) for clock in refusals),
        *(("timed_out", clock) for clock in ("tool:t", "queue:c", "run_wall_clock")),
        *("run_step_cap", "run_token_cap", "run_wall_clock", "retried", "sent to its pinned worker"),
    }
