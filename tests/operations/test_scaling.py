import json
import signal

import httpx
from prometheus_client.parser import text_string_to_metric_families

from tests.support.cluster import free_port, until
from tests.support.gates import gated, running, sh


def test_status_and_metrics_follow_workers_as_they_come_and_go(cluster, tmp_path):
    stack, port = cluster(background_places=0), free_port()
    stack.service("metrics", "--port", port).until_logged("http://")
    first, _ = stack.worker("shell", slots=1), stack.worker("default", policy="mean")

    def status():
        found = json.loads(stack.command("status", "--json").stdout)
        return {each["name"]: each for each in found["categories"]} | {"warnings": found["warnings"]}

    def metric(name, **labels):
        families = text_string_to_metric_families(httpx.get(f"http://127.0.0.1:{port}/metrics").text)
        samples = (sample for family in families for sample in family.samples)
        return next((s.value for s in samples if (s.name, s.labels) == (f"reprieve_{name}", labels)), None)

    with stack.client().start_run(tmp_path) as run:
        assert sh(run, "sleep 60", hard=0.1).status == "timed_out"
        running(run, run.call("shell", gated("one"), soft=0.1))
        waiting = run.call("shell", gated("two"), background=True)
        until(lambda: metric("oldest_wait_seconds", category="shell") > 1)
        now = status()
        assert [now["shell"][name] for name in ("workers", "slots", "busy", "jobs", "depth")] == [1] * 5
        assert "needs more" in now["shell"]["advice"] and "no worker" in now["git"]["advice"]
        assert now["default"]["advice"] is None and first.name in now["warnings"][0]
        assert metric("expiries_total", category="shell", clock="tool") == 1
        assert metric("promotions_total", category="shell", by="soft") == 1
        assert metric("call_seconds_count", category="shell") == 1

        second = stack.worker("shell")
        assert running(run, waiting).worker == second.name
        first.send(signal.SIGTERM)
        until(lambda: metric("slots", category="shell") == 8)
        assert metric("workers", category="default") == 1
    stack.stop_redis()
    assert metric("redis_up") == 0
