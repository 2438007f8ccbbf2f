"""Reads the samples of latency, silence and looping that the finish script records."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from reprieve_policies.activity.loops import SHORTEST_LEARNED_LOOP
from reprieve_policies.activity.silence import usual_silence
from reprieve_policies.limits.baseline import WINDOW, Baseline, choose_baseline
from reprieve_policies.limits.rules import Policy
from reprieve_scheduler.ledger.store import Ledger

_REUSE_FOR = 1.0
_MOST_CACHED = 4096


@dataclass(frozen=True)
class History:
    tool: str
    key: str
    samples: int
    baseline: Baseline | None


@dataclass(frozen=True, slots=True)
class Learned:
    baseline: Baseline | None = None
    silence: float = 0
    loop: float = 0


def _prefix(tenant: str | None) -> str:
    return f"@{tenant}/" if tenant else ""


def _names(tool: str, key: str, workspace_hash: str) -> list[str]:
    """Narrowest first. A tool without keys has no middle level."""
    return [f"{tool}|{key}|{workspace_hash}", f"{tool}|{key}" if key else "", tool]


def _choose(policy: Policy, stored: dict[str, list[float]], names: list[str]) -> Baseline | None:
    return choose_baseline(policy, *(stored.get(name, []) for name in names))


def _usual(stored: dict[str, list[float]], names: list[str]) -> float:
    return usual_silence(next((stored[name][-WINDOW:] for name in names if stored.get(name)), []))


class LatencyStore:
    def __init__(self) -> None:
        self._settled: dict[tuple[str, ...], tuple[float, Learned]] = {}

    async def learned(
        self, ledger: Ledger, policy: Policy, tool: str, key: str, workspace_hash: str, tenant: str | None
    ) -> Learned:
        tool = _prefix(tenant) + tool
        question = (policy, tool, key, workspace_hash)
        if (cached := self._settled.get(question)) and time.monotonic() < cached[0]:
            return cached[1]
        names = _names(tool, key, workspace_hash)
        scopes = [names[0], f"{tool}|{key}"] if policy == "activity" else []
        silences, loops = ([f"{scope}|{series}" for scope in scopes] for series in ("silence", "loop"))
        stored = await ledger.read_latency(names + silences)
        # Only a key with slow calls can have looped, so a quick one is spared this reading.
        if loops and max(stored[names[0]] + stored.get(names[1], []), default=0) >= SHORTEST_LEARNED_LOOP:
            stored |= await ledger.read_latency(loops)
        learned = Learned(_choose(policy, stored, names), _usual(stored, silences), _usual(stored, loops))
        # One more sample barely moves a full window, so a busy key saves the round trip.
        if len(stored[names[0]]) >= WINDOW:
            if len(self._settled) >= _MOST_CACHED:
                self._settled.clear()
            self._settled[question] = (time.monotonic() + _REUSE_FOR, learned)
        return learned

    async def histories(
        self, ledger: Ledger, policy_for: Callable[[str], Policy], workspace_hash: str, tenant: str | None
    ) -> Iterator[History]:
        """The tenant's tools and keys on record, with the baseline that a call in that workspace gets."""
        prefix = _prefix(tenant)
        stored = {
            name.removeprefix(prefix): samples
            for name, samples in (await ledger.read_latency()).items()
            if (name.startswith(prefix) if tenant else not name.startswith("@"))
        }
        found = set()
        for name in stored:
            tool, _, key = name.partition("|")
            if "|" not in key:
                found.add((tool, key, min(WINDOW, len(stored[name]))))
        return (
            History(tool, key, samples, _choose(policy_for(tool), stored, _names(tool, key, workspace_hash)))
            for tool, key, samples in sorted(found)
        )
