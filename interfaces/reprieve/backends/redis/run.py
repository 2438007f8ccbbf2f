"""A run's budget, children and ending."""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import replace
from functools import partial
from typing import Literal

from reprieve.backends.redis.calls import RunCalls
from reprieve.client.once import nonce
from reprieve_policies.limits.budget import Budget, Remaining
from reprieve_scheduler.dispatch.runs import start_run
from reprieve_scheduler.dispatch.toolspec import ToolInfo
from reprieve_scheduler.dispatch.waiting import WORKER_MARGIN
from reprieve_scheduler.encoding import to_json
from reprieve_scheduler.errors import UsageError
from reprieve_scheduler.ledger.records import ExpiryRecord, LandingRecord, RunIdentity
from reprieve_scheduler.results.facts import RunInfo
from reprieve_scheduler.results.landing import Landing, landing_from
from reprieve_scheduler.results.outcome import Expired, expiry_from, run_info
from reprieve_scheduler.storage.parcels import Contents, Parcel, Parcels

_MOST_LANDED = 200
_LONGEST_SUMMARY = 2 * 2**20
_CLOSE_WITHIN = 5.0


class RedisRun(RunCalls):
    resumed: Landing | None = None

    async def tools(self) -> list[ToolInfo]:
        return (await self._connection.dispatcher.catalog(fresh=True)).listing(self.tenant)

    async def _parcels(self) -> Parcels:
        store, dispatcher = await self._connection.store(), self._connection.dispatcher
        room = (await dispatcher.catalog()).rules.max_argument_size * 3 // 4
        return Parcels(store, self.id, dispatcher.masker, room)

    async def require_fit(self, size: int) -> None:
        if size > (await self._connection.dispatcher.catalog()).rules.store.max_size:
            (await self._connection.store()).require_fit(size)

    async def pack(self, contents: Contents) -> Parcel:
        return await (await self._parcels()).pack(contents)

    async def fetch(self, name: str) -> AsyncIterator[bytes]:
        async for chunk in (await self._parcels()).fetch(name):
            yield chunk

    async def discard(self, name: str) -> None:
        await (await self._parcels()).discard(name)

    async def info(self) -> RunInfo:
        return run_info(await self._ledger.read_run(self.id))

    async def remaining(self, step: int | Literal["any"] | None = None) -> Remaining:
        state = await self._ledger.read_run(self.id)
        left, current = state.remaining, state.run.step
        if not (current and current.deadline and step in (current.index, "any")):
            return left
        seconds = math.inf if left.seconds is None else left.seconds
        return replace(left, seconds=min(max(0, current.deadline - state.now), seconds))

    async def begin_step(self) -> int:
        began = await self._ledger.begin_step(self.id, nonce("step", self.id))
        if isinstance(began, ExpiryRecord):
            raise Expired(expiry_from(began))
        return began

    async def end_step(self, index: int) -> None:
        await self._ledger.with_timeout(1).end_step(self.id, index)

    async def spend(self, tokens: int, strict: bool) -> None:
        once = nonce("spend", self.id, tokens)
        if refusal := await self._ledger.spend(self.id, tokens, strict=strict, nonce=once):
            raise Expired(expiry_from(refusal))

    async def child(self, budget: Budget | None, agent: str | None) -> "RedisRun":
        mine = self._record
        identity = RunIdentity(
            workspace=mine.workspace,
            place=mine.place,
            source=mine.source,
            pin=mine.pin,
            parent=self.id,
            tenant=mine.tenant,
            agent=agent or mine.agent,
        )
        started = await start_run(
            self._connection,
            identity,
            budget,
            abandon_after=self.abandon_after if self._principal.role == "token" else None,
            nonce=nonce("child", self.id, budget, agent),
        )
        return RedisRun(self._connection, self._principal, started.run)

    async def land(self) -> Landing:
        await self._stop_everything(self._ledger.land, WORKER_MARGIN)
        calls = (await self._ledger.list_calls(self.id, "recent", _MOST_LANDED, room=self._room)).calls
        state, earlier = await self._ledger.read_run(self.id), await self._ledger.read_landing(self.id)
        run = state.run
        record = LandingRecord(
            run=self.id,
            expiry=run.expiry,
            seconds_left=None if run.wall_at is None else max(0, run.wall_at - state.now),
            tokens_left=None if run.token_cap is None else max(0, run.token_cap - run.tokens),
            calls=calls,
            summary=earlier.summary if earlier else None,
        )
        await self._ledger.store_landing(record, [view.call.id for view in calls if view.call.promoted_by])
        return landing_from(record, self._outcome)

    async def landing(self) -> Landing | None:
        record = await self._ledger.read_landing(self.id, room=self._room)
        return landing_from(record, self._outcome) if record else None

    async def conclude(self, summary: str) -> None:
        if len(to_json(summary)) > _LONGEST_SUMMARY:
            raise UsageError(f"the summary is over {_LONGEST_SUMMARY:,} bytes: put the details in a file")
        landing = await self._ledger.read_landing(self.id)
        if not landing:
            raise UsageError("there is no landing to conclude: call land() first")
        await self._ledger.store_landing(replace(landing, summary=summary), [])

    async def close(self) -> None:
        await self._stop_everything(partial(self._ledger.close_run, by=self._actor), _CLOSE_WITHIN)

    async def _stop_everything(self, stop: Callable[[str, bool], Awaitable[int]], seconds: float) -> None:
        """Give workers `seconds` to stop the calls, then end them in the ledger."""
        force_at, pause = time.monotonic() + seconds, 0.01
        while await stop(self.id, time.monotonic() >= force_at):
            await asyncio.sleep(min(pause, force_at - time.monotonic()))
            pause = min(2 * pause, 0.25)
