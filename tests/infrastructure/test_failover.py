import signal

import httpx
import pytest

from reprieve import SettingsError, Unreachable
from reprieve_scheduler.settings.address import Address
from tests.support.cluster import free_port, until
from tests.support.gates import gated, running, sh
from tests.support.proxy import Proxy
from tests.support.sentinel import Node, SentinelCluster


@pytest.fixture(scope="module")
def watched(tmp_path_factory):
    with SentinelCluster(tmp_path_factory.mktemp("sentinel"), flower={"password": "petals"}) as stack:
        stack.only_worker = stack.worker("shell", wait=False)
        stack.flower = start_flower(stack)
        stack.only_worker.until_logged("is ready")
        yield stack


def start_flower(stack, **settings):
    port = free_port()
    stack.service("flower", "--port", port, **settings).until_logged("http://")
    return httpx.Client(base_url=f"http://127.0.0.1:{port}", auth=("reprieve", "petals"), timeout=30)


def assert_all_have_moved(new, run, flower):
    # Celery's control commands and Flower's events; then the worker's notices and the run's.
    until(lambda: new.pubsub_numpat() == 2 and len(new.pubsub_channels("reprieve*")) == 2)
    called = run.wait(sh(run, "true").id, 30)
    assert called.status == "succeeded"
    until(lambda: '"SUCCESS"' in flower.get(f"/api/task/info/{called.id}").text)
    queued = run.call("read_file", {"path": "f"}, background=True)
    assert {"name": "reprieve.file", "messages": 1} in flower.get("/api/queues/length").json()[
        "active_queues"
    ]
    run.cancel(queued.id)
    job = running(run, run.call("shell", gated("never"), background=True))
    flower.post(f"/api/task/revoke/{job.id}?terminate=true").raise_for_status()
    assert run.wait(job.id, 30).status == "cancelled"


@pytest.mark.parametrize("kill", [True, False], ids=["the primary dies", "the primary is deposed"])
def test_jobs_and_flower_go_on_across_a_failover(watched, tmp_path, kill):
    with watched.client() as client, client.start_run(tmp_path) as run:
        job = running(run, run.call("shell", gated(before="echo x >>starts", after="env"), background=True))
        until(lambda: watched.replicas[0].has_copied(watched.primary))
        watched.fail_over(kill=kill)
        (tmp_path / "gate").touch()
        done = run.wait(job.id, 30)
        assert (done.status, (tmp_path / "starts").read_text()) == ("succeeded", "x\n")
        assert watched.settings["redis_sentinel_password"] not in done.output + watched.only_worker.log
        assert_all_have_moved(watched.redis, run, watched.flower)


def cut_off_the_replica(stack, link):
    """The replica hears nothing more, and neither server knows it."""
    [replica] = stack.replicas
    replica.redis.replicaof("127.0.0.1", link.port)
    until(lambda: replica.has_copied(stack.primary))
    link.cut()


def test_what_a_failover_loses_costs_no_result_and_starts_no_tool_twice(tmp_path):
    with SentinelCluster(tmp_path, redis_replicas=1) as stack, Proxy(stack.port) as link:
        [replica], worker, run = (
            stack.replicas,
            stack.worker("shell", "file"),
            stack.client().start_run(tmp_path),
        )
        ending = run.call("shell", gated(before="touch began", after="echo done"), background=True)
        until((tmp_path / "began").exists)
        worker.send(signal.SIGSTOP)
        job = sh(run, "echo x >>starts", background=True)
        cut_off_the_replica(stack, link)
        worker.send(signal.SIGCONT)

        (tmp_path / "gate").touch()
        assert run.wait(ending.id, 30).status == "succeeded"
        waiting = until(lambda: ((now := run.get(job.id)).output or now.status == "succeeded") and now)
        assert run.wait(run.call("read_file", {"path": "gate"}).id, 30).status == "succeeded"
        assert run.cancel(running(run, sh(run, "touch never", background=True)).id).status == "cancelled"

        stack.stop_redis()
        replica.redis.replicaof("no", "one")
        stack.watch(replica)
        assert run.wait(ending.id, 30).output == "done\n"
        assert "0 of the 1 replicas" in stack.command("status").stdout
        stack.rejoin(stack.replicas[0])
        assert run.wait(job.id, 30).output == ""
        assert (tmp_path / "starts").read_text() == "x\n" and not (tmp_path / "never").exists()
        assert "not started" in waiting.output


def test_metrics_find_the_primary(watched):
    port = free_port()
    watched.service("metrics", "--port", port).until_logged("http://")
    until(lambda: 'reprieve_workers{category="shell"} 1.0' in httpx.get(f"http://127.0.0.1:{port}/").text)


def test_mistakes_about_sentinel_are_named(watched):
    with pytest.raises(Unreachable, match="refused the login: check redis_sentinel_password"):
        watched.client(redis_sentinel_password=None).tools()
    with pytest.raises(Unreachable, match="no master named 'mainly'"):
        watched.client(redis_url=watched.url + "ly").tools()
    with pytest.raises(SettingsError, match=r"add \?master=NAME"):
        watched.client(redis_url=watched.url.partition("?")[0])
    password = watched.settings["redis_sentinel_password"]
    with pytest.raises(SettingsError, match="is a Sentinel: write sentinel://"):
        watched.client(redis_url=f"redis://:{password}@127.0.0.1:{watched.sentinel_port}").tools()


def test_a_sentinel_url_lists_hosts_of_any_form():
    address = Address.parse(
        "sentinels://me:a,b%40@one,[::1]:7,[::2]/3?master=m&ssl_ca_certs=ca", None, "other"
    )
    assert [str(each) for each in address.sentinels] == ["one:26379", "[::1]:7", "[::2]:26379"]
    assert (address.username, address.password, address.db) == ("me", "a,b@", 3)
    assert (address.sentinels[2].password, address.sentinels[2].tls) == ("other", {"ssl_ca_certs": "ca"})


def test_everyone_leaves_a_demoted_primary_that_keeps_its_connections_open(cluster, tmp_path, request):
    stack = cluster(flower={"password": "petals"}, redis_options=["--repl-diskless-sync-delay", "0"])
    new = Node(tmp_path, stack.password)
    new.start(stack)
    request.addfinalizer(lambda: new.server.stop(signal.SIGKILL))
    with Proxy(stack.port) as name:
        stack.settings["redis_url"] = f"redis://:{stack.password}@127.0.0.1:{name.port}"
        stack.worker("shell", wait=False)
        flower, reader = start_flower(stack), stack.client()
        until(reader.tools)
        with stack.client().start_run(tmp_path) as run:
            job = running(run, run.call("shell", gated(after="echo done"), background=True))
            until(lambda: stack.redis.pubsub_numpat() == 2 and new.has_copied(stack))
            # The old one follows nobody, so whoever stays with it hears and reads nothing new.
            stack.redis.replicaof("127.0.0.1", free_port())
            new.redis.replicaof("no", "one")
            name.target_port = new.port
            (tmp_path / "gate").touch()
            assert run.wait(job.id, 30).output == "done\n"
            assert_all_have_moved(new.redis, run, flower)
            until(lambda: stack.redis.info("clients")["connected_clients"] == 1)
