"""The ledger on a real Redis, with no client or worker, and a clock that the test moves."""

import time
from functools import cache

from pydantic import TypeAdapter
from redis import ResponseError

from reprieve_policies.limits.budget import Budget
from reprieve_policies.limits.rules import Rules
from reprieve_scheduler.dispatch.catalog import Catalog
from reprieve_scheduler.encoding import present, to_json
from reprieve_scheduler.ledger.keys import key
from reprieve_scheduler.ledger.linker import assemble
from reprieve_scheduler.ledger.records import CallRecord, NewCall, NewRun, RunRules, WorkerRecord
from reprieve_scheduler.ledger.store import Ledger
from reprieve_scheduler.settings.model import Settings

LEASE, LOST_AFTER, MAX_QUEUE, ABANDON_AFTER, FAILURES, COOLDOWN = 4, 12, 20, 3600, 2, 30
_RULES = Catalog(
    Rules(max_queue=MAX_QUEUE, breaker={"failures": FAILURES, "cooldown": COOLDOWN}), {}
).enforced
_REAL_CLOCK = "redis.call('TIME')"
_adapter = cache(TypeAdapter)


class Rejected(Exception):
    """A script refused a request as misuse."""


def parse_exactly(kind, text):
    """Unlike the product, this fails on a field that the Lua writes and the Python does not define."""
    return _adapter(kind).validate_json(text, extra="forbid")


@cache
def _registered(redis, name):
    source = assemble(name)[1]
    assert source.count(_REAL_CLOCK) == 1
    return redis.register_script(source.replace(_REAL_CLOCK, "input.test_time"))


class _RepeatingLedger(Ledger):
    def __init__(self, owner):
        super().__init__(Settings(redis_url="redis://127.0.0.1"))
        self._owner = owner

    async def command(self, *command):
        """Answers as Redis does, where redis-py would make pairs and dicts."""
        pool = self._owner.redis.connection_pool
        connection = pool.get_connection()
        try:
            connection.send_command(*command)
            return connection.read_response(disable_decoding=True)
        finally:
            pool.release(connection)

    async def _read_field(self, _link, run, field):
        return await self.command("HGET", key("store", run), field) or b"null"

    async def _run(self, script, answer, /, *payloads, **inputs):
        """Runs every script twice, as happens when the first answer is lost."""
        clock = [str(part) for part in divmod(round(self._owner.now * 1e6), 10**6)]
        given = to_json(present(db=0, test_time=clock, **inputs))
        run = _registered(self._owner.redis, script)
        try:
            return [parse_exactly(answer, run(args=[given, *payloads])[0][0]) for _ in range(2)][-1]
        except ResponseError as error:
            raise (Rejected(error) if "REPRIEVE" in str(error) else error) from None


class ScriptedLedger:
    """Has the ledger's methods, without `await`."""

    def __init__(self, redis):
        self.redis = redis
        self.redis.flushall()
        self.now = int(time.time())
        self.workers = {}
        self._ledger = _RepeatingLedger(self)

    def __getattr__(self, name):
        return lambda *args, **options: _result(getattr(self._ledger, name)(*args, **options))

    def ask(self, reader):
        """The answer of a function that reads the ledger."""
        return _result(reader(self._ledger))

    def start_run(self, id, parent=None, tenant=None, **budget):
        rules = RunRules(**vars(_RULES), abandon_after=ABANDON_AFTER, retention=3600)
        run = NewRun(id=id, parent=parent, tenant=tenant, rules=rules, workspace="/", place="here")
        _result(
            self._ledger.start_run(
                run, Budget(reserve=0, **budget), {}, inherit_env=False, inherit_shell=False
            )
        )

    def submit(self, id, background=False, max_soft=None, low=False, **fields):
        usual = dict.fromkeys(("call_id", "fingerprint", "dependency"), id)
        usual |= {"tool": "t", "category": "c", "soft": 5, "reason": ""}
        call, options = (
            NewCall(id=id, **usual | fields),
            {"background": background, "max_soft": max_soft, "low": low},
        )
        version = self.redis.hget(key("catalog"), "version") or ""
        return _result(
            self._ledger.submit(id.partition("-")[2], call, b"{}", rules=_RULES, catalog=version, **options)
        )

    def claim(self, token, worker, gates=None, queue=None, settle=True):
        """As a worker would that has taken the call's message, and can run it."""
        id = token.partition("/")[0]
        host = next((label for label in self.has(worker) if label.startswith("host:")), "host:only")
        queue = queue or self.record(id).queue
        claim = _result(self._ledger.claim(id, queue, token, worker, LEASE, host, gates))
        disk = next((label for label, now in self.has(worker).items() if now and "disk:" in label), None)
        former = next((label for label, now in self.has(worker).items() if not now), None)
        unsettled = claim and settle and (claim.attempt.unsettled or claim.attempt.disk != disk)
        return None if unsettled and not self.settle(token, disk, former) else claim

    def has(self, worker):
        return self.workers.get(worker, {}).get("has", {})

    def beat(self, worker, lost_after=LOST_AFTER):
        fields = {"serves": {"c": ""}, "disks": worker, "offer": "offer"} | self.workers.get(worker, {})
        self.heartbeat(WorkerRecord(name=worker, lease=LEASE, lost_after=lost_after, **fields), {}, [], "")

    def readers_of(self, id):
        """The workers that have been told to read the call's queue."""
        for worker in self.workers:
            self.beat(worker)
        told = {worker: self.redis.lindex(key("own_queue", worker), 0).split() for worker in self.workers}
        return [worker for worker, queues in told.items() if self.record(id).queue in queues]

    def sweep(self, after, beating=(), recently_healthy=True):
        self.now += after
        for worker in beating:
            self.beat(worker)
        while self._run("sweep", bool, recently_healthy=recently_healthy):
            pass

    def record(self, id):
        return parse_exactly(CallRecord, self.redis.hget(key("store", id.partition("-")[2]), id))


def _result(coroutine):
    try:
        coroutine.send(None)
    except StopIteration as done:
        return done.value
    raise AssertionError("the ledger waited for something other than a script")
