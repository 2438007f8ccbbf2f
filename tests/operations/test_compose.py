"""No container engine is needed: Compose resolves the file, and each service's command runs as a process."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import httpx
import pytest
import redis

from reprieve import Client
from reprieve_policies.limits.categories import BUILT_IN
from tests.support.cluster import REPRIEVE, ROOT, Service, clean_environment, free_port

pytestmark = pytest.mark.skipif(not shutil.which("docker-compose"), reason="needs docker-compose")

PASSWORDS = {"REPRIEVE_REDIS_PASSWORD": "a/b c#d", "REPRIEVE_FLOWER__PASSWORD": "petals"}


def resolve(variables):
    command = ["docker-compose", "--env-file", os.devnull, "config", "--format", "json"]
    return subprocess.run(command, cwd=ROOT, env=os.environ | variables, capture_output=True, text=True)


@pytest.fixture(scope="module")
def services():
    return json.loads(resolve(PASSWORDS).stdout)["services"]


def test_it_needs_passwords_and_keeps_its_ports_on_loopback(services):
    assert "set it in .env" in resolve({}).stderr
    assert {port["host_ip"] for each in services.values() for port in each.get("ports", ())} == {"127.0.0.1"}
    assert all("healthcheck" in each for each in services.values())
    for category in BUILT_IN:
        assert not {"ports", "container_name"} & set(services[category]), "that would stop it from scaling"


def test_workers_share_a_network_with_redis_alone(services):
    of_workers = {network for category in BUILT_IN for network in services[category]["networks"]}
    assert {name for name, each in services.items() if of_workers & set(each["networks"])} == {
        *BUILT_IN,
        "redis",
    }
    for one, other in [("prometheus", "metrics"), ("metrics", "redis"), ("flower", "redis")]:
        assert set(services[one]["networks"]) & set(services[other]["networks"])
    # Docker publishes no port of a container that has only internal networks.
    assert not any(
        each.get("internal") for each in json.loads(resolve(PASSWORDS).stdout)["networks"].values()
    )


@pytest.mark.parametrize("name", ["REPRIEVE_SANDBOX__ENABLED", "REPRIEVE_SANDBOX__NETWORK"])
def test_the_sandbox_is_left_to_the_settings_unless_the_operator_names_it(services, name):
    assert not services["shell"]["environment"].get(name)
    chosen = json.loads(resolve(PASSWORDS | {name: "true"}).stdout)
    assert chosen["services"]["shell"]["environment"][name] == "true"


def test_only_workers_are_allowed_namespaces_and_only_when_asked(services):
    assert not any("security_opt" in each for each in services.values())
    asked = resolve(PASSWORDS | {"COMPOSE_FILE": "docker-compose.yml:deploy/namespaces.yml"})
    allowed = json.loads(asked.stdout)["services"]
    assert {name for name, each in allowed.items() if "security_opt" in each} == set(BUILT_IN)
    assert allowed["shell"]["environment"].items() > services["shell"]["environment"].items()


def test_the_services_commands_and_health_checks_work_together(services, tmp_path):
    ports = {usual: str(free_port()) for usual in ("6379", "5555", "9464")}
    settings = (ROOT / "deploy/settings/reprieve.toml").read_text()
    (tmp_path / "reprieve.toml").write_text(settings.replace("/workspace", str(tmp_path)))

    def here(text):
        for usual, port in ports.items():
            text = text.replace(usual, port)
        text = text.replace("redis-cli", f"redis-cli -p {ports['6379']}")
        text = re.sub("/var/(tmp|lib)", str(tmp_path / "var"), text)
        return text.replace("//redis:", "//127.0.0.1:").replace("0.0.0.0", "127.0.0.1")

    def environment(name):
        path = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
        variables = {k: here(v) for k, v in services[name]["environment"].items() if v}
        return clean_environment() | path | variables

    def is_healthy(name):
        kind, *check = map(here, services[name]["healthcheck"]["test"])
        return not subprocess.run(check, shell=kind == "CMD-SHELL", env=environment(name)).returncode

    with ExitStack() as cleanup:

        def start(name, *more):
            program, *arguments = map(here, services[name]["command"])
            argv = [*(REPRIEVE if program == "reprieve" else [program]), *arguments, *more]
            service = Service(argv, tmp_path, environment(name))
            cleanup.callback(service.stop, signal.SIGTERM)
            return service

        start("redis", "--port", ports["6379"], "--bind", "127.0.0.1").until_logged("(?i)ready to accept")
        assert is_healthy("redis") and not is_healthy("shell")
        started = [start(name) for name in (*BUILT_IN, "flower", "metrics")]
        for service in started:
            service.until_logged("is ready|http://")
        assert all(map(is_healthy, ("shell", "flower", "metrics")))

        url = f"redis://127.0.0.1:{ports['6379']}"
        with (
            Client(url, redis_password=PASSWORDS["REPRIEVE_REDIS_PASSWORD"]) as client,
            client.start_run(tmp_path) as run,
        ):
            assert run.call("shell", {"command": "echo shared >f"}).worker.startswith("shell-")
            assert run.call("read_file", {"path": "f"}).output == "shared\n"
        with redis.Redis.from_url(url, password=PASSWORDS["REPRIEVE_REDIS_PASSWORD"]) as server:
            assert server.config_get("appendfsync") == {"appendfsync": "always"}
        scraped = httpx.get(f"http://127.0.0.1:{ports['9464']}/metrics").text
        assert all(f'reprieve_workers{{category="{name}"}} 1.0' in scraped for name in BUILT_IN)
        flower = f"http://127.0.0.1:{ports['5555']}/"
        assert [httpx.get(flower, auth=("reprieve", word)).status_code for word in ("x", "petals")] == [
            401,
            200,
        ]
        for service in started:
            service.send(signal.SIGTERM)
        assert {service.process.wait(60) for service in started} == {0}
