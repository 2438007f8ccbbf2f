"""The memory and processes that a run may hold on one host, and which call to stop when it holds more."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from reprieve_policies.quantities import format_size

Resource = Literal["memory", "processes"]
RESOURCES: tuple[Resource, ...] = ("processes", "memory")

# What a run can plausibly gain in a second.
_FASTEST_GROWTH = {"memory": 4 * 2**30, "processes": 4000}


@dataclass(frozen=True, slots=True)
class Usage:
    """What a call's processes used."""

    cpu_s: float
    """Seconds of user and system time, over all cores. What it left running counts towards that job."""
    peak_memory: int
    """In bytes. A Python tool's includes its runner, and a command's is an estimate below about 50 MB."""


@dataclass(frozen=True, slots=True)
class Share:
    """How much of one resource some of a run's calls hold."""

    total: int
    largest: int


def combined(shares: Iterable[Share]) -> Share:
    shares = list(shares)
    return Share(sum(each.total for each in shares), max((each.largest for each in shares), default=0))


def must_stop(held: int, run: Share, limit: int) -> bool:
    """Whether a call that holds this much is the one to go. `run` includes it."""
    return run.total > limit and held >= run.largest


def seconds_to_reach(resource: Resource, total: int, limit: int) -> float:
    return (limit - total) / _FASTEST_GROWTH[resource]


def why_stopped(resource: Resource, held: int, total: int, limit: int) -> str:
    if resource == "memory":
        mine, others, most = map(format_size, (held, total - held, limit))
        mine += " of memory"
        cure = "Use less at once: work on the data in pieces, or run fewer things in parallel"
    else:
        mine, others, most = f"{held:,} processes", f"{total - held:,}", f"{limit:,}"
        cure = "Start fewer at once: lower the parallelism, and look for a loop that starts them without end"
    if total == held:
        return (
            f"it was killed for holding {mine}, over the run's limit of {most} (resources.{resource}). {cure}"
        )
    return (
        f"it was killed for holding {mine} while the run's other calls and jobs held {others}, "
        f"together over the run's limit of {most} (resources.{resource}). "
        f"{cure}. Jobs that are no longer needed can be cancelled to make room"
    )
