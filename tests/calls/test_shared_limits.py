"""`rate`, `concurrency` and `max_running` over three real workers."""

import asyncio
import json
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from reprieve.cli.metrics import FleetCollector
from reprieve_scheduler.dispatch.listing import unfinished_calls
from reprieve_scheduler.ledger.store import Ledger
from reprieve_scheduler.settings.model import Settings
from tests.support.cluster import Cluster, until
from tests.support.gates import gated, running, sh

SETTINGS = {
    "tool_modules": ["tests.support.paid_tools"],
    "tools": {"pay_*": {"concurrency": 2}, "ask": {"rate": "3/200ms"}},
    "tenants": {"blue": {"max_running": 2}, "green": {}},
    "sandbox": {"enabled": False},
}


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("limits"), workspace_roots=[".", "/"]) as cluster:
        workers = [cluster.worker(slots=2, wait=False, **SETTINGS) for _ in range(3)]
        yield cluster, cluster.client(), {worker.name: worker for worker in workers}


async def listing(cluster):
    ledger = Ledger(Settings(redis_url=cluster.url))
    try:
        return await unfinished_calls(ledger)
    finally:
        await ledger.link.close()


def started(folder, count):
    log = folder / "started"
    return until(lambda: log.exists() and len(names := log.read_text().split()) >= count and names)


def test_no_period_sees_more_starts_than_the_rate(fleet, tmp_path):
    _, client, _ = fleet
    with client.start_run(workspace=tmp_path) as run:
        jobs = [run.call("ask", {}, background=True) for _ in range(18)]
        outcomes = [run.wait(job.id, 30) for job in jobs]
    # A busy machine may delay any tool's first line, so the ledger's own times are compared.
    records = [json.loads(fleet[0].redis.hget(f"reprieve:v1:run:{run.id}:store", job.id)) for job in jobs]
    claimed = sorted(record["started"] for record in records)
    assert min(later - earlier for earlier, later in zip(claimed, claimed[3:], strict=False)) >= 0.2
    assert max(outcome.value for outcome in outcomes) - claimed[0] >= 1
    admitted = [record.get("admitted", record["submitted"]) for record in records]
    assert admitted == sorted(admitted)


def test_a_tenants_flood_stays_within_its_limit(fleet):
    cluster, client, _ = fleet
    with (
        client.start_run(cluster.folder / "blue", tenant="blue") as blue,
        client.start_run(cluster.folder / "green", tenant="green") as green,
    ):
        command = "touch in.$$; ls in.* | wc -l; until [ -e gate ]; do sleep 0.02; done; rm in.$$"
        jobs = [sh(blue, f"{command} # {n}", background=True) for n in range(20)]
        for job in jobs[:2]:
            running(blue, job)
        assert sh(green, "echo through").output == "through\n"
        held = blue.call("shell", gated(), soft=0.1)
        assert "has not started: tenant blue is limited to 2 at once" in str(held)
        (cluster.folder / "blue/gate").touch()
        assert max(int(blue.wait(job.id, 30).output.split()[-1]) for job in jobs) == 2


def test_held_calls_use_no_slot_show_as_queued_and_outlive_a_worker(fleet, tmp_path):
    cluster, client, workers = fleet
    with client.start_run(workspace=tmp_path) as run:
        jobs = [run.call("pay_hold", {"name": f"n{n}"}, background=True) for n in range(10)]
        assert sorted(started(tmp_path, 2)) == ["n0", "n1"]
        assert run.call("variable", {"name": "NOTHING"}).status == "succeeded"
        assert "pay_* is limited to 2 at once (concurrency)" in str(jobs[2])
        status = json.loads(cluster.command("status", "--json").stdout)
        default = next(each for each in status["categories"] if each["name"] == "default")
        assert (default["depth"], default["held_back"], default["oldest_wait_s"]) == (8, 8, 0)
        assert default["advice"].startswith("8 held back, the oldest because pay_* is limited to 2 at once")
        assert default["oldest_held_s"] > jobs[2].queued_s

        listed = {each.id: each for each in asyncio.run(listing(cluster))}[jobs[2].id]
        assert listed.status == "queued" and listed.doing.startswith("pay_* is limited to 2 at once")
        metrics = FleetCollector(Settings(redis_url=cluster.url)).collect()
        gauges = {s.name: s.value for m in metrics for s in m.samples if s.labels == {"category": "default"}}
        assert (gauges["reprieve_queue_depth"], gauges["reprieve_held_back"]) == (0, 8)

        run.cancel(jobs[2].id)
        (tmp_path / "n0").touch()
        assert started(tmp_path, 3)[2:] == ["n3"]
        victim = running(run, jobs[1]).worker
        lost = [job for job in (jobs[1], jobs[3]) if running(run, job).worker == victim]
        workers[victim].stop(signal.SIGKILL)
        assert {run.wait(job.id, 30).status for job in lost} == {"lost"}
        assert sorted(started(tmp_path, 3 + len(lost))[3:]) == ["n4", "n5"][: len(lost)]
    with client.start_run(workspace=tmp_path) as after:
        assert after.call("pay_hold", {"name": "n0"}).status == "succeeded"


def test_a_retried_call_goes_before_those_that_came_after_it(fleet, tmp_path):
    cluster, client, workers = fleet
    with client.start_run(workspace=tmp_path) as run, ThreadPoolExecutor() as threads:
        calls = [threads.submit(run.call, "pay_hold", {"name": "first"}, soft=60) for _ in range(2)]
        started(tmp_path, 2)
        victim = asyncio.run(listing(cluster))[0].worker
        later = run.call("pay_hold", {"name": "later"}, background=True)
        workers[victim].stop(signal.SIGKILL)
        assert set(started(tmp_path, 3)) == {"first"} and run.get(later.id).status == "queued"
        (tmp_path / "first").touch()
        assert [call.result().status for call in calls] == ["succeeded"] * 2
        running(run, later)
