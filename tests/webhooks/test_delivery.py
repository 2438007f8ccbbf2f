"""Real workers deliver to receivers that check each signature."""

import json
import signal
from pathlib import Path

import pytest
from prometheus_client import CollectorRegistry

from reprieve.cli.metrics import FleetCollector
from reprieve_scheduler.ledger.keys import key
from reprieve_scheduler.settings.model import Settings
from tests.support.cluster import Cluster, until
from tests.support.receiver import Receiver, hang, reply


def job(run, command, **options):
    return run.call("shell", {"command": command}, background=True, **options).id


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with (
        Receiver() as top,
        Receiver(hang) as blue,
        Receiver() as green,
        Cluster(folder := tmp_path_factory.mktemp("webhooks"), sandbox={"enabled": False}) as stack,
    ):
        tenants = {
            name: {"workspace_roots": [folder / name], "webhook": receiver.settings}
            for name, receiver in (("blue", blue), ("green", green))
        }
        for name in tenants:
            (folder / name).mkdir()
        (folder / "leak").write_text(f"{top.secret} {green.secret}")
        stack.worker("shell", webhook=top.settings, tenants=tenants, env={"COPY": blue.secret})
        stack.top, stack.blue, stack.green = top, blue, green
        yield stack


def test_the_three_events(stack, tmp_path):
    run = stack.client().start_run(tmp_path, agent="coder")
    assert run.call("shell", {"command": "true"}).status == "succeeded"
    id = run.call("shell", {"command": "read -p 'Name? ' name; exit 3", "tty": True}).id
    about = {"run": run.id, "agent": "coder", "tenant": None}
    until(lambda: stack.top.data("job.waiting", run.id))
    run.send(id, "Ann\n")
    until(lambda: stack.top.data("job.completed", run.id))
    [completion] = run.completions()  # Delivery acknowledged nothing.
    assert stack.command("run", "close", run.id).returncode == 0
    assert until(lambda: stack.top.data("run.closed", run.id)) == [about | {"why": "by an operator"}]
    about |= {"id": id, "tool": "shell"}
    assert stack.top.data("job.waiting", run.id) == [about | {"kind": "input"}]
    assert stack.top.data("job.completed", run.id) == [about | {"status": completion.status}]


def test_a_receiver_that_hangs_delays_no_call_and_no_other_tenant(stack):
    blue, green = (stack.client(tenant=name).start_run(stack.folder / name) for name in ("blue", "green"))
    for _ in range(20):
        job(blue, "true")
    until(lambda: len(stack.blue.attempts) == 16 and stack.redis.zcard(key("outbox", "blue")) == 20)
    assert blue.call("shell", {"command": "true"}).status == "succeeded"
    id = job(green, "true")
    until(lambda: stack.green.accepted)
    # All that is done while the first attempts still hang: none has timed out.
    assert not stack.redis.hexists(key("receivers"), "blue") and len(stack.blue.attempts) == 16
    assert [each["id"] for each in stack.green.data("job.completed")] == [id]
    for tenant, receiver in ((None, stack.top), ("blue", stack.blue), ("green", stack.green)):
        assert {each.message["data"]["tenant"] for each in receiver.attempts} <= {tenant}
        assert not receiver.forged


def test_a_failure_is_shown_and_retried_with_the_same_id_and_a_fresh_signature(stack, tmp_path):
    receiver, metrics = stack.top, CollectorRegistry()
    metrics.register(FleetCollector(Settings(**stack.settings)))
    receiver.answer, before = reply(503, retry_after=1), len(receiver.attempts)
    job(run := stack.client().start_run(tmp_path), "true")
    until(lambda: metrics.get_sample_value("reprieve_webhook_failing", {"tenant": ""}), every=0.1)
    assert metrics.get_sample_value("reprieve_webhook_backlog", {"tenant": ""}) == 1
    shown = stack.command("status").stdout
    assert "Webhook: 1 to deliver" in shown and "ago (HTTP 503 Service Unavailable)" in shown
    receiver.answer = reply(200)
    until(lambda: receiver.data("job.completed", run.id))
    first, last = receiver.attempts[before], receiver.attempts[-1]
    assert (first.id, first.body) == (last.id, last.body)
    assert first.headers["webhook-signature"] != last.headers["webhook-signature"]
    until(lambda: json.loads(stack.command("status", "--json").stdout)["webhooks"][0]["backlog"] == 0)


def test_secrets_reach_neither_commands_nor_redis(stack):
    with stack.client().start_run(stack.folder) as run:
        output = run.call("shell", {"command": "cat leak; env | grep -c whsec_"}).output
    assert output.count("[secret ") == 2 and output.split()[-1].endswith("]0")
    written = b"".join(file.read_bytes() for file in Path(stack.folder).rglob("*.aof"))
    assert b"webhooks" in written and b"whsec_" not in written.replace(b"grep -c whsec_", b"")
    assert stack.top.settings["url"].encode() not in written


def test_every_event_arrives_across_a_workers_death_and_a_redis_restart(cluster, tmp_path):
    with Receiver(hang) as receiver:
        stack = cluster(redis_options=["--appendfsync", "always"], lease=1, lost_after=2)
        doomed = stack.worker("shell", webhook=receiver.settings)
        run = stack.client().start_run(tmp_path)
        expected = {job(run, "true"): "succeeded" for _ in range(20)}
        expected[job(run, "touch started; sleep 600")] = "lost"
        until(lambda: stack.redis.zcard(key("outbox", "")) == 20 and (tmp_path / "started").exists())
        until(lambda: len(receiver.attempts) >= 16)
        doomed.stop(signal.SIGKILL)
        stack.stop_redis()
        stack.start_redis()
        receiver.answer = reply(204)
        last = stack.worker("shell", webhook=receiver.settings)
        until(lambda: len(receiver.data("job.completed")) == len(expected))

        # The last worker to leave still tells of the jobs that end as it does.
        expected[job(run, "touch again; sleep 600")] = "lost"
        until((tmp_path / "again").exists)
        last.stop()
        until(lambda: len(receiver.data("job.completed")) == len(expected))
    assert {each["id"]: each["status"] for each in receiver.data("job.completed")} == expected
    assert len({each.id for each in receiver.attempts}) == len(expected) and not receiver.forged
