import json

from reprieve import Budget
from tests.support.gates import running, sh


def test_a_run_that_waited_under_a_limit_is_not_told_to_add_workers(cluster):
    stack = cluster(tools={"shell": {"concurrency": 1}})
    stack.worker("shell")
    client = stack.client()
    holder = client.start_run(stack.folder)
    running(holder, sh(holder, "sleep 600", background=True))
    with client.start_run(stack.folder, budget=Budget(wall=3, reserve=0)) as run:
        assert sh(run, "true").expiry.clock == "run_wall_clock"

    [found] = json.loads(stack.command("report", "--json").stdout)["diagnoses"]
    assert (found["run"], found["diagnosis"]) == (run.id, "held by a limit")
    assert "shell is limited to 1 at once (concurrency)" in found["evidence"]
