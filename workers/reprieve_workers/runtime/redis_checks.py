"""Refuses a Redis that is too old, and warns of one that could drop what it has accepted."""

import logging
from contextlib import suppress

from reprieve_scheduler.errors import SettingsError, Unreachable
from reprieve_scheduler.ledger.store import Ledger

log = logging.getLogger("reprieve.worker")


def require_recent(version: str) -> None:
    if [int(part) for part in version.split(".")[:2]] < [6, 2]:
        raise SettingsError(f"this Redis is {version}, and Reprieve needs 6.2 or later: upgrade it")


async def check_redis(ledger: Ledger) -> None:
    await ledger.read_catalog()  # Fails clearly if Redis is away, or holds a newer format.
    with suppress(Unreachable):  # An ACL user may not be allowed INFO.
        lines = (await ledger.command("INFO")).decode().splitlines()
        info = dict(line.partition(":")[::2] for line in lines)
        require_recent(info["redis_version"])
        if info.get("maxmemory_policy", "noeviction") != "noeviction":
            log.warning(
                "Redis's maxmemory-policy is %s, so it may evict calls and results when full "
                "(every key of ours has a TTL): set it to noeviction",
                info["maxmemory_policy"],
            )
        if info.get("aof_enabled") == "0":
            log.warning("Redis has appendonly off, so a restart loses recent calls and may run some twice")
