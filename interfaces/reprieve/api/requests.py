"""Whose a request is, how large it may be, and whether anyone still waits for its reply."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import dataclass, field
from typing import Annotated, Any, TypeVar, cast

import pydantic_core
from fastapi import Depends, HTTPException, Path, Request, Response
from fastapi.routing import APIRoute
from fastapi.security import HTTPBearer

from reprieve.api.problems import Interrupted
from reprieve.client.backend import Backend, Principal, ServedRun
from reprieve.client.once import once
from reprieve.client.wire import ID_PATTERN
from reprieve.stack.body_limits import read_body
from reprieve_scheduler.dispatch.trace_context import request_headers
from reprieve_scheduler.settings.tenants import Bearers

T = TypeVar("T")

bearer_token = HTTPBearer(auto_error=False)


@dataclass(frozen=True)
class Service:
    backend: Backend
    bearers: Bearers
    stopping: asyncio.Event = field(default_factory=asyncio.Event)


class _ReadRequest(Request):
    def __init__(self, request: Request, body: bytes) -> None:
        super().__init__(request.scope, request.receive)
        self._read = body

    async def body(self) -> bytes:
        return self._read

    async def json(self) -> Any:
        """Unlike Python's own parser, this one refuses NaN, broken Unicode and deep nesting."""
        try:
            return pydantic_core.from_json(await self.body(), allow_inf_nan=False)
        except ValueError as error:
            fault = "is nested too deeply" if "recursion" in str(error) else f"is not JSON: {error}"
            raise HTTPException(400, f"the body {fault}") from None


class GuardedRoute(APIRoute):
    """Checks the token before the body is read. A dependency would run only after it is parsed."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def guarded(request: Request) -> Response:
            service: Service = request.app.state.service
            given = await bearer_token(request)
            if not (bearer := given and service.bearers.of(given.credentials)):
                why = "the token is not known here" if given else "send Authorization: Bearer TOKEN"
                raise HTTPException(401, why, {"WWW-Authenticate": "Bearer"})
            request.state.backend = service.backend.acting_for(Principal("token", bearer.tenant))
            request_headers.set(request.headers)
            with once(request.headers.get("idempotency-key")):
                return await handle(await with_body(request, service) if self.body_field else request)

        async def with_body(request: Request, service: Service) -> Request:
            body = await read_body(request, await service.backend.rules(), self.path.endswith("/tool-calls"))
            if body and not request.headers.get("content-type", "").lower().startswith("application/json"):
                raise HTTPException(415, "send the body with Content-Type: application/json")
            return _ReadRequest(request, body)

        return guarded


async def _backend(request: Request) -> Backend:
    backend: Backend = request.state.backend
    return backend


Id = Annotated[str, Path(pattern=ID_PATTERN)]
TokenBackend = Annotated[Backend, Depends(_backend)]


async def _attached(run: Id, request: Request) -> ServedRun:
    return cast(ServedRun, await request.state.backend.attach(run))


Attached = Annotated[ServedRun, Depends(_attached)]


async def while_wanted(request: Request, work: Awaitable[T]) -> T:
    """Cancels `work` and raises Interrupted if the client hangs up or the server stops first."""

    async def hung_up() -> None:
        while (await request.receive())["type"] != "http.disconnect":
            pass

    working = asyncio.ensure_future(work)
    tasks = [working, *map(asyncio.ensure_future, (hung_up(), request.app.state.service.stopping.wait()))]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
    if working.cancelled():
        raise Interrupted("this server is stopping, and calls go on: repeat the request")
    return working.result()
