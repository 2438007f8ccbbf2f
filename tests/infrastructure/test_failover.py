import re
import signal
from concurrent.futures import ThreadPoolExecutor, wait

import httpx
import pytest

from reprieve import SettingsError, Unreachable
from reprieve_scheduler.settings.address import Address
from tests.support.cluster import ROOT, free_port, until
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
    until(lambda: new.pubsub_numpat() == 2)
    until(lambda: new.pubsub_channels("*notices:worker:*") and new.pubsub_channels(f"*notices:run:{run.id}"))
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


def test_what_a_caller_was_told_outlasts_a_failover_and_the_survivor_serves_alone(watched, tmp_path):
    def recorded(text):
        return any(text in each for each in watched.redis.hvals(f"reprieve:v1:run:{run.id}:store"))

    watched.until_watched()
    with (
        watched.client(redis_timeout=60) as client,
        client.start_run(tmp_path) as run,
        ThreadPoolExecutor() as threads,
    ):
        ending = run.call("shell", gated(before="touch ending", after="echo done"), background=True)
        server = gated(before="touch server", after="echo ready; " + gated("stop")["command"])
        promoted = threads.submit(run.call, "shell", server, until="ready", soft=60)
        until(lambda: (tmp_path / "ending").exists() and (tmp_path / "server").exists())
        watched.only_worker.send(signal.SIGSTOP)
        unclaimed = sh(run, "echo x >>unclaimed", background=True)
        until(lambda: watched.replicas[0].has_copied(watched.primary))

        watched.replicas[0].fall_behind()
        watched.only_worker.send(signal.SIGCONT)
        accepted = threads.submit(sh, run, "echo x >>accepted", background=True, soft=60)
        (tmp_path / "gate").touch()
        until(lambda: recorded("x >>accepted") and run.get(ending.id).done and len(run.jobs()) == 4)
        until(lambda: (now := run.get(unclaimed.id)).done or "not started" in now.output)
        old = watched.fail_over(rejoin=False)

        try:
            (tmp_path / "stop").touch()
            told = [ending, unclaimed, accepted.result(), promoted.result()]
            jobs = {run.get(each.id).id for each in told if not each.done}
            until(lambda: {each.id for each in run.completions()} >= jobs)
            assert [run.get(each.id).output for each in told] == ["done\n", "", "", "ready\n"]
            assert (tmp_path / "accepted").read_text() == (tmp_path / "unclaimed").read_text() == "x\n"
            assert sh(run, "true", soft=30).status == "succeeded"
        finally:
            watched.rejoin(old)


def test_nothing_is_called_done_that_a_replica_lacks(watched, tmp_path):
    watched.until_watched()
    with watched.client() as client, client.start_run(tmp_path) as run:
        reader = running(run, run.call("shell", {"command": "cat", "interactive": True}, background=True))
        with watched.client(redis_timeout=0.5) as hasty, ThreadPoolExecutor(8) as threads:
            same, other = hasty.attach(run.id), hasty.start_run(tmp_path)
            watched.replicas[0].fall_behind()
            try:
                asked = [
                    threads.submit(hasty.start_run, tmp_path),
                    threads.submit(sh, same, "touch early"),
                    threads.submit(same.send, reader.id, "text"),
                    threads.submit(same.spend, 1),
                    threads.submit(other.close),
                ]
                wait(asked)
                assert run.get(reader.id).output == ""
                asked.append(threads.submit(same.cancel, reader.id))
                for each in asked:
                    with pytest.raises(Unreachable, match="may or may not take effect"):
                        each.result()
                assert not (tmp_path / "early").exists()
            finally:
                watched.replicas[0].catch_up()
        until((tmp_path / "early").exists)


def test_a_result_is_returned_only_with_its_changes_to_the_shell_safe(watched, tmp_path):
    watched.until_watched()
    with (
        watched.client(redis_timeout=1) as client,
        client.start_run(tmp_path) as run,
        ThreadPoolExecutor() as threads,
    ):
        moving = gated(before="touch began", after="cd /")
        asked = threads.submit(run.call, "shell", moving, soft=60)
        until((tmp_path / "began").exists)
        watched.replicas[0].fall_behind()
        try:
            (tmp_path / "gate").touch()
            with pytest.raises(Unreachable) as raised:
                asked.result()
        finally:
            watched.replicas[0].catch_up()
        assert run.call("shell", moving, call_id=raised.value.call_id).status == "succeeded"


# After the tests above, which would wait for Sentinel to demote the deposed primary.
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


def test_a_sentinel_can_have_an_acl_user(watched, tmp_path):
    rules = re.search(r"ACL SETUSER watcher on >\S+ (.*)", (ROOT / "docs/redis.md").read_text())[1].split()
    watched.sentinel.execute_command("ACL", "SETUSER", "watcher", "on", ">other", *rules)
    with watched.client(redis_sentinel_user="watcher", redis_sentinel_password="other") as client:
        client.start_run(tmp_path).close()
    assert watched.sentinel.acl_log() == []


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
