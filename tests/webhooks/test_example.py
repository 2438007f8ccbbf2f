import json
import signal
import sys

from reprieve_scheduler.ledger.keys import key
from tests.support.api_server import TOKEN, serve
from tests.support.cluster import ROOT, Service, clean_environment, free_port, run_to_end
from tests.support.receiver import new_secret

EXAMPLE = [sys.executable, str(ROOT / "examples/woken_agent.py")]


def test_an_agent_exits_while_its_job_runs_and_a_new_process_finishes_the_task(cluster, tmp_path):
    stack, port, secret = cluster(), free_port(), new_secret()
    stack.worker(webhook={"url": f"http://127.0.0.1:{port}", "secret": secret})
    env = clean_environment() | {"REPRIEVE_URL": serve(stack).url, "REPRIEVE_TOKEN": TOKEN}
    receiver = Service([*EXAMPLE, "receive", str(port)], tmp_path, env | {"WEBHOOK_SECRET": secret})
    try:
        command = "until [ -e go ]; do sleep 0.05; done; echo 12 passed"
        started = run_to_end([*EXAMPLE, "start", str(tmp_path), command], tmp_path, env)
        assert started.returncode == 0, started.stderr
        [run] = stack.redis.zrange(key("runs"), 0, -1)
        (tmp_path / "go").touch()
        receiver.until_logged('" 204')
    finally:
        receiver.stop(signal.SIGTERM)
    assert (tmp_path / "report.txt").read_text() == "succeeded, exit code 0\n12 passed\n"
    assert json.loads(stack.redis.get(key("run", run)))["closed_why"] == "by its owner"
