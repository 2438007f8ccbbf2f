"""What Redis says of its own state."""

from contextlib import suppress

from reprieve_scheduler.errors import Unreachable
from reprieve_scheduler.redis.link import Link

_NEARLY_FULL = 0.9


async def read_info(link: Link) -> dict[str, str]:
    """Empty for an ACL user who is not allowed INFO."""
    with suppress(Unreachable):
        return dict(line.partition(":")[::2] for line in (await link.require("INFO")).decode().splitlines())
    return {}


def troubles(info: dict[str, str], replicas_wanted: int) -> list[str]:
    """What keeps calls from running, or soon will."""
    found = []
    most = int(info.get("maxmemory", 0))
    # Redis leaves its replication and AOF buffers out of the count.
    used = int(info.get("used_memory", 0)) - int(info.get("mem_not_counted_for_evict", 0))
    if most and used >= most * _NEARLY_FULL:
        state = "out of memory, and refuses new calls" if used >= most else "nearly out of memory"
        found.append(
            f"Redis is {state} ({used / 2**20:.1f} of {most / 2**20:.1f} MB): "
            "raise its maxmemory, or lower Reprieve's retention"
        )
    online = sum("state=online" in value for name, value in info.items() if name.startswith("slave"))
    if info and online < replicas_wanted:
        found.append(
            f"Redis has {online} of the {replicas_wanted} replicas that redis_replicas asks for, "
            "so only idempotent tools start: add a replica"
        )
    return found
