"""A run's own workspace on one machine, over both backends."""

import json
from pathlib import Path

import pytest

from reprieve import Budget, NotFound, RunClosed, UsageError
from tests.api.conftest import connect, ok, problem
from tests.support.cluster import until
from tests.support.repositories import git, make_repository

EMPTY = {"empty": True}


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    return make_repository(tmp_path_factory.mktemp("owned") / "project")


def sh(run, command):
    outcome = run.call("shell", {"command": command})
    assert outcome.status == "succeeded", outcome
    return outcome.output.strip()


def test_a_clone_is_the_familys_alone_and_goes_when_it_closes(client, repository):
    with client.start_run(source={"git": repository, "ref": "side"}) as run:
        assert sh(run, "git branch --show-current; git remote get-url origin").split() == [
            "side",
            str(repository),
        ]
        with run.child() as child:
            sh(child, "echo more >> hello.txt")
            assert b"+more\n" in child.diff()
        assert "more" in run.call("read_file", {"path": "hello.txt"}).output
        with client.start_run(run.workspace) as intruder:
            assert "lies among the runs' own workspaces" in intruder.call("shell", {"command": "ls"}).error
    until(lambda: not Path(run.workspace).parent.exists())
    assert git(repository, "status", "--porcelain") == ""
    with pytest.raises(RunClosed):
        client.attach(run.id).snapshot()


def test_snapshots_restore_and_fork_files_and_shell_state(client):
    with client.start_run(source=EMPTY) as run:
        sh(run, "mkdir sub; cd sub; echo one > file; export HERE=$PWD; greet() { echo hi; }")
        first = run.snapshot()
        sh(run, "echo two > file; touch later; cd ..; export HERE=gone LATER=1; unset -f greet")
        assert b"-one\n+two\n" in run.diff(since=first)
        with client.start_run(source={"snapshot": first}) as fork:
            assert fork.diff() == b""
            run.restore(first)
            for each in (run, fork):
                said = sh(each, "greet; ls; cat file; echo $PWD $HERE $LATER").split()
                assert said == ["hi", "file", "one", *[f"{each.workspace}/sub"] * 2]
        assert b"+one\n" in run.diff()  # Its source is still the empty folder.
        with pytest.raises(NotFound, match="there is no snapshot"):
            run.restore("snap-" + "0" * 24)
        assert run.download("sub/file") == b"one\n"


def test_work_can_be_collected_and_resumed_after_the_budget_is_spent(client, repository):
    with client.start_run(source={"git": repository}, budget=Budget(tokens=100)) as run:
        sh(run, "echo half done > notes; export STEP=2")
        run.spend(100)
        assert run.exec(["true"]).outcome.status == "refused"
        run.land()
        assert b"+half done\n" in (patch := run.diff())
        with client.start_run(resume=run.id) as while_open:
            assert while_open.diff() == patch
    with client.start_run(resume=run.id) as resumed:
        assert (sh(resumed, "echo $STEP"), resumed.diff()) == ("2", patch)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("https://example.test/a.git", "source is a dict"),
        ({"gti": "x"}, "did you mean git"),
        ({"git": "x", "empty": True}, "must name one thing"),
        ({"empty": False}, "must name one thing"),
        ({"git": "x", "ref": "--force"}, "does not start with -"),
        ({"snapshot": "yesterday"}, "not a snapshot's id"),
        ({"git": "/no/such/folder"}, "no git repository"),
    ],
)
def test_a_bad_source_says_why_and_leaves_no_run(client, source, message):
    with pytest.raises(UsageError, match=message):
        client.start_run(source=source, agent="bad-source")
    assert not [run for run in client.runs() if run.agent == "bad-source"]


def test_misuse(client, run, repository, tmp_path):
    with pytest.raises(UsageError, match="does not own its workspace"):
        run.diff()
    with pytest.raises(UsageError, match="leave out one"):
        client.start_run(tmp_path, source=EMPTY)
    with pytest.raises(UsageError, match="no branch, tag or commit nowhere"):
        client.start_run(source={"git": repository, "ref": "nowhere"})
    with client.start_run(source=EMPTY, name="twice") as first:
        assert client.start_run(source=EMPTY, name="twice").workspace == first.workspace
        with pytest.raises(UsageError, match="another source"):
            client.start_run(source={"git": repository}, name="twice")


@pytest.mark.redis_only
def test_an_abandoned_workspace_is_saved_and_its_owner_learns_where(shared, client):
    run = shared.client(abandon_after=1).start_run(source=EMPTY)
    run.upload("work", b"a day's")
    run.detach()
    until(lambda: not Path(run.workspace).exists())
    saved = client.attach(run.id).snapshot()
    with pytest.raises(RunClosed, match=f"abandoned.*saved as snapshot {saved}"):
        run.call("shell", {"command": "true"})
    with client.start_run(source={"snapshot": saved}) as again:
        assert again.download("work") == b"a day's"


@pytest.mark.redis_only
def test_latency_is_learned_by_source(shared, client, repository):
    for ref in ("main", "side"):
        with client.start_run(source={"git": repository, "ref": ref}) as run:
            sh(run, "nproc")
    learned = shared.redis.keys("reprieve:v1:latency:shell|nproc|????????????")
    assert len(learned) == 1


@pytest.mark.redis_only
def test_the_commands(shared, client, repository):
    id = shared.command("run", "start", "--git", ".", "--ref", "first", cwd=repository).stdout.strip()
    saved = shared.command("run", "snapshot", id).stdout.strip()
    client.attach(id).upload("new", b"text\n")
    assert "+text\n" in shared.command("run", "diff", id, "--since", saved).stdout
    assert shared.command("run", "restore", id, saved).returncode == 0
    assert client.attach(id).diff() == b""
    assert f"at first; latest snapshot: {saved}" in shared.command("run", "show", id).stdout
    assert json.loads(shared.command("run", "close", id, "--json").stdout)["owned"]["state"] == "deleted"


@pytest.mark.redis_only
def test_the_routes(server):
    with connect(server) as http:
        assert problem(http.post("/runs", json={"source": {"snapshot": "snap-" + "0" * 24}})) == (
            404,
            "not_found",
        )
        path = f"/runs/{ok(http.post('/runs', json={'source': EMPTY}))['id']}"
        saved = ok(http.post(f"{path}/snapshots"))["id"]
        http.put(f"{path}/files", params={"path": "new"}, content=b"text\n")
        assert b"+text\n" in http.get(f"{path}/diff", params={"since": saved}).content
        assert http.put(f"{path}/workspace", json={"snapshot": saved}).status_code == 204
        assert http.get(f"{path}/diff").content == b""
        assert ok(http.delete(path))["owned"] == {"source": "empty", "snapshot": saved, "state": "deleted"}
