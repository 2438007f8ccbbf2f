from types import SimpleNamespace

import pytest

from chaos.scenario import Scenario
from chaos.timing import callers_held_past_their_soft_limit

FAR, NEAR = 5, 0
SERVER = {"server_killed": 101, "server_back": 106}
REDIS = {"redis_failed_over": 107}


@pytest.mark.parametrize(
    ("agent", "faults", "latest"),
    [(FAR, {}, 104), (FAR, SERVER, 111), (FAR, SERVER | REDIS, 116), (NEAR, SERVER | REDIS, 104)],
)
def test_a_caller_may_wait_for_its_server_and_then_for_redis_but_no_longer(agent, faults, latest):
    def is_held(at):
        journal = [{"event": event, "at": when} for event, when in faults.items()]
        journal.append({"event": "unreachable", "agent": agent, "at": at, "soft": 2, "past_soft": at - 102})
        evidence = SimpleNamespace(
            scenario=Scenario(seed=2), events=lambda *kinds: [e for e in journal if e["event"] in kinds]
        )
        return bool(list(callers_held_past_their_soft_limit(evidence)))

    assert not is_held(latest - 0.1)
    assert is_held(latest + 0.1)
