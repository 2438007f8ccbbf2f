"""The two formats never mix: whoever meets the other one is told, and changes nothing."""

import signal
from functools import partial

import pytest

from compat.versions import FIRST, TODAY
from tests.support.cluster import until
from tests.support.proxy import Proxy

COMMANDS = ("call shell command=true", "run start", "jobs", "status", "tools", "limits", "report")


def contents(store):
    return {key: store.redis.dump(key) for key in store.redis.keys("reprieve*")}


def refusals(store):
    return store.redis.info("commandstats")["cmdstat_evalsha"]["failed_calls"]


def assert_all_refused(project, store, version, commands, exit_code, advice):
    for key in store.redis.keys("reprieve*"):
        store.redis.persist(key)  # Some last only a few seconds.
    before = contents(store)
    for command in commands:
        done = project.attempt(version / "reprieve", *command.split())
        assert done.returncode == exit_code and advice in " ".join(done.stderr.split()), done
    assert contents(store) == before


def test_a_new_client_leaves_old_data_alone(project, store, release):
    worker = project.worker(release, "shell")
    project.cli(release, "call", "shell", "command=true")
    worker.stop(signal.SIGTERM)
    assert_all_refused(project, store, TODAY, COMMANDS, 3, "start one of this release")


def test_an_old_client_or_worker_leaves_new_data_alone(project, store, release):
    worker = project.worker(TODAY, "shell")
    project.cli(TODAY, "call", "shell", "command=true")
    worker.stop(signal.SIGTERM)
    project.cli(TODAY, "call", "shell", "command=true", "--background")
    assert_all_refused(project, store, release, [*COMMANDS, "worker"], 2, "upgrade Reprieve here")


def test_a_new_worker_waits_until_the_old_one_has_finished_its_job(project, release):
    old = project.worker(release, "shell", drain=600)
    name = old.until_logged(r"(\S+) is ready")[1]
    waiting = partial(project.worker, TODAY, "shell", until=f"waiting for {name} to stop: an older release")
    # deploy/roll finds such a worker unhealthy, stops it, and keeps the old one.
    given_up = waiting()
    if release == FIRST:  # `health` would find a later release's worker alive on this host.
        assert project.attempt(TODAY / "reprieve", "health").returncode != 0
    given_up.stop(signal.SIGTERM)

    new = waiting()
    command = "command=echo begun; until [ -e gate ]; do sleep 0.02; done"
    job = project.cli(release, "call", "shell", command, "--background")
    until(lambda: project.cli(release, "output", job["id"])["text"])
    old.send(signal.SIGTERM)
    until(lambda: [each["state"] for each in project.cli(release, "status")["workers"]] == ["draining"])
    (project.folder / "gate").touch()
    new.until_logged("is ready")
    done = project.cli(TODAY, "wait", job["id"])
    assert (done["status"], done["worker"], old.process.wait(30)) == ("succeeded", name, 0)


@pytest.mark.parametrize("absence", ["frozen", "cut off"])
def test_an_old_worker_that_missed_the_migration_takes_no_call(project, store, release, absence):
    def call(version, command, *flags, **options):
        return project.cli(version, "call", "shell", f"command={command}", *flags, **options)

    with Proxy(store.port) as link:
        url = store.url.replace(f":{store.port}/", f":{link.port}/")
        old = project.worker(release, "shell", redis_url=url, **{} if release == FIRST else {"lost_after": 6})
        in_pinned = "--run=" + project.cli(release, "run", "start", "--pin")["id"]
        call(release, "true", in_pinned)
        old.send(signal.SIGSTOP) if absence == "frozen" else link.cut()
        # Its last request for a message takes one of these along, which then has to be sent again.
        queued = [call(release, f"echo {n} >>ran", "--background") for n in range(2)]
        pinned = call(release, "echo pinned >>ran", "--background", in_pinned)

        new = project.worker(TODAY, "file")
        queued.append(call(TODAY, "echo 2 >>ran", "--background"))
        lost = project.cli(TODAY, "wait", pinned["id"], in_pinned, "--timeout=30", exits=1)
        assert lost["status"] == "lost" and "state" in lost["error"]
        new.stop(signal.SIGTERM)

        before, refused = contents(store), refusals(store)
        old.send(signal.SIGCONT) if absence == "frozen" else link.heal()
        until(lambda: refusals(store) > refused + 2)
        until(
            lambda: any(each["cmd"] == "brpop" and "b" in each["flags"] for each in store.redis.client_list())
        )
        assert contents(store) == before

        project.worker(TODAY, "shell")
        for job in queued:
            assert project.cli(TODAY, "wait", job["id"], "--timeout=30")["status"] == "succeeded"
        assert sorted((project.folder / "ran").read_text().split()) == ["0", "1", "2"]
        assert call(TODAY, "true", in_pinned)["status"] == "succeeded"
        old.stop(signal.SIGKILL)
