"""Follows the memory and processes of running calls, for their peaks and to hold runs to `resources`."""

import asyncio
import logging
import time
from concurrent.futures import ThreadPoolExecutor

from reprieve_policies.limits import resources
from reprieve_policies.limits.resources import Resource, Share, Usage
from reprieve_scheduler.redis.notices import Notices
from reprieve_scheduler.settings.model import Settings
from reprieve_workers.runtime.account import Account, Call
from reprieve_workers.runtime.neighbours import Neighbours

log = logging.getLogger("reprieve.worker")

# The least and most seconds between readings of a call that has a limit, and of one that has none.
_SOONEST, _LATEST = 0.02, 0.25
_SOONEST_UNLIMITED, _LATEST_UNLIMITED = 0.1, 2.0
# Calls with no limit may take this share of a core between them. Unused time keeps for a while.
_UNLIMITED_SHARE, _KEEPS_FOR = 0.005, 5


class _Family:
    """The calls on this worker of a run that has limits, and of its descendants."""

    def __init__(self, id: str, limits: dict[Resource, int]) -> None:
        self.id, self.limits = id, limits
        self.accounts: list[Account] = []
        self.due = self.stirred_at = 0.0

    def share(self, resource: Resource) -> Share:
        amounts = [account.holds(resource) for account in self.accounts]
        return Share(sum(amounts), max(amounts, default=0))


class Accountant:
    def __init__(self, settings: Settings, neighbours: Neighbours) -> None:
        self._limits = {tenant: settings.resources_of(tenant) for tenant in (None, *settings.tenants)}
        self._has_limits = any(self._limits.values())
        self._neighbours = neighbours
        self._accounts: dict[Call, Account] = {}
        self._families: dict[str, _Family] = {}
        self._wake = asyncio.Event()
        self._reader = ThreadPoolExecutor(1, "reprieve-accountant")
        self._unlimited_rest_until = 0.0

    def follow(self, call: Call) -> None:
        assert call.execution
        id, limits = call.execution.family, self._limits.get(call.execution.tenant, self._limits[None])
        account = self._accounts[call] = Account(call, limits)
        if limits:
            family = self._families.setdefault(id, _Family(id, limits))
            family.accounts.append(account)
            family.due = 0
        self._wake.set()

    def forget(self, call: Call) -> Usage | None:
        """None if it had no process of its own."""
        account = self._accounts.pop(call)
        if account.limits:
            family = self._families[account.execution.family]
            family.accounts.remove(account)
            self._tell_neighbours(family)
            if not family.accounts:
                del self._families[family.id]
        return account.usage()

    async def run(self, notices: Notices) -> None:
        await asyncio.gather(
            self._keep_looking(), *([self._neighbours.run(notices)] if self._has_limits else [])
        )

    async def _keep_looking(self) -> None:
        while await self._wake.wait():
            await asyncio.sleep(_SOONEST if self._has_limits else _SOONEST_UNLIMITED)
            try:
                await self._look_at_limited()
                await self._look_at_unlimited()
            except Exception:
                log.exception("reading the memory and processes of the running calls failed")
                await asyncio.sleep(1)
            if not self._accounts:
                self._wake.clear()

    async def _look_at_limited(self) -> None:
        now = time.monotonic()
        for family in [family for family in self._families.values() if family.due <= now]:
            if stirred := [account for account in family.accounts if account.needs_reading(now)]:
                family.stirred_at = now
                await self._read(stirred)
            for resource in family.limits:
                await self._enforce(family, resource)
            self._tell_neighbours(family)
            soonest = min(
                resources.seconds_to_reach(resource, self._share_on_host(family, resource).total, limit)
                for resource, limit in family.limits.items()
            )
            has_started = all(account.holds("processes") for account in family.accounts)
            slept_for = now - family.stirred_at if has_started else 0
            family.due = now + min(max(soonest, slept_for / 10), _LATEST)

    async def _look_at_unlimited(self) -> None:
        if (now := time.monotonic()) < self._unlimited_rest_until:
            return
        began, stirred = time.thread_time(), []
        for account in self._accounts.values():
            if not account.limits and now >= account.due:
                account.due = now + min((now - account.execution.began) / 10, _LATEST_UNLIMITED)
                if now - account.execution.began >= _SOONEST_UNLIMITED and account.needs_reading(now):
                    stirred.append(account)
        cost = time.thread_time() - began + await self._read(stirred)
        self._unlimited_rest_until = (
            max(self._unlimited_rest_until, now - _KEEPS_FOR) + cost / _UNLIMITED_SHARE
        )

    async def _read(self, accounts: list[Account], exactly: bool = False) -> float:
        def read_all() -> float:
            return sum(account.read(exactly) for account in accounts)

        return await asyncio.get_running_loop().run_in_executor(self._reader, read_all) if accounts else 0

    async def _enforce(self, family: _Family, resource: Resource) -> None:
        if resource == "memory" and self._next_to_stop(family, resource):
            await self._read(list(family.accounts), exactly=True)
        while account := self._next_to_stop(family, resource):
            total, limit = self._share_on_host(family, resource).total, family.limits[resource]
            account.kill(resources.why_stopped(resource, account.holds(resource), total, limit))

    def _next_to_stop(self, family: _Family, resource: Resource) -> Account | None:
        """None if the run is within its limit, or if the call that holds most is another worker's."""
        run, limit = self._share_on_host(family, resource), family.limits[resource]
        return next(
            (each for each in family.accounts if resources.must_stop(each.holds(resource), run, limit)), None
        )

    def _share_on_host(self, family: _Family, resource: Resource) -> Share:
        return resources.combined([family.share(resource), *self._neighbours.shares_of(family.id, resource)])

    def _tell_neighbours(self, family: _Family) -> None:
        shares = {resource: family.share(resource) for resource in family.limits}
        self._neighbours.tell(family.id, {name: each for name, each in shares.items() if each.total})
