"""Owned workspaces on two hosts that share no disk, but only Redis and the store."""

import re
import signal
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from chaos.workspaces import check_owned_workspaces
from reprieve import UsageError
from tests.support.cluster import ROOT, Cluster, run_to_end, until
from tests.support.hosts import Host, can_make_hosts
from tests.support.repositories import git, make_repository

pytestmark = pytest.mark.skipif(not can_make_hosts(), reason="unshare cannot make namespaces here")

EMPTY = {"empty": True}
AGENT = r"""printf "caf\xe9 $ATTEMPT\r\n" >> dos.txt; printf "\0\xff$ATTEMPT" > binary; rm hello.txt
touch ignored; export CHEAT=1"""


class Site(ExitStack):
    def __init__(self, top):
        super().__init__()
        self.top = top
        for name in ("own", "a", "b", "roots"):
            (top / name).mkdir()
        self.hosts = {name: self.enter_context(Host(top / name, top / "own")) for name in "ab"}
        self.workspaces = {"folder": top / "own", "store": top / "store"}
        settings = {"workspace_roots": [top / "roots"], "workspaces": self.workspaces, "lost_after": 2}
        self.stack = self.enter_context(Cluster(top, for_hosts=True, **settings))
        self.client = self.stack.client()

    def start(self, host, *categories, wait=True, **workspaces):
        own = self.workspaces | workspaces
        return self.stack.worker(*categories, host=self.hosts[host], wait=wait, workspaces=own)

    def hosts_of(self, run):
        return "".join(name for name in "ab" if (self.top / name / run.id).exists())


@pytest.fixture
def site(tmp_path):
    with Site(tmp_path) as made:
        yield made


def sh(run, command):
    return run.call("shell", {"command": command})


def test_the_example(site):
    names = {worker.name for worker in [site.start(host, "shell", wait=False) for host in "ab"]}
    project, example = make_repository(site.top / "roots/project"), ROOT / "examples/five_agents.py"
    tests = 'test ! -e ignored -a -z "$CHEAT" && ! grep -q " 3" dos.txt && test -e binary'
    done = run_to_end([sys.executable, example, project, tests, AGENT], site.top, site.stack.environment())
    graded = sorted(re.findall(r"attempt (\d) on (\S+): (\w+)", done.stdout))
    assert [verdict for *_, verdict in graded] == ["passed", "passed", "failed", "passed", "passed"], (
        done.stderr
    )
    assert {worker for _, worker, _ in graded} == names
    for number in range(1, 6):
        git(project, "apply", site.top / f"attempt-{number}.patch")
        assert {file.name: file.read_bytes() for file in project.glob("[!.]*")} == {
            "dos.txt": b"one\r\ntwo\r\ncaf\xe9 %d\r\n" % number,
            "binary": b"\0\xff%d" % number,
        }
        git(project, "stash", "--include-untracked")
    until(lambda: not list(site.top.glob("[ab]/*")))
    assert len(example.read_text().splitlines()) < 40


def test_hosts_that_drain_and_die_under_load(tmp_path):
    assert check_owned_workspaces(seed=1, folder=tmp_path, runs=4, rounds=1) == []


def test_only_a_disks_last_worker_saves_and_only_a_disk_with_the_tools_is_chosen(site):
    with pytest.raises(UsageError, match="no ready worker can hold a workspace"):
        site.client.start_run(source=EMPTY)
    workers = [
        site.start(*each, wait=False) for each in (("a", "shell"), ("a", "file"), ("b", "shell", "web"))
    ]
    shell, files, _ = (worker for worker in workers if worker.name)
    run, closed, busy = (site.client.start_run(source=EMPTY) for _ in range(3))
    assert {site.hosts_of(each) for each in (run, closed, busy)} == {"a"}
    # A tool that touches no files runs on any disk. This one answers without sending anything.
    assert "must start with http" in busy.call("web_fetch", {"url": "ftp://localhost/"}).error
    sh(run, "echo one > file; export KEPT=yes")
    job = busy.call(
        "shell", {"command": "echo begun; until [ -e go ]; do sleep 0.1; done; touch last"}, until="begun"
    )
    files.stop(signal.SIGTERM)
    assert "is saved" not in files.log

    shell.send(signal.SIGTERM)
    # An idle run does not wait for another's job.
    until(lambda: sh(run, "true").worker != shell.name)
    assert sh(run, "cat file; echo $KEPT").output == "one\nyes\n"
    until(lambda: site.hosts_of(run) == "b")
    assert b"+one\n" in run.diff()
    (site.top / "a" / busy.id / "work/go").touch()
    assert busy.wait(job.id).status == "succeeded"
    assert shell.process.wait(30) == 0
    assert sh(busy, "ls").output.split() == ["go", "last"]

    closed.close()
    assert site.hosts_of(closed) == "a"
    (site.top / "a" / ("0" * 12)).mkdir()  # Another installation's.
    site.start("a", "shell")
    until(lambda: [each.name for each in (site.top / "a").iterdir()] == ["0" * 12])


def test_a_store_that_fails_or_is_not_shared_loses_nothing(site):
    (broken := site.top / "broken").touch()
    first = site.start("a", "shell", store=broken / "store")
    run, abandoned = (
        client.start_run(source=EMPTY) for client in (site.client, site.stack.client(abandon_after=1))
    )
    for each in (run, abandoned):
        sh(each, "echo precious > file")
    abandoned.detach()
    first.until_logged(f"run {abandoned.id} stays in .*workspaces.store")
    site.start("b", "shell")
    assert first.stop(signal.SIGTERM) == 0
    ended = run.wait(sh(run, "true").id)
    assert ended.status in ("lost", "refused")
    assert "has no worker, and the workspace has no snapshot" in ended.error

    second = site.start("a", "shell", store=site.top / "unshared")
    assert sh(run, "cat file").output == "precious\n"
    with site.client.attach(abandoned.id) as closed:
        assert Path(site.top, "unshared/snapshots", closed.snapshot()).exists()
    second.stop(signal.SIGTERM)
    refused = sh(run, "cat file")
    assert refused.status == "refused"
    assert "give the hosts one workspaces.store" in refused.error

    site.start("a", "shell")
    assert sh(run, "cat file").output == "precious\n"
