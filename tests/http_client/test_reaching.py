"""A URL and a token are enough, and a wrong one says so."""

import json
import logging
import ssl
import subprocess
import sys

import pytest
import trustme

from reprieve import Client, NotFound, SettingsError, Unreachable, UsageError
from tests.api.conftest import connect, ok, problem
from tests.http_client.balancer import Balancer, reply
from tests.mcp_server.conftest import over_stdio
from tests.support.api_server import TOKEN
from tests.support.cluster import REPRIEVE, clean_environment, free_port, run_to_end, until
from tests.support.gates import gated, sh


@pytest.fixture
def only_a_url(server):
    return clean_environment() | {"REPRIEVE_URL": server.url, "REPRIEVE_TOKEN": TOKEN}


def tools_of(url, token=TOKEN):
    with Client(url=url, token=token) as client:
        return client.tools()


def test_a_program_loads_neither_celery_nor_the_workers(only_a_url, tmp_path):
    code = """
import sys, reprieve, reprieve.adapters
with reprieve.Client().start_run() as run:
    print(reprieve.adapters.call_tool(run, "shell", {"command": "pwd"}).text.strip())
print({name.partition(".")[0] for name in sys.modules} & {"celery", "kombu", "reprieve_workers"})"""
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, env=only_a_url, capture_output=True, text=True
    )
    assert (done.stdout, done.stderr) == (f"{tmp_path}\nset()\n", "")


def test_the_commands_about_runs_and_calls(only_a_url, shared, tmp_path):
    def reprieve(*words):
        return run_to_end([*REPRIEVE, *words], tmp_path, only_a_url)

    job = json.loads(reprieve("call", "shell", "command=pwd; sleep 99", "--until", "/", "--json").stdout)
    assert job["output"] == f"{tmp_path}\n" and job["id"] in reprieve("ps").stdout
    assert job["run"] in reprieve("run", "list").stdout
    assert reprieve("run", "close").stdout == f"Closed run {job['run']}.\n"
    status = reprieve("status")
    assert status.returncode == 2 and "needs Redis itself" in status.stderr
    only_a_url["REPRIEVE_TOKEN"] = "not-the-right-token"
    assert "does not know this token" in reprieve("tools").stderr
    assert "shell" in reprieve("--redis-url", shared.url, "tools").stdout


@pytest.mark.anyio
async def test_the_mcp_server_starts_no_stack_of_its_own(only_a_url, client, tmp_path):
    async with over_stdio(only_a_url, tmp_path, "--max-wait", "30s") as mcp:
        assert (await mcp.call_tool("shell", {"command": "pwd"})).content[0].text.strip() == str(tmp_path)
        assert [run.agent for run in client.runs() if run.workspace == str(tmp_path)] == ["mcp"]


def test_a_token_whose_url_is_forgotten_runs_nothing_here(only_a_url, shared, tmp_path, monkeypatch):
    with pytest.raises(SettingsError, match="token needs a url"):
        Client(url=None, token=TOKEN)
    monkeypatch.setenv("REPRIEVE_TOKEN", TOKEN)
    with pytest.raises(SettingsError, match="token needs a url"):
        Client()
    with Client(shared.url) as client:
        assert client.tools()
    del only_a_url["REPRIEVE_URL"]
    for command in ("mcp", "jobs", "report"):
        done = run_to_end([*REPRIEVE, command], tmp_path, only_a_url | {"REPRIEVE_REDIS_URL": shared.url})
        assert done.returncode == 2 and "token needs a url" in done.stderr


@pytest.mark.parametrize("form", ["{}/", " {}/v1/\n"])
def test_a_url_and_a_token_as_they_are_pasted(server, form):
    assert tools_of(form.format(server.url), f"Bearer {TOKEN}\n") == tools_of(server.url)


@pytest.mark.parametrize(
    ("url", "token", "cause"),
    [
        ("127.0.0.1:8770", TOKEN, "such as https://"),
        ("redis://:hunter2@127.0.0.1", TOKEN, "setting redis_url"),
        ("http://me:hunter2@127.0.0.1", TOKEN, "leave out its login"),
        ("http://127.0.0.1", None, "url needs a token"),
        ("http://127.0.0.1", f"hunter2\n{TOKEN}", "setting token"),
    ],
)
def test_a_malformed_setting_is_named_and_not_quoted(url, token, cause):
    with pytest.raises(SettingsError, match=cause) as raised:
        Client(url=url, token=token)
    assert "hunter2" not in str(raised.value)


def test_a_wrong_address_is_not_tried_again(server, balancer):
    with pytest.raises(Unreachable, match="check the url"):
        tools_of(f"http://127.0.0.1:{free_port()}")
    with pytest.raises(SettingsError, match="does not speak TLS"):
        tools_of(server.url.replace("http", "https"))
    with pytest.raises(SettingsError, match="404 Not Found, which is not an answer of Reprieve's"):
        tools_of(f"{balancer.url}/elsewhere")
    balancer.fate = lambda _: reply("200 OK", body="<html>Log in</html>")
    with pytest.raises(SettingsError, match="200 OK, which is not an answer of Reprieve's"):
        tools_of(balancer.url)
    assert len(balancer.heads) == 2


def test_a_token_is_neither_logged_nor_sent_on(server, balancer, caplog):
    caplog.set_level(logging.DEBUG)
    with pytest.raises(SettingsError, match="does not know this token"):
        tools_of(server.url, f"{TOKEN}-not")
    with Balancer(server) as elsewhere:
        balancer.fate = lambda _: reply("307 Temporary Redirect", f"Location: {elsewhere.url}/v1/tools\r\n")
        with pytest.raises(SettingsError, match=f"to {elsewhere.url}"):
            tools_of(balancer.url)
    assert not elsewhere.heads and caplog.text and TOKEN not in caplog.text + server.log


def test_a_certificate_must_be_trusted(server, tmp_path, monkeypatch):
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    with Balancer(server, tls=tls) as balancer:
        with pytest.raises(SettingsError, match=r"is not trusted.*SSL_CERT_FILE"):
            tools_of(balancer.url)
        assert not balancer.heads
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "missing.pem"))
        with pytest.raises(SettingsError, match="SSL_CERT_FILE cannot be read"):
            tools_of(balancer.url)
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
        assert tools_of(balancer.url)


def test_a_proxy_of_the_environment_is_not_asked_for_loopback(server, balancer, monkeypatch):
    for name, value in {"http_proxy": balancer.url, "no_proxy": "other.invalid"}.items():
        monkeypatch.setenv(name, value)
    balancer.fate = lambda _: reply("200 OK", body="[]")
    assert tools_of(server.url) and not balancer.heads
    assert tools_of("http://reprieve.invalid") == []
    assert balancer.heads[0].startswith("GET http://reprieve.invalid/v1/tools")


def test_an_id_cannot_name_another_route(far, run):
    job = run.call("shell", gated(), background=True)
    for id in (f"{job.id}/cancel?", "../../../runs", "", "é"):
        with pytest.raises(NotFound):
            far.attach(run.id).wait(id, 0)
    assert not run.get(job.id).done


def test_a_listing_is_whole_however_large(far, run):
    ids = [run.call("letters", {"count": 900_000}, background=True).id for _ in range(7)]
    until(lambda: all(run.get(id).done for id in ids))
    remote = far.attach(run.id)
    assert remote.jobs() == run.jobs() == remote.land().finished


def test_abandon_after_is_at_most_the_servers_own(server, tmp_path):
    with connect(server) as api:
        run = ok(api.post("/runs", json={"workspace": str(tmp_path), "abandon_after": "5m"}))
        assert run["abandon_after"] == ok(api.post(f"/runs/{run['id']}/children"))["abandon_after"] == 300
        api.delete(f"/runs/{run['id']}")
        assert problem(api.post("/runs", json={"abandon_after": "2h"})) == (422, "invalid")
    with (
        Client(url=server.url, token=TOKEN, abandon_after="2h") as far,
        pytest.raises(UsageError, match="3600 s"),
    ):
        far.start_run(tmp_path)


def test_a_redis_url_that_is_an_argument_outranks_a_url_that_is_not(shared, balancer, run, monkeypatch):
    monkeypatch.setenv("REPRIEVE_URL", balancer.url)
    with Client(shared.url) as client:
        assert sh(client.attach(run.id), "echo direct").output == "direct\n" and not balancer.heads
