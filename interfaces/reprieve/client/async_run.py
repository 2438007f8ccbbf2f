"""A run: its calls, jobs, steps and ending."""

import asyncio
import json
import math
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import asdict
from typing import Any, Literal, Self

from pydantic import ValidationError

from reprieve_policies.limits.budget import Budget, Remaining
from reprieve_policies.limits.rules import CallOverrides
from reprieve_policies.quantities import parse_duration
from reprieve_scheduler import ids
from reprieve_scheduler.dispatch.connection import Connection
from reprieve_scheduler.dispatch.dispatcher import Request
from reprieve_scheduler.dispatch.toolspec import ToolInfo
from reprieve_scheduler.dispatch.waiting import (
    WORKER_MARGIN,
    answers_caller,
    soft_deadline,
    wait_inline,
    wait_until,
)
from reprieve_scheduler.dispatch.watch import COMPLETIONS, RunWatch
from reprieve_scheduler.encoding import to_json
from reprieve_scheduler.errors import ReprieveError, UsageError
from reprieve_scheduler.ledger.store import present
from reprieve_scheduler.results.landing import Landing, landing_from
from reprieve_scheduler.results.outcome import (
    Expired,
    Outcome,
    Output,
    View,
    expiry_from,
    outcome_from,
    output_from,
)

_MOST_JOBS_LISTED = 2000
_MOST_COMPLETIONS = 1000
_MOST_LANDED = 200
_LONGEST_CALL_ID = 256
_STOP_PATIENCE = 10.0
_NO_OVERRIDES = CallOverrides()


class AsyncStep:
    def __init__(self, run: "AsyncRun", index: int) -> None:
        self._run = run
        self.index = index

    async def remaining(self) -> Remaining:
        """The run's remainder, with `seconds` cut to this step's deadline."""
        state = await self._run._apply("read_run")
        left, step = Remaining(**state["remaining"]), state["run"].get("step", {})
        if step.get("index") != self.index or "deadline" not in step:
            return left
        seconds = min(
            max(0, step["deadline"] - state["now"]), math.inf if left.seconds is None else left.seconds
        )
        return Remaining(seconds, left.steps, left.tokens)


class AsyncRun:
    def __init__(self, connection: Connection, record: dict[str, Any], watch: RunWatch, owner: bool) -> None:
        self._connection = connection
        self._record = record
        self._watch = watch
        self._owner = owner
        self._held = True
        self.id: str = record["id"]
        self.workspace: str = record["workspace"]
        self.agent: str | None = record.get("agent")
        self.name: str | None = record.get("name")
        self.resumed: Landing | None = None
        """The landing that this run was started from."""

    @classmethod
    async def _holding(cls, connection: Connection, record: dict[str, Any], owner: bool) -> Self:
        return cls(
            connection, record, await connection.hold(record["id"], record["rules"]["abandon_after"]), owner
        )

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        # A failure to close must not hide the error that is already on its way.
        with suppress(*([ReprieveError] if error else [])):
            await (self.close() if self._owner else self.detach())

    async def _apply(self, script: str, /, *payloads: bytes, **fields: Any) -> Any:
        return await self._connection.ledger.apply(script, *payloads, run=self.id, **fields)

    async def call(
        self,
        tool: str,
        args: Mapping[str, Any] | None = None,
        *,
        soft: float | str | None = None,
        hard: float | str | None = None,
        idle: float | str | None = None,
        on_soft: Literal["promote", "kill"] | None = None,
        max_soft: float | str | None = None,
        background: bool = False,
        call_id: str | None = None,
    ) -> Outcome:
        """Return at the result or the soft limit, whichever is first. An interruption cancels the call.

        `max_soft` promotes the call after that long at the latest, whatever its limit would be.
        """
        call_id = ids.new_id() + ids.new_id() if call_id is None else call_id
        try:
            if not isinstance(call_id, str) or not 0 < len(call_id) <= _LONGEST_CALL_ID:
                raise UsageError(f"call_id must be text of 1 to {_LONGEST_CALL_ID} characters")
            request = Request(
                run=self.id,
                place=self._record["place"],
                pinned=self._record["pin"],
                id=ids.id_of_call(self.id, call_id),
                call_id=call_id,
                tool=tool,
                args={} if args is None else args,
                overrides=_overrides(
                    present(soft=soft, hard=hard, idle=idle, on_soft=on_soft, max_soft=max_soft)
                ),
                background=bool(background),
            )
            return outcome_from(await self._dispatch(request))
        except ReprieveError as error:
            error.call_id = call_id
            raise

    async def _dispatch(self, request: Request) -> View:
        ledger, began = self._connection.ledger, time.monotonic()
        with self._watch.inbox(request.id) as inbox:
            try:
                answer = await self._connection.dispatcher.submit(request)
                if "call" in answer and answers_caller(answer):
                    return answer
                return await wait_inline(ledger, inbox, self.id, request.id, soft_deadline(answer, began))
            except asyncio.CancelledError:
                # A task of its own, because some frameworks cancel every await that follows the first.
                why = "its caller was interrupted"
                cancelling = asyncio.ensure_future(self._apply("cancel", id=request.id, why=why, patience=1))
                cancelling.add_done_callback(lambda task: task.cancelled() or task.exception())
                await asyncio.wait([cancelling])
                raise

    async def tools(self) -> list[ToolInfo]:
        """The tools that workers have published."""
        return (await self._connection.dispatcher.catalog(fresh=True)).listing()

    async def get(self, id: str) -> Outcome:
        """The call as it stands. Never acknowledges."""
        return outcome_from(await self._apply("read_call", id=ids.checked(id)))

    async def jobs(self) -> list[Outcome]:
        """The run's jobs, finished ones too, oldest first."""
        views = (await self._apply("list_calls", which="jobs", most=_MOST_JOBS_LISTED))["calls"]
        return [outcome_from(view) for view in sorted(views, key=lambda view: view["call"]["order"])]

    async def output(self, id: str, cursor: int = 0, *, limit: int | None = None) -> Output:
        """The call's output from `cursor` on, up to `limit` characters."""
        if cursor < 0 or (limit is not None and limit < 1):
            raise UsageError("cursor must be 0 or the cursor of an earlier read, and limit above 0")
        return output_from(await self._apply("read_output", id=ids.checked(id), cursor=cursor), cursor, limit)

    async def wait(self, id: str, timeout: float | str | None = None) -> Outcome:
        """The final outcome, which this acknowledges, or the call as it stands after `timeout` seconds."""
        return await self._until_final(ids.checked(id), _patience(timeout), acknowledge=True)

    async def _until_final(self, id: str, seconds: float, acknowledge: bool) -> Outcome:
        with self._watch.inbox(id) as inbox:
            view = await wait_until(
                inbox,
                lambda: self._apply("read_call", id=id, acknowledge=acknowledge),
                lambda view: "finished" in view["call"],
                seconds,
            )
        return outcome_from(view)

    async def cancel(self, id: str) -> Outcome:
        """Stop a call and wait until it has stopped. A job's outcome still arrives as a completion."""
        await self._apply("cancel", id=ids.checked(id), why="its owner cancelled it")
        return await self._until_final(id, _STOP_PATIENCE, acknowledge=False)

    async def send(self, id: str, text: str, *, newline: bool = True, eof: bool = False) -> None:
        """Write a line to a command started with `interactive=true`. `eof` then closes its input."""
        text += "\n" if newline and not text.endswith("\n") and (text or not eof) else ""
        message = to_json({"text": text, "eof": eof})
        most = (await self._connection.dispatcher.catalog()).rules.max_argument_size
        if len(message) > most:
            raise UsageError(f"the input is over {most:,} bytes (max_argument_size): send it in parts")
        await self._apply("send", message, id=ids.checked(id), nonce=ids.new_id())

    async def completions(self, timeout: float | str | None = 0) -> list[Outcome]:
        """Finished jobs that are not yet acknowledged, waiting up to `timeout` seconds for the first."""
        with self._watch.inbox(COMPLETIONS) as inbox:
            found = await wait_until(
                inbox,
                lambda: self._apply("list_calls", which="completions", most=_MOST_COMPLETIONS),
                lambda found: bool(found["calls"] or found["closed"]),
                _patience(timeout),
            )
        return [outcome_from(view) for view in found["calls"]]

    async def ack(self, id: str) -> None:
        """Take a completion off the channel. The outcome stays readable with `get`."""
        await self._apply("read_call", id=ids.checked(id), acknowledge=True)

    @asynccontextmanager
    async def step(self) -> AsyncIterator[AsyncStep]:
        """One model call and the tool calls it asks for. Raises Expired when a run clock is out."""
        index = _unless_expired(await self._apply("begin_step", nonce=ids.new_id()))["index"]
        try:
            yield AsyncStep(self, index)
        finally:
            with suppress(ReprieveError):  # The next step, or closing, ends it too.
                await self._apply("end_step", index=index, patience=1)

    async def spend(self, tokens: int, *, strict: bool = False) -> None:
        """Charge tokens. With `strict`, raise Expired and charge nothing unless they fit the remainder."""
        if type(tokens) is not int or tokens < 0:
            raise UsageError(f"tokens must be a whole number, 0 or more, not {tokens!r}")
        _unless_expired(await self._apply("spend", tokens=tokens, strict=strict, nonce=ids.new_id()))

    async def remaining(self) -> Remaining:
        return Remaining(**(await self._apply("read_run"))["remaining"])

    async def child(self, budget: Budget | None = None, *, agent: str | None = None) -> "AsyncRun":
        """A sub-agent's run. It inherits the remainder, charges this run, and ends with it."""
        shared = {name: self._record[name] for name in ("workspace", "place", "pin")}
        return await open_run(
            self._connection, budget, None, parent=self.id, agent=agent or self.agent, **shared
        )

    async def land(self) -> Landing:
        """Stop what is running and sum the run up, for one last model call without tools."""
        await self._stop_everything("land", WORKER_MARGIN)
        calls = (await self._apply("list_calls", which="recent", most=_MOST_LANDED))["calls"]
        state = await self._apply("read_run", with_landing=True)
        run = state["run"]
        record = json.loads(state.get("landing", "{}")) | {
            "run": self.id,
            "expiry": run.get("expiry"),
            "seconds_left": max(0, run["wall_at"] - state["now"]) if "wall_at" in run else None,
            "tokens_left": max(0, run["token_cap"] - run["tokens"]) if "token_cap" in run else None,
            "calls": calls,
        }
        jobs = [view["call"]["id"] for view in calls if "promoted_by" in view["call"]]
        await self._apply("store_landing", to_json(record), reported=jobs)
        return landing_from(record)

    async def conclude(self, summary: str) -> None:
        """Keep the model's partial answer with the landing, for a run that resumes this one."""
        state = await self._apply("read_run", with_landing=True)
        if "landing" not in state:
            raise UsageError("there is no landing to conclude: call land() first")
        await self._apply(
            "store_landing", to_json(json.loads(state["landing"]) | {"summary": summary}), reported=[]
        )

    async def close(self) -> None:
        """End the run, its children and their jobs. Results stay readable for the retention time."""
        try:
            await self._stop_everything("close_run", _STOP_PATIENCE / 2)
        finally:
            await self.detach()

    async def detach(self) -> None:
        """Let go of the run and leave it open."""
        if self._held:
            self._held = False
            await self._connection.release(self.id)

    async def _stop_everything(self, script: str, patience: float) -> None:
        force_at, pause = time.monotonic() + patience, 0.01
        while await self._apply(script, force=time.monotonic() >= force_at):
            await asyncio.sleep(min(pause, force_at - time.monotonic()))
            pause = min(2 * pause, 0.25)


async def open_run(
    connection: Connection,
    budget: Budget | None,
    env: Mapping[str, str] | None,
    inherit_shell: bool = False,
    **identity: Any,
) -> AsyncRun:
    if not isinstance(budget, Budget | None):
        raise UsageError(f'budget must be a Budget, such as Budget(wall="5m"), not {budget!r}')
    for name, value in (env or {}).items():
        if (
            not (isinstance(name, str) and isinstance(value, str))
            or not name
            or "=" in name
            or "\0" in name + value
        ):
            raise UsageError(f"env {name!r}: names and values must be text without NUL, and names without =")
    catalog, settings = await connection.dispatcher.catalog(), connection.settings
    lifetimes = {
        name: getattr(settings if name in settings.model_fields_set else catalog.rules, name)
        for name in ("abandon_after", "retention")
    }
    record = await connection.ledger.apply(
        "start_run",
        to_json(dict(env or {})),
        run=present(id=ids.new_id(), rules=catalog.guards | lifetimes, **identity),
        budget=present(**asdict(budget or Budget())),
        inherit_env=env is None and bool(identity.get("parent") or identity.get("resumes")),
        inherit_shell=inherit_shell,
    )
    return await AsyncRun._holding(connection, record, owner=True)


def _patience(timeout: float | str | None) -> float:
    if timeout is None:
        return math.inf
    try:
        return timeout if isinstance(timeout, int | float) else parse_duration(timeout)
    except ValueError as error:
        raise UsageError(f"timeout: {error}") from None


def _overrides(given: dict[str, Any]) -> CallOverrides:
    try:
        return CallOverrides(**given) if given else _NO_OVERRIDES
    except ValidationError as error:
        first = error.errors()[0]
        raise UsageError(f"{first['loc'][0]}: {first['msg'].removeprefix('Value error, ')}") from None


def _unless_expired(answer: dict[str, Any]) -> dict[str, Any]:
    if "expiry" in answer:
        raise Expired(expiry_from(answer["expiry"]))
    return answer
