import itertools
import json
from collections import Counter

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from reprieve_scheduler.ledger.keys import BACK_LANE, FRONT_LANE, key
from reprieve_scheduler.ledger.messages import Piece, Promotion, Report
from reprieve_scheduler.ledger.records import CallRecord, StoredResult
from tests.ledger.model import ModelCall
from tests.ledger.scripted import ABANDON_AFTER, LEASE, MAX_QUEUE, Rejected, ScriptedLedger, parse_exactly

QUEUE = key("queue", "c")
LANES = {FRONT_LANE: QUEUE, BACK_LANE: f"{QUEUE}\x06\x16{BACK_LANE}"}
WORKERS = ("ada", "bob")
SOFT = 5

flags, workers, picks = st.booleans(), st.sampled_from(WORKERS), st.integers(0, 7)
seldom = st.sampled_from([False, False, True])
with_calls = precondition(lambda self: self.calls)
with_tokens = precondition(lambda self: self.tokens)


def recent(items, pick):
    """Counted from the newest, which are the likeliest to be still in flight."""
    return list(items)[-1 - pick % len(items)]


class Ledger(RuleBasedStateMachine):
    def __init__(self, redis):
        super().__init__()
        self.redis, self.ledger = redis, ScriptedLedger(redis)
        self.calls, self.parents = {}, {}
        self.tokens, self.claims = [], []
        self.closed, self.landed = set(), set()
        self.numbers = itertools.count()

    def having(self, status):
        return [call for call in self.calls.values() if call.status == status]

    def owner_of(self, token):
        return next((call for call in self.calls.values() if call.token == token), None)

    def family(self, root):
        return {root}.union(*(self.family(run) for run, parent in self.parents.items() if parent == root))

    def messages(self):
        return [
            json.loads(m)["headers"]["id"] for lane in LANES.values() for m in self.redis.lrange(lane, 0, -1)
        ]

    def sweep(self, after, beating=WORKERS, given_up=None):
        self.ledger.sweep(after, beating)
        self.lose_calls_of(given_up)
        for call in self.having("queued"):
            call.wait_until(self.ledger.now, slack=1)

    def lose_calls_of(self, worker):
        for call in self.having("running"):
            if call.worker == worker:
                call.lose_attempt(self.ledger.now)

    @initialize()
    def begin(self):
        self.start_run(0, False)

    @rule(pick=picks, as_child=flags)
    def start_run(self, pick, as_child):
        id, parent = f"r{next(self.numbers)}", recent(self.parents, pick) if as_child else None
        if parent in self.closed:
            with pytest.raises(Rejected, match="run_closed"):
                self.ledger.start_run(id, parent)
            return
        self.ledger.start_run(id, parent)
        self.parents[id] = parent
        if parent in self.landed:
            self.landed.add(id)

    @rule(
        pick=picks,
        kinds=st.lists(st.tuples(flags, seldom, seldom), min_size=1, max_size=3),
        taker=st.none() | workers,
    )
    def submit(self, pick, kinds, taker):
        run, now = recent(self.parents, pick), self.ledger.now
        for idempotent, background, kills in kinds:
            id = f"c{next(self.numbers)}-{run}"
            terms = {"soft": SOFT, "idempotent": idempotent or None, "on_soft": "kill" if kills else None}
            if run in self.closed:
                with pytest.raises(Rejected, match="run_closed"):
                    self.ledger.submit(id, background, **terms)
                return
            self.ledger.submit(id, background, **terms)
            self.calls[id] = ModelCall(
                id, now + SOFT, now + MAX_QUEUE, "queued", idempotent, kills, background
            )
            if run in self.landed:
                self.calls[id].status, self.calls[id].is_job = "refused", False
        if taker:
            self.take_a_message(taker)

    @with_calls
    @rule(pick=picks)
    def repeat_a_call_id(self, pick):
        call = recent(self.calls.values(), pick)
        with pytest.raises(Rejected, match="conflict"):
            self.ledger.submit(call.id, fingerprint="other arguments")
        assert self.ledger.submit(call.id).call.status == call.status
        call.acknowledge()

    @rule(worker=workers)
    def take_a_message(self, worker):
        if message := self.redis.rpop(LANES[FRONT_LANE]) or self.redis.rpop(LANES[BACK_LANE]):
            self.claim(f"{json.loads(message)['headers']['id']}/{next(self.numbers)}", worker)

    @with_calls
    @rule(pick=picks, worker=workers)
    def take_a_duplicate_message(self, pick, worker):
        self.claim(f"{recent(self.calls, pick)}/{next(self.numbers)}", worker)

    @with_tokens
    @rule(pick=picks)
    def repeat_a_claim(self, pick):
        self.claim(*recent(self.claims, pick))

    def claim(self, token, worker):
        granted = self.calls[token.partition("/")[0]].claim(token, worker, self.ledger.now)
        assert bool(self.ledger.claim(token, worker)) == granted
        if granted and token not in self.tokens:
            self.tokens.append(token)
            self.claims.append((token, worker))

    @with_tokens
    @rule(pick=picks, promote=flags)
    def report_progress(self, pick, promote):
        token, result = recent(self.tokens, pick), StoredResult(output=str(next(self.numbers)))
        piece = Piece(ends_at=next(self.numbers), kept=9)
        self.ledger.progress(token, result, "x", piece, promotion=Promotion() if promote else None)
        if call := self.owner_of(token):
            call.result = result
            if promote:
                call.reach_soft_limit()

    @with_tokens
    @rule(
        pick=picks,
        status=st.sampled_from(["succeeded", "failed", "lost"]),
        order=st.sampled_from([None, "obeyed", "crossed"]),
        leaves_a_process=seldom,
    )
    def finish(self, pick, status, order, leaves_a_process):
        token, result, now = (
            recent(self.tokens, pick),
            StoredResult(output=str(next(self.numbers))),
            self.ledger.now,
        )
        call = self.owner_of(token)
        if call and order == "crossed":
            self.cancel(list(reversed(self.calls)).index(call.id))
        ordered = bool(order == "obeyed" and call and call.stopping_as)
        heir = f"c{next(self.numbers)}-{token.partition('/')[0].partition('-')[2]}"
        survivor = f"{heir}/0" if leaves_a_process else None
        self.ledger.finish(token, Report(status=status, instructed=ordered, leftover=survivor), result)
        if not call:
            return
        call.result = result
        if status == "lost":
            call.lose_attempt(now)
            return
        if survivor:
            self.calls[heir] = job = ModelCall(heir, now + SOFT, now + MAX_QUEUE, is_job=True)
            job.claim(survivor, call.worker, now)
            job.stopping_as = call.stopping_as and "cancelled"
            self.tokens.append(survivor)
        call.end(call.stopping_as if ordered else status)

    @with_tokens
    @rule(pick=picks)
    def fetch_orders(self, pick):
        token = recent(self.tokens, pick)
        orders, call = self.ledger.read_instructions(token, 0), self.owner_of(token)
        assert (orders and bool(orders.stop)) == (call and bool(call.stopping_as))

    @with_calls
    @rule(pick=picks, force=flags)
    def reach_the_callers_soft_limit(self, pick, force):
        call = recent(self.calls.values(), pick)
        self.ledger.soft_limit(call.run, call.id, force=force)
        if force or call.status == "queued":
            call.reach_soft_limit(force)

    @with_calls
    @rule(pick=picks)
    def cancel(self, pick):
        call = recent(self.calls.values(), pick)
        self.ledger.cancel(call.run, call.id, "no reason")
        call.stop("cancelled")

    @with_calls
    @rule(pick=picks, acknowledge=flags)
    def read(self, pick, acknowledge):
        call = recent(self.calls.values(), pick)
        view = self.ledger.read_call(call.run, call.id, acknowledge=acknowledge)
        assert view.call.status == call.status
        if acknowledge:
            call.acknowledge()

    @rule(worker=workers)
    def retire_a_worker(self, worker):
        self.ledger.retire(worker)
        self.lose_calls_of(worker)

    @rule(pick=picks, cancelled=flags, heirs=st.lists(workers, min_size=1, max_size=2))
    def replace_the_workers_of_an_idempotent_call(self, pick, cancelled, heirs):
        """The other rules reach this sequence too, but rarely."""
        if recent(self.parents, pick) in self.closed | self.landed:
            return
        self.submit(pick, [(True, False, False)], taker=None)
        call = recent(self.calls.values(), 0)
        self.take_a_duplicate_message(0, "ada")
        stale = call.token
        if cancelled:
            self.cancel(0)
        for heir in heirs:
            self.retire_a_worker(call.worker)
            self.claim(f"{call.id}/{next(self.numbers)}", heir)
        assert self.ledger.claim(stale, "ada") is None
        self.ledger.progress(stale, StoredResult(), "", None, promotion=Promotion())
        self.ledger.finish(stale, Report(status="succeeded"))

    @rule(worker=workers, recovers=flags)
    def silence_a_worker(self, worker, recovers):
        others = set(WORKERS) - {worker}
        self.ledger.beat(worker)
        self.sweep(LEASE + 1, others)
        self.sweep(LEASE / 2, WORKERS if recovers else others, given_up=None if recovers else worker)

    @rule(seconds=st.sampled_from([1, SOFT, MAX_QUEUE]), swept=flags)
    def let_time_pass(self, seconds, swept):
        if swept:
            self.sweep(seconds)
        else:
            self.ledger.now += seconds

    @rule()
    def lose_every_message(self):
        self.redis.delete(*LANES.values())
        self.sweep(1)
        self.sweep(2)
        assert sorted(self.messages()) == sorted(call.id for call in self.having("queued"))

    @with_calls
    @rule(pick=picks, script=st.sampled_from(["land", "close_run"]), force=flags)
    def end_a_run(self, pick, script, force):
        run = recent(self.parents, pick)
        ended = self.family(run)
        (self.landed if script == "land" else self.closed).update(ended)
        calls = [call for call in self.calls.values() if call.run in ended]
        for call in calls:
            call.stop("cancelled", force)
        assert getattr(self.ledger, script)(run, force) == sum(not call.final for call in calls)
        if self.closed | self.landed >= set(self.parents):
            self.start_run(0, False)

    @rule()
    def abandon_everything(self):
        self.sweep(ABANDON_AFTER)
        self.closed.update(self.parents)
        for call in self.calls.values():
            call.stop("cancelled")
        assert not self.redis.exists(key("runs"))
        self.start_run(0, False)

    @invariant()
    def records_match_the_model(self):
        stored = {}
        for run in {call.run for call in self.calls.values()}:
            stored |= self.redis.hgetall(key("store", run))
        for id, call in self.calls.items():
            record = parse_exactly(CallRecord, stored[id])
            result = parse_exactly(StoredResult | None, stored.get(f"{id}:result", "null"))
            found = record.status, record.token, bool(record.promoted_by), result
            assert found == (call.status, call.token, call.is_job, call.result)
            assert not (call.final and f"{id}:args" in stored)

    @invariant()
    def each_call_ends_once(self):
        history = [fields for _, fields in self.redis.xrange(key("history"))]
        endings = Counter(json.loads(fields["call"])[0] for fields in history if "call" in fields)
        assert endings == {id: 1 for id, call in self.calls.items() if call.final}

    @invariant()
    def completions_are_the_unacknowledged_finished_jobs(self):
        found = self.redis.zunion([key("completions", run) for run in self.parents])
        assert set(found) == {
            id for id, c in self.calls.items() if c.final and c.is_job and not c.acknowledged
        }

    @invariant()
    def every_unfinished_call_is_where_the_sweep_will_find_it(self):
        queued, running = {call.id for call in self.having("queued")}, self.having("running")
        waiting = [id for lane in LANES for id in self.redis.zrange(key("waiting", QUEUE, lane), 0, -1)]
        assert sorted(waiting) == sorted(self.redis.zrange(key("due"), 0, -1)) == sorted(queued)
        assert not queued or self.redis.sismember(key("queues"), QUEUE)
        assert self.redis.sunion([key("unfinished", run) for run in self.parents]) == queued | {
            c.id for c in running
        }
        for worker in WORKERS:
            held = self.redis.hgetall(key("held", worker))
            # A count of orders above zero is how a worker that missed the notice learns to stop.
            expected = {call.token: bool(call.stopping_as) for call in running if call.worker == worker}
            assert {token: orders != "0" for token, orders in held.items()} == expected
            assert not held or self.redis.hexists(key("workers"), worker)

    @invariant()
    def every_key_expires(self):
        counts = self.redis.info("keyspace")["db0"]
        assert counts["keys"] == counts["expires"]


def test_the_scripts_agree_with_the_model(redis):
    run_state_machine_as_test(
        lambda: Ledger(redis), settings=settings(max_examples=80, stateful_step_count=50)
    )
