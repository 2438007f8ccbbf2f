import pytest

from tests.support.cluster import Cluster, until
from tests.support.gates import sh


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    settings = {"breaker": {"failures": 2, "cooldown": 2}, "tools": {"nap": {"hard": 1}}}
    with Cluster(tmp_path_factory.mktemp("breaker"), **settings) as stack:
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


def nap(run, seconds, name="slow", **options):
    return run.call("nap", {"seconds": seconds, "name": name}, **options)


def test_timeouts_open_it_and_only_one_probe_goes_through(run):
    for _ in range(2):
        assert nap(run, 600).status == "timed_out"
    assert nap(run, 0).expiry.clock == "breaker:nap:slow"
    assert nap(run, 0, "other", hard=60).status == "succeeded"
    probe = until(
        lambda: (job := nap(run, 600, background=True, hard=60)).status != "refused" and job, every=0.1
    )
    assert nap(run, 0).status == "refused"
    run.cancel(probe.id)
    assert nap(run, 0, hard=60).status == "succeeded"


@pytest.mark.parametrize(
    "limits",
    [
        {"hard": 0.3},
        {"idle": 0.3},
        {"soft": 0.3, "on_soft": "kill"},
        {"soft": 0.3, "on_soft": "kill", "max_soft": 0.1},
    ],
    ids=str,
)
def test_a_callers_own_limit_never_opens_it(run, limits):
    for _ in range(3):
        assert run.wait(sh(run, "sleep 600", **limits).id, 30).status == "timed_out"


def test_a_hang_by_the_callers_own_soft_limit_never_opens_it(stack, tmp_path):
    for _ in range(3):
        with stack.client().start_run(tmp_path) as run:
            job = sh(run, "sleep 600", soft=0.1)
            until(lambda job=job, run=run: (run.get(job.id).quiet_s or 0) > 0.6)
            assert [call.status for call in run.land().unfinished] == ["cancelled"]


def test_a_failing_command_or_a_bad_argument_never_opens_it(run):
    for _ in range(4):
        assert sh(run, "false").status == "failed"
        assert run.call("add", {"a": "x"}).expiry is None
    assert run.call("add", {"a": 1}).status == "succeeded"
