"""Celery's events are made only for a monitor, and one that has just come misses none."""

import json

from reprieve_scheduler.ledger.messages import Report
from tests.ledger.scripted import ScriptedLedger


def test_a_monitor_hears_all_that_follows_its_arrival(redis):
    ledger = ScriptedLedger(redis)
    ledger.start_run("run")
    ledger.submit("call-run")
    with redis.pubsub() as monitor:
        monitor.psubscribe("/0.celeryev/*")
        assert monitor.get_message(timeout=10)["type"] == "psubscribe"
        ledger.claim("call-run/1", "ada")
        ledger.finish("call-run/1", Report(status="succeeded"))
        bodies = [json.loads(json.loads(monitor.get_message(timeout=10)["data"])["body"]) for _ in range(3)]
    heard = [[event["type"] for event in body] for body in bodies]
    assert heard == [[], ["task-received", "task-started"], ["task-succeeded"]]
