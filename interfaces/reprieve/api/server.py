"""Puts the routes together, and serves them."""

from importlib.metadata import version

from fastapi import Depends, FastAPI

from reprieve.api import calls, first_page, owned, problems, programs, runs, snapshots, tool_calls
from reprieve.api.replies import Problem
from reprieve.api.requests import Service, bearer_token
from reprieve.client.async_client import AsyncClient
from reprieve.stack.listening import listen
from reprieve.stack.serving import WebServer
from reprieve_scheduler.errors import SettingsError
from reprieve_scheduler.settings.model import Settings
from reprieve_scheduler.settings.tenants import Bearers

_SHUTDOWN_SECONDS = 5


def build_app(service: Service) -> FastAPI:
    app = FastAPI(
        title="Reprieve",
        description="Runs AI agents' tool calls. Start a run, then send a model's calls to `/tool-calls`.",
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
    for router in (
        tool_calls.router,
        calls.router,
        runs.router,
        programs.router,
        snapshots.router,
        owned.router,
    ):  # Each route is tried in turn.
        app.include_router(router, prefix="/v1", dependencies=[Depends(bearer_token)])
    app.include_router(first_page.router)
    app.openapi()  # It builds the routes, or the first requests would hold the server for a second.
    return app


async def serve(address: str, port: int) -> None:
    settings = Settings()
    if not (bearers := Bearers(settings.tenants, settings.api_tokens)):
        raise SettingsError(
            "serve needs a bearer token: set REPRIEVE_API_TOKENS, such as to `openssl rand -hex 32`, "
            "or give a tenant tokens"
        )
    with listen(address, port) as (listener, url):
        async with AsyncClient(url=None, token=None) as client:
            service = Service(client.backend, bearers)
            web = WebServer(build_app(service), _SHUTDOWN_SECONDS, on_stop=service.stopping.set)
            print(f"API      {url}", flush=True)
            await web.serve([listener])
