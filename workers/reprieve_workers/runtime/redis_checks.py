"""Refuses a Redis that is too old or would drop what it has accepted, and warns of one that is shared."""

import asyncio
import logging
import re
from contextlib import suppress

from reprieve_scheduler.errors import OlderFormat, SettingsError
from reprieve_scheduler.ledger.store import Ledger
from reprieve_scheduler.redis.info import eviction, read_info, troubles
from reprieve_scheduler.redis.wire import Wire
from reprieve_scheduler.settings.model import Settings

log = logging.getLogger("reprieve.worker")

_OUR_WORKER = re.compile(rb"-[0-9a-f]{6}@")


def require_recent(version: str) -> None:
    if [int(part) for part in version.split(".")[:2]] < [6, 2]:
        raise SettingsError(f"this Redis is {version}, and Reprieve needs 6.2 or later: upgrade it")


async def check_redis(settings: Settings, ledger: Ledger) -> None:
    with suppress(OlderFormat):  # That is migrated last, once nothing else can stop this worker.
        await ledger.read_catalog()  # Fails clearly if Redis is away, or holds a newer format.
    if info := await read_info(ledger.link):
        require_recent(info["redis_version"])
    else:
        log.warning("Redis refuses INFO, so nobody has checked that it keeps its data: give the user +info")
    if problem := eviction(info):
        raise SettingsError(problem)
    if info.get("aof_enabled") == "0":
        # Sentinel's master-reboot-down-after-period is no cure: a replica often copies the primary first.
        if settings.address().sentinels and settings.redis_replicas != 0:
            raise SettingsError(
                f"the primary at {ledger.link.address} has appendonly off, so if it restarts before Sentinel "
                "fails it over, its replicas copy its loss, and tools start twice: run "
                "`redis-cli CONFIG SET appendonly yes` on it and every replica, and put that in their "
                "redis.conf. To accept such losses, set redis_replicas = 0"
            )
        log.warning("Redis has appendonly off, so a restart loses recent calls and may run some twice")
    for trouble in troubles(info, settings.redis_replicas):
        log.warning("%s", trouble)
    if await _has_another_celery_app(ledger):
        log.warning(
            "another Celery application has used this Redis database, and each hears the other's "
            "control commands and events: give Reprieve a database of its own in redis_url"
        )


async def migrate(ledger: Ledger) -> None:
    """Waits for as long as an older release's workers are there."""
    told: list[str] = []
    while older := sorted(await ledger.migrate()):
        if older != told:
            log.warning(
                "waiting for %s to stop: an older release cannot share Redis with this one, which then "
                "migrates its data",
                ", ".join(told := older),
            )
        await asyncio.sleep(0.5)


async def require_password(settings: Settings, ledger: Ledger) -> None:
    """A sandboxed command that could use Redis could have any worker run anything. So try it."""
    for address in (ledger.link.address, *settings.address().sentinels):
        wire = Wire(settings.redis_timeout, None)
        try:
            await wire.open(address)
        except OSError:
            is_open = not address.password  # A Sentinel may be down.
        else:
            try:
                is_open = not str(await wire.ask(("PING",), settings.redis_timeout)).startswith("NOAUTH")
            finally:
                wire.abort()
        if is_open:
            raise settings.sandbox_error(
                f"Redis at {address} asks for no password, so a command could use it to leave the "
                "sandbox: set its requirepass, or switch its default user off"
            )


async def _has_another_celery_app(ledger: Ledger) -> bool:
    """kombu lists each worker's mailbox, and keeps a binding for Celery's default queue."""
    mailboxes = await ledger.command("SMEMBERS", "_kombu.binding.celery.pidbox")
    foreign = not all(map(_OUR_WORKER.search, mailboxes))
    return foreign or bool(await ledger.command("EXISTS", "_kombu.binding.celery"))
