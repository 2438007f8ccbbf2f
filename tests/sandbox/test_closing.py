"""A run's home lasts until its last command has ended, on any of the host's workers, and no longer."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from reprieve_scheduler.ledger.keys import key
from tests.support.cluster import until
from tests.support.hosts import can_make_hosts

# As pre-commit does, it puts work aside in its home, and brings it back when it is stopped.
PUTS_ASIDE = (
    "trap 'touch stopping; until [ -e gate ]; do sleep 0.05; done; cp ~/aside back; exit' TERM; "
    "echo work >~/aside; echo started; sleep 600 & wait"
)


@pytest.mark.parametrize("isolation", ["namespaces", "landlock"])
def test_a_command_keeps_its_home_while_it_tidies_up(cluster, tmp_path_factory, isolation):
    if isolation == "namespaces" and not can_make_hosts():
        pytest.skip("needs user namespaces")
    homes, workspace = map(tmp_path_factory.mktemp, ("homes", "work"))
    sandbox = {"enabled": True, "isolation": isolation, "homes": homes, "network": False}
    stack = cluster(sandbox=sandbox, workspace_roots=[workspace], grace=60)
    stack.worker("edit"), stack.worker("shell")
    run = stack.client().start_run(workspace)
    assert run.call("write_file", {"path": "note", "content": ""}, soft=60).status == "succeeded"
    run.call("shell", {"command": PUTS_ASIDE}, until="started", soft=60)

    def leases():
        return [json.loads(each)["lease_until"] for each in stack.redis.hvals(key("workers"))]

    with ThreadPoolExecutor() as threads:
        threads.submit(run.close)
        until((workspace / "stopping").exists)
        latest = max(leases())
        until(lambda: min(leases()) > latest + 2)  # Both have heard that it is closed.
        (workspace / "gate").touch()
    until(lambda: not any(homes.glob("*/*")))
    until(lambda: all(job.done for job in run.jobs()))
    assert (workspace / "back").read_text() == "work\n"


def test_a_home_goes_though_its_maker_was_replaced_by_a_worker_that_never_used_it(cluster, tmp_path_factory):
    homes, workspace = map(tmp_path_factory.mktemp, ("homes", "work"))
    stack = cluster(sandbox={"enabled": True, "homes": homes, "network": False}, workspace_roots=[workspace])
    stack.worker("edit")
    maker = stack.worker("shell")
    run = stack.client().start_run(workspace)
    assert run.call("shell", {"command": "true"}, soft=60).status == "succeeded"
    maker.stop()
    assert any(homes.glob("*/*"))
    run.close()
    until(lambda: not any(homes.glob("*/*")))
