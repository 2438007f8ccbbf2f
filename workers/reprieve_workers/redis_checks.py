"""Warns at start-up about a Redis that could drop what it has accepted."""

import logging
from contextlib import suppress

from reprieve_scheduler.errors import Unreachable
from reprieve_scheduler.ledger import Ledger

log = logging.getLogger("reprieve.worker")


async def warn_about_redis(ledger: Ledger) -> None:
    await ledger.apply("read_catalog")  # Fails clearly if Redis is away, or holds a newer format.
    with suppress(Unreachable):  # An ACL user may not be allowed INFO.
        lines = (await ledger.command("INFO")).decode().splitlines()
        info = dict(line.partition(":")[::2] for line in lines)
        if info.get("maxmemory_policy", "noeviction") != "noeviction":
            log.warning(
                "Redis's maxmemory-policy is %s, so it may evict calls and results when full "
                "(every key of ours has a TTL): set it to noeviction",
                info["maxmemory_policy"],
            )
        if info.get("aof_enabled") == "0":
            log.warning("Redis has appendonly off, so a restart loses recent calls and may run some twice")
