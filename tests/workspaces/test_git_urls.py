"""Every URL here leads to this test's own server. It is allowed as 127.0.0.1, and not as localhost."""

import subprocess
from pathlib import Path

import pytest

from reprieve import UsageError
from reprieve_scheduler.settings.sections import WebSettings
from reprieve_workers.executors.workspaces.cloning import _remote
from tests.support.cluster import free_port, until
from tests.support.repositories import LOGIN, git, make_repository, serving


@pytest.fixture(scope="module")
def origin(tmp_path_factory):
    project = make_repository(tmp_path_factory.mktemp("served") / "project")
    with serving(project.parent) as server:
        server.project = project
        yield server


@pytest.mark.parametrize("ref", ["side", "first", "refs/pull/1/head", "a commit"])
def test_any_kind_of_ref(client, origin, ref):
    commit = git(origin.project, "rev-parse", ref.replace("a commit", "side"))
    source = {"git": f"http://{origin.address}/project", "ref": ref.replace("a commit", commit[:10])}
    with client.start_run(source=source) as run:
        assert git(run.workspace, "rev-parse", "HEAD") == commit
        assert (git(run.workspace, "status", "--porcelain"), run.diff()) == ("", b"")


def test_a_login_is_used_and_kept_nowhere(shared, client, origin):
    password, url = LOGIN.partition(":")[2], f"{origin.address}/private/project"
    with client.start_run(source={"git": f"http://{LOGIN}@{url}"}) as run:
        assert git(run.workspace, "remote", "get-url", "origin") == f"http://{url}"
        files = [each for each in Path(run.workspace).parent.rglob("*") if each.is_file()]
        assert not [each for each in files if password.encode() in each.read_bytes()]
        stored = [shared.redis.get(f"reprieve:v1:{kind}:{run.id}") for kind in ("run", "workspace")]
        assert password not in str([*stored, shared.redis.hgetall(f"reprieve:v1:run:{run.id}:store")])
    for login, message in (
        ("", "needs a login"),
        (f"{LOGIN}x@", "Authentication failed"),
        (f"{LOGIN}/x@", "%2F"),
    ):
        with pytest.raises(UsageError, match=message) as refusal:
            client.start_run(source={"git": f"http://{login}{url}"})
        assert password not in str(refusal.value)


def test_a_redirect_is_followed_only_to_an_allowed_host(client, origin):
    with client.start_run(source={"git": f"http://{origin.address}/moved/127.0.0.1/project"}) as run:
        assert run.download("hello.txt") == b"hello\n"
    with pytest.raises(UsageError, match=r"web\.allow_hosts"):
        client.start_run(source={"git": f"http://{origin.address}/moved/localhost/project"})
    assert "localhost" not in origin.hosts


@pytest.mark.parametrize("scheme", ["http", "https", "git", "ssh"])
def test_each_transport_obeys_the_rules_for_hosts(client, origin, scheme):
    with pytest.raises(UsageError, match=r"add 'localhost' to web\.allow_hosts"):
        client.start_run(source={"git": f"{scheme}://localhost:{origin.server_port}/project"})
    assert "localhost" not in origin.hosts


@pytest.mark.parametrize("url", ["ext::true", "ftp://{}/project"])
def test_other_transports_are_refused(client, origin, url):
    with pytest.raises(UsageError, match="must start with https://"):
        client.start_run(source={"git": url.format(origin.address)})


def test_git_connects_to_the_address_that_was_checked(origin):
    remote = _remote(
        f"http://localhost:{origin.server_port}/x", WebSettings(allow_hosts=["localhost"]), False
    )
    (pin,) = (each for each in remote.config if each.startswith("http.curloptResolve"))
    assert f"=localhost:{origin.server_port}:" in pin
    assert "127.0.0.1" in pin


def test_gits_own_protocol(client, origin):
    port, root = free_port(), origin.project.parent
    program = Path(git(root, "--exec-path"), "git-daemon")
    options = ["--listen=127.0.0.1", f"--port={port}", "--export-all", f"--base-path={root}", "--verbose"]
    with subprocess.Popen([program, *options], stderr=subprocess.PIPE) as daemon:
        try:
            until(lambda: b"Ready" in daemon.stderr.readline())
            with client.start_run(source={"git": f"git://127.0.0.1:{port}/project"}) as run:
                assert run.download("hello.txt") == b"hello\n"
        finally:
            daemon.kill()
