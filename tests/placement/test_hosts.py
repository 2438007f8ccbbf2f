"""Two hosts. At `own` each has a disk of its own, and at `volume` they see the same one."""

import json
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from reprieve_scheduler.ledger.keys import key
from tests.support.cluster import Cluster, until
from tests.support.hosts import Host, can_make_hosts

pytestmark = pytest.mark.skipif(not can_make_hosts(), reason="unshare cannot make namespaces here")

SERVER = f"exec {sys.executable} -m http.server -b 127.0.0.1 3000"
VISIT = "until : 2>/dev/null </dev/tcp/127.0.0.1/3000; do ((++tries < 300)) || exit 1; sleep 0.1; done"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hosts")
    own, volume, disks = folder / "own", folder / "volume", [folder / "a", folder / "b"]
    for each in (own, volume, *disks):
        each.mkdir()
    with ExitStack() as cleanup:
        a, b = (cleanup.enter_context(Host(disk, own)) for disk in disks)
        stack = cleanup.enter_context(Cluster(folder, for_hosts=True, workspace_roots=[own, volume]))
        # The first host has a worker for each of two groups of categories.
        workers = [
            stack.worker(*categories, host=host, wait=False)
            for host, categories in ((a, ["shell"]), (a, ["file", "edit"]), (b, []))
        ]
        names = [worker.name for worker in workers]
        yield SimpleNamespace(
            stack=stack, client=stack.client(), own=own, volume=volume, a=a, b=b, workers=workers, names=names
        )


def sh(run, command, **options):
    outcome = run.call("shell", {"command": command}, **options)
    assert outcome.status in ("succeeded", "queued", "running"), outcome
    return outcome


def until_both_hosts_have_had_a_run(site, work, folder, **options):
    """`work` gives the worker that it used."""

    def one_run():
        with site.client.start_run(folder, **options) as run:
            return work(run)

    seen = set()
    until(lambda: seen.add(one_run() == site.names[2]) or len(seen) == 2, 90)


def test_no_read_is_stale_whatever_the_tool_or_the_child(site):
    def work(run):
        child = run.child()
        for n in range(4):
            written = run.call("write_file", {"path": "note", "content": f"{run.id} {n}"})
            assert f"{run.id} {n}" in child.call("read_file", {"path": "note"}).output
            assert sh(run, "cat note").output == f"{run.id} {n}"
        return written.worker

    until_both_hosts_have_had_a_run(site, work, site.own)


def test_first_calls_that_are_made_at_once_agree_on_a_disk(site):
    with site.client.start_run(site.own) as run, ThreadPoolExecutor(12) as pool:
        list(pool.map(lambda n: sh(run, f"touch {run.id}-{n}"), range(12)))
    assert sorted(len(list(host.disk.glob(f"{run.id}-*"))) for host in (site.a, site.b)) == [0, 12]


def test_one_run_on_a_shared_volume_uses_both_hosts(site):
    with site.client.start_run(site.volume) as run:
        seen = set()
        until(lambda: seen.add(sh(run, "true").worker) or len(seen) == 2)
        jobs = [sh(run, f"sleep 100 # {n}", background=True) for n in range(24)]
        until(lambda: all(job.status == "running" for job in run.jobs()))
        assert len({run.get(job.id).worker for job in jobs}) == 2


@pytest.mark.parametrize(
    ("command", "options"),
    [
        (SERVER, {"background": True}),
        (SERVER, {"until": "Serving"}),
        (SERVER, {"soft": 0.2}),
        (f"{SERVER} &", {}),
    ],
    ids=["background", "until", "promoted", "left running"],
)
def test_a_run_reaches_its_own_server_and_is_free_again_afterwards(site, command, options):
    with site.client.start_run(site.volume) as run:
        server = sh(run, command, **options)
        child = run.child()
        assert len({sh(each, VISIT).worker for each in (run, child) * 4}) == 1
        run.cancel(server.left_running or server.id)
        seen = set()
        until(lambda: seen.add(sh(run, "true").worker) or len(seen) == 2)


@pytest.mark.parametrize(("callers", "hosts"), [(1, 1), (12, 2)])
def test_commands_that_pile_up_in_a_queue_spread_only_if_they_were_sent_together(site, callers, hosts):
    shell_workers = site.workers[0], site.workers[2]
    with site.client.start_run(site.volume) as run, ThreadPoolExecutor(callers) as pool:
        sh(run, "true")
        with ExitStack() as stall:
            for worker in shell_workers:
                worker.send(signal.SIGSTOP)
                stall.callback(worker.send, signal.SIGCONT)
            soft = 0.05 * callers
            jobs = list(pool.map(lambda n: sh(run, f"sleep 100 # {n}", soft=soft, hard=100), range(12)))
        until(lambda: all(run.get(job.id).status == "running" for job in jobs))
        seen = {run.get(job.id).worker for job in jobs} | {sh(run, "true").worker for _ in range(8)}
        until(lambda: seen.add(sh(run, "true").worker) or len(seen) >= hosts)
        assert len(seen) == hosts


@pytest.mark.parametrize("pin", [False, True])
def test_a_folder_that_one_host_has_is_found_there(site, pin):
    (site.b.disk / "only-b").mkdir(exist_ok=True)
    for _ in range(6):
        with site.client.start_run(site.own / "only-b", pin=pin) as run:
            assert sh(run, "true").worker == site.names[2]
    with site.client.start_run(site.own / "nowhere", pin=pin) as run:
        assert "is not a folder on any worker" in run.call("shell", {"command": "true"}).error


def test_a_call_waits_for_its_disks_worker_says_so_and_goes_on_after_a_restart(site):
    (site.a.disk / "only-a").mkdir()
    with site.client.start_run(site.own / "only-a") as run:
        sh(run, "echo kept > note")
        (site.b.disk / "only-a").mkdir()
        site.workers[0].stop()
        job, why = sh(run, "cat note", soft=1.1), "no ready shell worker has this run's disk"
        assert f"has not started: {why}" in str(job)
        assert all(
            why in " ".join(site.stack.command(name, "--json").stdout.split()) for name in ("ps", "status")
        )
        site.workers[0] = site.stack.worker("shell", host=site.a)
        assert run.wait(job.id, 60).output == "kept\n"


def test_a_server_that_is_never_quiet_is_reached_while_its_worker_drains(site):
    with site.client.start_run(site.volume) as run:
        server = sh(run, f"{SERVER} & while echo $((++n)); do sleep 0.2; done", until="Serving")
        [worker] = (each for each in site.workers if each.name == server.worker)
        worker.send(signal.SIGTERM)
        until(lambda: json.loads(site.stack.redis.hget(key("workers"), worker.name)).get("draining"))
        assert sh(run, "true", soft=60).worker == worker.name
        assert sh(run, VISIT, soft=60).status == "succeeded"
