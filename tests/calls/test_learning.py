import pytest

from tests.support.cluster import Cluster
from tests.support.gates import sh


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    rules = {"categories": {"default": {"outliers": True}, "billing": {"soft": 33}}}
    tools = {"mirr*": {"category": "billing", "hard": "2m"}, "add": {"soft": 7}}
    with Cluster(tmp_path_factory.mktemp("learning"), **rules, tools=tools) as stack:
        stack.worker()
        yield stack


@pytest.fixture
def run(stack, tmp_path):
    # The agent is given none of the rules.
    with stack.client(categories={}, tools={}).start_run(tmp_path) as run:
        yield run


def samples(stack, name):
    return [float(sample) for sample in stack.redis.lrange(f"reprieve:v1:latency:{name}", 0, -1)]


def test_limits_are_learned_from_three_samples_and_shared_by_agents(stack, run, tmp_path):
    limits = [run.call("noop").limits for _ in range(3)]
    assert {(limit.soft, limit.hard) for limit in limits} == {(50, 1200)}
    with stack.client().start_run(tmp_path.parent) as other:
        learned = other.call("noop").limits
    assert learned.soft == 15 and learned.hard == 1200 and "learned" in learned.reason


def test_a_call_far_slower_than_its_history_completes_and_is_flagged(stack, run):
    for _ in range(100):
        run.call("nap", {"seconds": 0.005, "name": "usually quick"})
    first = run.call("nap", {"seconds": 2.5, "name": "usually quick"}, max_soft=2)
    done = run.wait(first.id, 30)
    assert first.promoted and (done.status, done.outlier) == ("succeeded", True)
    assert "slower than usual" in str(done)
    assert samples(stack, "nap|usually quick")[-1] >= 2.5


def test_only_calls_that_did_their_work_are_samples(stack, run):
    sh(run, "sleep 600", hard=0.2)
    run.cancel(sh(run, "sleep 600", background=True).id)
    sh(run, "sleep --no-such-flag")
    assert samples(stack, "shell|sleep") == []
    sh(run, "cd . && A=1 sleep 1.1; false")
    assert len(samples(stack, "shell|sleep")) == 1


def test_workers_own_categories_and_tool_limits(run):
    mapped = run.call("mirror", {"point": {"x": 1, "y": 2}})
    assert (mapped.category, mapped.limits.soft, mapped.limits.hard) == ("billing", 33, 120)
    assert run.call("add", {"a": 1}).limits.soft == 7
    assert run.call("add", {"a": 1}, soft="9s").limits.soft == 9
