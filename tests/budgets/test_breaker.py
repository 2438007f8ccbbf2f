import pytest

from tests.support.cluster import Cluster, until
from tests.support.gates import sh


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("breaker"), breaker={"failures": 2, "cooldown": 2}) as stack:
        stack.worker("shell", "default")
        yield stack


@pytest.fixture
def run(stack, tmp_path):
    with stack.client().start_run(tmp_path) as run:
        yield run


def depend(run, service, reachable):
    return run.call("depend", {"service": service, "reachable": reachable})


def test_transport_failures_open_it_for_every_agent_and_one_success_closes_it(stack, run, tmp_path):
    other = stack.client().start_run(tmp_path)
    assert [depend(run, "billing", False).status for _ in range(2)] == ["failed"] * 2
    refused = depend(other, "billing", True)
    assert (refused.status, refused.expiry.clock) == ("refused", "breaker:depend:billing")
    assert 0 < refused.retry_after_s <= 2 and "retry in" in str(refused)
    assert depend(other, "search", True).status == "succeeded"
    until(lambda: depend(other, "billing", True).status == "succeeded", every=0.1)
    assert [depend(run, "billing", reachable).status for reachable in (False, True)] == [
        "failed",
        "succeeded",
    ]


def test_timeouts_open_it_and_only_one_probe_goes_through(run):
    for _ in range(2):
        assert sh(run, "sleep 600", hard=0.3).status == "timed_out"
    assert sh(run, "sleep 0").expiry.clock == "breaker:shell:sleep"
    assert sh(run, "echo fine").status == "succeeded"
    probe = until(
        lambda: (job := sh(run, "sleep 600", background=True)).status != "refused" and job, every=0.1
    )
    assert sh(run, "sleep 0").status == "refused"
    run.cancel(probe.id)
    assert sh(run, "sleep 0").status == "succeeded"


def test_a_failing_command_or_a_bad_argument_never_opens_it(run):
    for _ in range(4):
        assert sh(run, "false").status == "failed"
        assert run.call("add", {"a": "x"}).expiry is None
    assert run.call("add", {"a": 1}).status == "succeeded"
