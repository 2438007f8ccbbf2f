"""Every address here is a mock's, in a network namespace that has no route out."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from subprocess import PIPE

import pytest

from reprieve_scheduler.errors import SettingsError
from reprieve_scheduler.settings.sections import SandboxSettings
from reprieve_workers.executors.sandbox import network
from reprieve_workers.executors.sandbox.network import Network
from tests.support.cluster import ROOT, until


class Host:
    """Calls the methods of its namesake in mock_internet.py."""

    def __init__(self, process):
        self.process = process

    def __getattr__(self, method):
        def call(*arguments, **options):
            print(json.dumps([method, arguments, options]), file=self.process.stdin, flush=True)
            ending, result = json.loads(self.process.stdout.readline())
            if ending == "skipped":
                pytest.skip(result)
            assert ending == "returned", result
            return result

        return call

    def reached(self, box, *targets, options=""):
        """The targets at which a mock answers. With no `box`, from the host itself."""
        each = f"(curl -gsfm20 {options} -o /dev/null http://$t && echo $t) &"
        command = f"set -f; (for t in {' '.join(targets)}; do {each} done; wait)"
        found = (self.run_outside(command) if box is None else self.run(box, command)).split()
        return [target for target in targets if target in found]


@pytest.fixture(scope="module", params=[0, 65534], ids=["root", "user"])
def _host(request):
    if os.geteuid() or not all(map(shutil.which, ("bwrap", "slirp4netns", "nft", "ip", "curl"))):
        pytest.skip("needs root, bubblewrap, slirp4netns, nftables, iproute2 and curl")
    apart = ["unshare", "--net", "--mount-proc", "--pid", "--kill-child"]
    if subprocess.run([*apart, "true"]).returncode:
        pytest.skip("needs namespaces")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        command = [*apart, sys.executable, "-m", "tests.sandbox.mock_internet", folder, str(request.param)]
        with subprocess.Popen(command, cwd=ROOT, stdin=PIPE, stdout=PIPE, text=True) as process:
            yield Host(process)


@pytest.fixture
def host(_host):
    yield _host
    _host.close()
    until(lambda: not _host.helpers())


def test_only_the_internet_answers_by_default(host):
    public = ["11.0.0.1", "site.test", "[2600::1]", "[64:ff9b::11.0.0.1]"]
    closed = ["10.0.0.1", "db.test", "10.0.0.53", "169.254.0.1", "[fd12::1]", "[64:ff9b::10.0.0.1]"]
    closed += ["127.0.0.1", "[::1]", "[::ffff:10.0.0.1]", "11.0.0.9", "[2600::9]"]
    host.configure()
    assert host.reached(None, *public, *closed) == public + closed
    box = host.open()
    until(lambda: host.reached(box, "[2600::1]"))
    helpers_names_for_the_host = ["10.254.213.2", "[fd00::2]"]
    assert host.reached(box, *public, *closed, *helpers_names_for_the_host) == public
    assert host.reached(box, "11.0.0.1", "10.0.0.1", options="--interface tap0") == ["11.0.0.1"]
    assert "not permitted" in host.run(box, "nft flush ruleset")


@pytest.mark.parametrize("resolver", ["127.0.0.1", "10.0.0.53"])
def test_other_resolvers(host, resolver):
    host.configure(resolver)
    assert host.run(host.open(), "curl -sm20 site.test") == "11.0.0.1"


def test_proxies_indexes_and_allowed_hosts_open_only_their_ports(host):
    environment = {"PIP_INDEX_URL": "http://me:key@index.test:8080/simple", "https_proxy": "localhost:3128"}
    host.configure(environment=environment, allow_hosts=["db.test:5432", "10.254.0.0/16", "[fd12::7]:80"])
    box = host.open()
    until(lambda: host.reached(box, "[2600::1]"))
    opened = [
        "index.test:8080",
        "127.0.0.1:3128",
        "localhost:3128",
        "db.test:5432",
        "10.254.0.1",
        "[fd12::7]",
    ]
    opened += ["npm.test:8080"]  # What npm says that it uses.
    closed = ["index.test", "npm.test", "127.0.0.1:8080", "db.test:8080", "[fd12::7]:8080", "10.254.213.2"]
    assert host.reached(box, *opened, *closed) == opened


def test_five_runs_serve_on_one_port(host):
    host.configure()
    boxes = [host.open() for _ in range(5)]
    serve = (
        "import socket; s = socket.create_server(('', 3000)); print(flush=True); c = s.accept()[0]; "
        "c.recv(999); c.send(b'HTTP/1.0 200 OK\\n\\nrun {}')"
    )
    for box in boxes:
        host.run(box, f'exec 5< <(/usr/bin/python3 -Sc "{serve.format(box)}"); read <&5')
    assert [host.run(box, "curl -sm20 127.0.0.1:3000") for box in boxes] == [f"run {box}" for box in boxes]
    assert len(host.helpers()) == 5


@pytest.mark.parametrize("is_left", [False, True], ids=["by-its-maker", "after-its-maker"])
def test_a_name_that_moves_is_followed_and_a_helper_that_dies_is_replaced(host, is_left):
    host.move("moving.test", "10.0.1.1")
    host.configure(allow_hosts=["moving.test"])
    box = host.open(is_left)
    host.move("moving.test", "10.0.1.2")
    until(lambda: host.reached(box, "10.0.1.1", "10.0.1.2") == ["10.0.1.2"])
    host.kill_helpers()
    until(lambda: host.reached(box, "11.0.0.1"))


@pytest.mark.parametrize("user", [0, 65534], ids=["as-root", "as-a-user"])
@pytest.mark.parametrize("_host", [0], ids=["root"], indirect=True)
def test_a_worker_with_default_settings(host, user):
    host.start_worker(user)
    assert host.call("a", "curl -s site.test") == "11.0.0.1"
    assert host.call("b", "curl -s $(grep -o 'http.*' ~/.config/pip/pip.conf | head -1)") == "10.0.0.5"
    assert "sandbox.allow_hosts" in host.call("a", "curl -sS db.test")
    assert host.call("a", "curl -s localhost:3000; echo $?") == "7"
    assert len(host.helpers()) == 2
    host.close_run("a")
    until(lambda: len(host.helpers()) == 1)
    host.kill_worker()
    until(lambda: not host.helpers())


def refusal(in_namespaces=True, **settings):
    with pytest.raises(SettingsError) as caught:
        Network(SandboxSettings(**settings), {}, in_namespaces)
    return str(caught.value)


def test_a_worker_that_cannot_enforce_it_names_the_cause_and_the_choices(monkeypatch, tmp_path):
    assert "Landlock alone. To do without, set sandbox.network" in refusal(in_namespaces=False)
    assert not Network(SandboxSettings(network=True), {}, in_namespaces=True).is_private
    assert "allow_hosts needs" in refusal(network=False, allow_hosts=["db.test"])
    monkeypatch.setattr(network, "_PACKAGES", {"absent": "its-package"})
    assert "Install the package its-package" in refusal()
    monkeypatch.setattr(network, "_PACKAGES", {})
    monkeypatch.setattr(network, "_TUN", str(tmp_path / "tun"))
    assert "pass the device to the container" in refusal()


@pytest.mark.parametrize(
    "entry", ["http://a.test", "*.a.test", "a.test:0", "a.test:x", "10.0.0.0/40", "localhost"]
)
def test_an_allowed_host_that_makes_no_sense(entry):
    assert f"sandbox.allow_hosts has {entry!r}" in refusal(allow_hosts=[entry])


def test_a_runs_own_server_is_not_asked_of_the_proxy():
    made = Network(SandboxSettings(network=False), {"HTTP_PROXY": "proxy.test", "NO_PROXY": ".corp"}, True)
    assert made.variables["no_proxy"] == ".corp,localhost,127.0.0.1,::1"
