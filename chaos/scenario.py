"""The size of a trial, and the faults that its seed deals."""

import random
from dataclasses import dataclass, replace

from tests.support.hosts import can_make_hosts

# Each is the name of a method of Faults, and its arguments.
_ONE_OF_EACH = (
    ("kill_worker",),
    ("freeze_worker", 2),
    ("partition_worker", 2),
    ("deploy",),
    ("kill_agents",),
    ("kill_server", 0.5),
    ("kill_receivers", 1),
    ("drop_messages", 10),
    ("repeat_messages", 30),
    ("cut_connections",),
    ("restart_redis", 0.3),
)
_SLOW = (
    ("freeze_worker", 12),
    ("partition_worker", 12),
    ("restart_redis", 5),
    ("freeze_redis", 2.3),
    ("lose_host",),
    ("kill_server", 5),
    ("kill_receivers", 12),
)
_REDIS_FAULTS = ("cut_connections", "restart_redis", "freeze_redis", "fail_over")


@dataclass(frozen=True)
class Scenario:
    seed: int
    calls: int = 50_000
    agents: int = 50
    agent_processes: int = 5
    workers: int = 3
    faults: tuple = _ONE_OF_EACH * 3 + _SLOW * 2
    sandbox: bool = False
    http: bool = True
    """Whether there are agents that have only a URL, and a webhook."""
    sentinel: bool = False
    down_after: float = 4
    """How long Sentinel waits for a dead primary."""
    rough_share: float = 0.4
    """How much of the trial Redis's faults fall in. Some rescues must be timed undisturbed."""
    abandon_after: float = 20
    """Late in a run, killed agents take over 11 s to read the journal and come back."""
    lease: float = 4
    lost_after: float = 30
    drain: float = 15
    patience: float = 60
    """How long things get to settle after the last call is made."""

    @property
    def hosts(self):
        """Sentinel names Redis by an address on this machine's loopback, which no other host can reach."""
        return 2 if can_make_hosts() and not self.sentinel else 1

    def is_far(self, agent):
        """Whether it has only a URL and a token. About a third of each of the workload's fifths do."""
        return self.http and agent // 5 % 3 == 1

    def schedule(self):
        """(calls asked so far, fault, arguments). By progress, not time, so that none misses the load."""
        dice, planned = random.Random(self.seed), []
        rough_from = dice.choice((0.05, 0.9 - self.rough_share))
        for name in dict.fromkeys(fault[0] for fault in self.faults):
            alike = [fault[1:] for fault in self.faults if fault[0] == name]
            dice.shuffle(alike)
            start, span = (rough_from, self.rough_share) if name in _REDIS_FAULTS else (0.05, 0.85)
            for nth, arguments in enumerate(alike):
                share = start + span * (nth + dice.random()) / len(alike)
                planned.append((int(share * self.calls), name, arguments))
        return sorted(planned)


def full(seed, calls):
    """An even seed runs behind Sentinel. Its workers find the primary themselves, so none is cut off.

    Seeds 1 and 4 of every four have the sandbox.
    """
    scenario = Scenario(seed, calls, sandbox=seed % 4 < 2 and can_make_hosts())
    if seed % 2:
        return scenario
    faults = [("fail_over",) if fault[0] == "restart_redis" else fault for fault in scenario.faults]
    return replace(scenario, sentinel=True, faults=tuple(f for f in faults if f[0] != "partition_worker"))


def failovers(seed, count):
    """Nothing but quick failovers, in light traffic."""
    sizes = {"calls": 120 * (count + 2), "agents": 10, "agent_processes": 1, "workers": 2}
    return Scenario(
        seed, **sizes, faults=(("fail_over",),) * count, sentinel=True, down_after=0.2, rough_share=0.8
    )


def short(seed, **changes):
    sizes = {"calls": 400, "agents": 10, "agent_processes": 2, "workers": 2, "abandon_after": 6, "drain": 3}
    return Scenario(seed, **sizes | {"faults": _ONE_OF_EACH} | changes)
