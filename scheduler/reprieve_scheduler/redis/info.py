"""What Redis says of its own state."""

import re
from contextlib import suppress

from reprieve_scheduler.errors import Unreachable
from reprieve_scheduler.redis.link import Link

_NEARLY_FULL = 0.9
# A replica reports its offset every second. One that is still loading its copy is online, with no offset.
_IN_STEP = re.compile(r"state=online,offset=[1-9]\d*,lag=[0-2]\b")


async def read_info(link: Link, section: str = "default") -> dict[str, str]:
    """Empty for an ACL user who is not allowed INFO."""
    with suppress(Unreachable):
        lines = (await link.require("INFO", section)).decode().splitlines()
        return dict(line.partition(":")[::2] for line in lines)
    return {}


def replicas_in_step(info: dict[str, str]) -> int:
    return sum(bool(_IN_STEP.search(value)) for name, value in info.items() if name.startswith("slave"))


def eviction(info: dict[str, str]) -> str | None:
    """Every key of ours has a TTL, so the `volatile-*` policies are no safer than the rest."""
    if (policy := info.get("maxmemory_policy", "noeviction")) == "noeviction":
        return None
    return (
        f"Redis's maxmemory-policy is {policy}, so it drops calls and results when it is full: run "
        "`redis-cli CONFIG SET maxmemory-policy noeviction` on it and any replica, "
        "and put that in their redis.conf"
    )


def troubles(info: dict[str, str], replicas_wanted: int | None) -> list[str]:
    """What keeps calls from running, or soon will."""
    found = list(filter(None, [eviction(info)]))
    most = int(info.get("maxmemory", 0))
    # Redis leaves its replication and AOF buffers out of the count.
    used = int(info.get("used_memory", 0)) - int(info.get("mem_not_counted_for_evict", 0))
    if most and used >= most * _NEARLY_FULL:
        state = "out of memory, and refuses new calls" if used >= most else "nearly out of memory"
        found.append(
            f"Redis is {state} ({used / 2**20:.1f} of {most / 2**20:.1f} MB): "
            "raise its maxmemory, or lower Reprieve's retention"
        )
    if info and (online := replicas_in_step(info)) < (replicas_wanted or 0):
        found.append(
            f"Redis has {online} of the {replicas_wanted} replicas that redis_replicas asks for, "
            "so no call is accepted or started: add a replica, or lower that setting"
        )
    return found
