"""Which replicas are waited for."""

import signal
from contextlib import suppress

import pytest

from reprieve import Client, Unreachable
from tests.support.cluster import Cluster, until
from tests.support.gates import sh
from tests.support.sentinel import Node, SentinelCluster


def accepts(client, folder):
    with suppress(Unreachable):
        return client.start_run(folder)
    return False


def test_a_replica_is_given_up_only_on_the_word_of_most_sentinels(tmp_path):
    with SentinelCluster(tmp_path, replicas=2, sentinels=3) as stack:
        stack.until_watched()
        client, (first, second) = stack.client(redis_timeout=2), stack.replicas
        until(lambda: accepts(client, tmp_path))

        first.fall_behind()  # It could be the one promoted, so the other's word is not enough.
        with pytest.raises(Unreachable, match="1 of the 2 replicas"):
            client.start_run(tmp_path)
        first.server.stop(signal.SIGKILL)
        until(lambda: accepts(client, tmp_path))

        # From here this looks just like a partition, beyond which the last replica is being promoted.
        for server in [*stack.sentinel_servers[1:], second.server]:
            server.stop(signal.SIGKILL)
        for cut_off in (client, stack.client(redis_timeout=2)):
            with pytest.raises(Unreachable, match="redis_replicas = 0"):
                cut_off.start_run(tmp_path)
        assert stack.client(redis_replicas=0).start_run(tmp_path)


def test_a_worker_refuses_a_primary_that_would_restart_empty(tmp_path):
    with SentinelCluster(tmp_path, redis_options=["--appendonly", "no"]) as stack:
        refused = stack.worker("shell", wait=False)
        assert refused.until_logged("CONFIG SET appendonly yes|is ready")[0] != "is ready"
        assert refused.process.wait(30) == 2


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    """A primary and a replica with no Sentinel, and a worker that asks for that replica."""
    folder = tmp_path_factory.mktemp("pair")
    with Cluster(folder, redis_options=["--repl-diskless-sync-delay", "0"]) as stack:
        stack.replica = Node(folder, stack.password)
        stack.replica.start(stack)
        try:
            until(lambda: stack.replica.has_copied(stack))
            stack.only_worker = stack.worker("shell", slots=1, redis_replicas=1)
            yield stack
        finally:
            stack.replica.server.stop(signal.SIGKILL)


def test_a_caller_with_only_the_url_waits_for_the_replicas_that_workers_ask_for(pair, tmp_path):
    with Client(redis_url=pair.url) as client, client.start_run(tmp_path) as run:
        pair.replica.fall_behind()
        try:
            with pytest.raises(Unreachable, match="0 of the 1 replicas that redis_replicas") as raised:
                sh(run, "echo x >>starts", background=True, soft=1)
        finally:
            pair.replica.catch_up()
        run.wait(sh(run, "echo x >>starts", call_id=raised.value.call_id).id, 30)
        assert (tmp_path / "starts").read_text() == "x\n"
    assert "1 of the 2 replicas" in pair.command("status", redis_replicas=2).stdout


@pytest.mark.parametrize("cut", [False, True], ids=["", "and the worker's connections are cut"])
def test_accepted_calls_start_when_redis_is_full(pair, tmp_path, cut):
    with pair.client() as client, client.start_run(tmp_path) as run:
        pair.only_worker.send(signal.SIGSTOP)
        jobs = [sh(run, "true", background=True) for _ in range(3)]
        pair.redis.config_set("maxmemory", 1)
        try:
            for kind in ("normal", "pubsub") if cut else ():
                pair.redis.client_kill_filter(_type=kind)
            pair.only_worker.send(signal.SIGCONT)
            assert [run.wait(job.id, 20).status for job in jobs[::-1]] == ["succeeded"] * 3
        finally:
            pair.redis.config_set("maxmemory", 0)
