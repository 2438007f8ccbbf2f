"""The ledger's scripts on a real Redis, with no client or worker, and a clock that the test moves."""

import json
import time
from functools import cache

from reprieve_policies.limits.rules import Rules
from reprieve_scheduler.dispatch.catalog import Catalog
from reprieve_scheduler.ledger.keys import key
from reprieve_scheduler.ledger.scripts import script
from reprieve_scheduler.ledger.store import present

LEASE, MAX_QUEUE, ABANDON_AFTER = 4, 20, 3600
_RULES = Catalog(Rules(max_queue=MAX_QUEUE), {}).guards | {"abandon_after": ABANDON_AFTER, "retention": 3600}
_REAL_CLOCK = "redis.call('TIME')"


@cache
def _source(name):
    source = script(name)[1]
    assert source.count(_REAL_CLOCK) == 1
    return source.replace(_REAL_CLOCK, "{input.test_time, 0}")


class ScriptedLedger:
    def __init__(self, redis):
        self.redis = redis
        self.redis.flushall()
        self.now = int(time.time())

    def apply(self, name, /, *payloads, **fields):
        given = json.dumps(present(db=0, test_time=self.now, **fields))
        return json.loads(self.redis.register_script(_source(name))(args=[given, *payloads])[0])

    def start_run(self, id, parent=None):
        run = present(id=id, parent=parent, rules=_RULES, workspace="/", place="here")
        self.apply("start_run", "{}", run=run, budget={"reserve": 0})

    def submit(self, id, background=False, **terms):
        call = {"id": id, "call_id": id, "fingerprint": id, "tool": "t", "category": "c", "dependency": id}
        call |= {"soft": 5, "reason": ""} | present(**terms)
        run = id.partition("-")[2]
        return self.apply(
            "submit", "{}", json.dumps(_RULES), run=run, call=call, catalog="", background=background
        )

    def claim(self, token, worker):
        return self.apply("claim", id=token.partition("/")[0], token=token, worker=worker, lease=LEASE)

    def beat(self, worker):
        self.apply("heartbeat", worker={"name": worker, "lease": LEASE, "serves": {}}, activity={}, runs=[])

    def sweep(self, after, beating=(), steady=True):
        self.now += after
        if after:
            self.redis.delete(key("swept"))  # It expires by Redis's own clock.
        for worker in beating:
            self.beat(worker)
        self.apply("sweep", steady=steady)

    def record(self, id):
        return json.loads(self.redis.hget(key("store", id.partition("-")[2]), id))
