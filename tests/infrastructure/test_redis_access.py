import os
import re
import signal
import ssl
import subprocess
from urllib.parse import quote

import pytest
from celery import Celery

from reprieve import NotFound, SettingsError, Unreachable
from reprieve.stack.programs import find_redis
from reprieve_workers.runtime.redis_checks import require_recent
from tests.support.cluster import ROOT, Service, free_port, until
from tests.support.gates import sh

AWKWARD = "p@ss/w:rd#?%20é"


def promoted_and_delivered(client, workspace):
    with client.start_run(workspace) as run:
        job = sh(run, "sleep 0.2; env", soft=0.05)
        [done] = run.completions(timeout=30)
        assert (done.id, done.status) == (job.id, "succeeded")
        return done


def test_the_documented_acl_user_suffices_and_its_password_never_shows(cluster, tmp_path):
    stack = cluster()
    rules = re.search(r"ACL SETUSER reprieve on >\S+ (.*)", (ROOT / "docs/redis.md").read_text())[1].split()
    stack.redis.execute_command("ACL", "SETUSER", "reprieve", "on", f">{AWKWARD}", *rules)
    apart = {"redis_url": f"redis://reprieve@127.0.0.1:{stack.port}/3", "redis_password": AWKWARD}
    together = f"redis://reprieve:{quote(AWKWARD, safe='')}@127.0.0.1:{stack.port}/3"
    worker = stack.worker("shell", **apart)
    seen = promoted_and_delivered(stack.client(redis_url=together), tmp_path).output

    stack.redis.client_kill_filter(user="reprieve")
    seen += promoted_and_delivered(stack.client(**apart), tmp_path).output
    # Redis 6.2 counts redis-py's optional CLIENT SETINFO as dangerous. Later ones name the subcommand.
    assert [denial for denial in stack.redis.acl_log() if denial["object"] != "client"] == []
    assert stack.redis.keys() == []
    stack.stop_redis()
    down = stack.command("jobs", redis_url=together)
    worker.until_logged("cannot reach Redis")
    assert down.returncode == 3
    assert "p@ss" not in seen + down.stderr + worker.log and "p%40ss" not in seen + down.stderr + worker.log


@pytest.mark.parametrize("login", ["", ":wrong-password@", "nobody:wrong-password@"])
def test_a_refused_login_says_so(shared, login):
    with pytest.raises(Unreachable, match="refused the login") as raised:
        shared.client(redis_url=f"redis://{login}127.0.0.1:{shared.port}").tools()
    assert "wrong-password" not in str(raised.value)


def test_a_redis_that_is_too_old_is_named():
    require_recent("6.2.0"), require_recent("10.0.1")
    with pytest.raises(SettingsError, match=r"is 6\.0\.16, and Reprieve needs 6\.2"):
        require_recent("6.0.16")


def test_an_id_with_line_breaks_stays_text_in_an_error(shared):
    client = shared.client()
    with pytest.raises(NotFound, match=r"^no run a  \+OK b: check the id"):
        client.attach("a\r\n+OK\tb")
    assert client.tools()


def test_tls_is_verified_both_ways(cluster, tmp_path, request):
    cert, key, port = tmp_path / "cert.pem", tmp_path / "key.pem", free_port()
    subprocess.run(
        "openssl req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=test "
        f"-addext subjectAltName=IP:127.0.0.1 -out {cert} -keyout {key}".split(),
        check=True,
        capture_output=True,
    )
    files = ["--tls-cert-file", cert, "--tls-key-file", key, "--tls-ca-cert-file", cert]
    stack = cluster(redis_options=["--tls-port", str(port), *files])
    base = f"rediss://:{stack.password}@127.0.0.1:{port}"
    options = f"?ssl_ca_certs={cert}&ssl_certfile={cert}&ssl_keyfile={key}"
    worker = stack.worker("shell", redis_url=base + options)
    promoted_and_delivered(stack.client(redis_url=base + options), tmp_path)
    for untrusted in (base, base.replace("127.0.0.1", "localhost") + options):
        with pytest.raises(Unreachable, match="not trusted"):
            stack.client(redis_url=untrusted).tools()

    config, sentinel_port = tmp_path / "sentinel.conf", free_port()
    config.write_text(f"sentinel monitor main 127.0.0.1 {port} 1\n")
    secure = ["--port", "0", "--bind", "127.0.0.1", "--tls-port", str(sentinel_port), *files]
    sentinel = Service([find_redis(), config, "--sentinel", *secure], tmp_path, os.environ)
    request.addfinalizer(lambda: sentinel.stop(signal.SIGKILL))
    sentinel.until_logged(r"\+monitor")
    url = f"sentinels://:{stack.password}@127.0.0.1:{sentinel_port}{options}&master=main"
    worker.stop()
    stack.worker("shell", redis_url=url)
    promoted_and_delivered(stack.client(redis_url=url), tmp_path)


def test_a_worker_refuses_a_redis_that_evicts_and_names_the_cure(cluster):
    careless = cluster(redis_options=["--maxmemory-policy", "volatile-lru", "--appendonly", "no"])
    refused = careless.worker("shell", wait=False)
    cure = refused.until_logged(r"volatile-lru.*`redis-cli (.*?)`|is ready")[1]
    assert cure and refused.process.wait(30) == 2
    careless.redis.execute_command(*cure.split())
    assert "appendonly off" in careless.worker("shell").log


def test_a_redis_in_cluster_mode_is_refused(cluster):
    stack = cluster(redis_options=["--cluster-enabled", "yes"])
    refused = stack.command("worker", redis_url=stack.url.removesuffix("0") + "1")
    assert refused.returncode == 2 and "is in cluster mode" in refused.stderr


def test_another_celery_application_is_noticed_and_cannot_stop_our_workers_by_accident(cluster, shared):
    stack = cluster()
    with Celery(broker=stack.url, set_as_current=False) as other:
        other.send_task("theirs")
        worker = stack.worker("shell")
        assert "another Celery application" in worker.log
        assert "another Celery application" not in shared.shared_worker.log
        until(stack.redis.pubsub_numpat)
        other.control.shutdown()
        other.control.add_consumer("celery")
        worker.until_logged("ignored Celery's add_consumer")
        assert until(lambda: other.control.ping([worker.name])) and stack.redis.llen("celery") == 1
        other.control.shutdown(destination=[worker.name])
        assert worker.process.wait(30) == 0


def test_a_certificate_that_fails_is_given_its_real_cause(cluster, tmp_path, monkeypatch):
    port = free_port()
    for options in (
        "-subj /CN=authority -out ca.pem -keyout ca.key",
        "-subj /CN=other -out other.pem -keyout other.key",
        "-subj /CN=redis -out redis.pem -keyout redis.key -CA ca.pem -CAkey ca.key "
        "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE",
    ):
        command = f"openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes {options}"
        subprocess.run(command.split(), cwd=tmp_path, check=True, capture_output=True)
    files = ["--tls-cert-file", tmp_path / "redis.pem", "--tls-key-file", tmp_path / "redis.key"]
    stack = cluster(redis_options=["--tls-port", str(port), "--tls-auth-clients", "no", *files])
    usual = ssl.create_default_context

    def as_in_python_3_13(**options):
        context = usual(**options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    monkeypatch.setattr(ssl, "create_default_context", as_in_python_3_13)
    for authority, advice in [("ca", "keyUsage=critical"), ("other", "other.pem holds the authority")]:
        with pytest.raises(Unreachable, match=advice):
            stack.client(
                redis_url=f"rediss://127.0.0.1:{port}?ssl_ca_certs={tmp_path}/{authority}.pem"
            ).tools()
