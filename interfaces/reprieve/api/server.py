"""Puts the routes together, and serves them."""

import signal
import socket
from importlib.metadata import version

import uvicorn
import uvloop
from fastapi import Depends, FastAPI

from reprieve.api import calls, problems, runs
from reprieve.api.replies import Problem
from reprieve.api.requests import Service, bearer_token
from reprieve.client.async_client import AsyncClient
from reprieve.stack.listening import listen
from reprieve_scheduler.errors import SettingsError
from reprieve_scheduler.settings.model import Settings
from reprieve_scheduler.settings.tenants import Bearers

_SHUTDOWN_SECONDS = 5
# Longer than proxies keep an idle connection, so that none is closed just as a request sets out on it.
_KEEP_ALIVE_SECONDS = 75


def build_app(service: Service) -> FastAPI:
    app = FastAPI(
        title="Reprieve",
        version=version("reprieve"),
        docs_url=None,  # These two pages would load their scripts from another site.
        redoc_url=None,
        generate_unique_id_function=lambda route: route.name,
        exception_handlers=dict.fromkeys(problems.HANDLED, problems.answer),
        responses={
            "4XX": {"model": Problem, "description": "The request was refused."},
            "5XX": {"model": Problem, "description": "Redis is away, or the server is stopping."},
        },
    )
    app.state.service = service
    for router in (runs.router, calls.router):
        app.include_router(router, prefix="/v1", dependencies=[Depends(bearer_token)])
    return app


class _Server(uvicorn.Server):
    def __init__(self, service: Service) -> None:
        config = uvicorn.Config(
            build_app(service),
            ws="none",
            log_config=None,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
        )
        super().__init__(config)
        self._service = service

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._service.stopping.set()
        await super().shutdown(sockets)


def serve(address: str, port: int) -> None:
    settings = Settings()
    if not (bearers := Bearers(settings.tenants, settings.api_tokens)):
        raise SettingsError(
            "serve needs a bearer token: set REPRIEVE_API_TOKENS, such as to `openssl rand -hex 32`, "
            "or give a tenant tokens"
        )
    with listen(address, port) as (listener, url):
        uvloop.run(_serve(listener, url, bearers))


async def _serve(listener: socket.socket, url: str, bearers: Bearers) -> None:
    async with AsyncClient() as client:
        web = _Server(Service(client, bearers))
        for number in (signal.SIGINT, signal.SIGTERM):
            # uvicorn raises the signal again once it has stopped, which must not cut our own cleanup short.
            signal.signal(number, web.handle_exit)
        print(f"API      {url}", flush=True)
        await web.serve([listener])
