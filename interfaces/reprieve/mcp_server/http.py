"""Any number of clients over streamable HTTP, each with a bearer token."""

import re
import signal
import socket
from collections.abc import Sequence
from functools import partial
from typing import Any

import uvicorn
import uvloop
from mcp.server import Server
from mcp.server.auth.middleware.bearer_auth import BearerAuthBackend, RequireAuthMiddleware
from mcp.server.auth.provider import AccessToken
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.server.transport_security import TransportSecuritySettings
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from starlette.middleware.authentication import AuthenticationMiddleware
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.routing import Route, Router
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from reprieve.client.async_client import AsyncClient
from reprieve.client.internals import catalog_of
from reprieve.mcp_server.conversations import Caller, Conversations
from reprieve.mcp_server.tasks import Context
from reprieve.mcp_server.tools import Options, build_server
from reprieve.stack.listening import listen
from reprieve_scheduler.errors import SettingsError
from reprieve_scheduler.settings.model import Settings
from reprieve_scheduler.settings.tenants import Bearers, check_token

_SHUTDOWN_SECONDS = 2
_LOCAL_ORIGINS = ("http://127.0.0.1:*", "http://localhost:*", "http://[::1]:*")


class _Tokens:
    def __init__(self, settings: Settings) -> None:
        try:
            self._bearers = Bearers(settings.tenants, map(check_token, settings.tokens_for_mcp()))
        except ValueError as error:
            raise SettingsError(f"setting mcp_tokens: {error}") from None
        if not self._bearers:
            raise SettingsError(
                "--http needs a bearer token: set REPRIEVE_MCP_TOKENS or a tenant's tokens, "
                "such as to `openssl rand -hex 32`"
            )

    async def verify_token(self, token: str) -> AccessToken | None:
        """The SDK lets a session be used only with the `client_id` that began it."""
        if not (bearer := self._bearers.of(token)):
            return None
        return AccessToken(token="", client_id=bearer.id, subject=bearer.tenant, scopes=[])


def _identify(context: Context) -> Caller:
    assert context.request
    user, conversation = context.request.user, context.request.query_params.get("conversation", "default")
    return Caller(user.username, conversation, user.access_token.subject)


def _for_browsers(app: ASGIApp, origins: Sequence[str]) -> ASGIApp:
    """A browser asks, without the token, whether a page of another origin may send its request."""
    return CORSMiddleware(
        app,
        allow_origin_regex="|".join(re.escape(origin).replace(r"\*", r"\d+") for origin in origins),
        allow_methods=["GET", "POST", "DELETE"],
        allow_headers=["*"],
        expose_headers=["Mcp-Session-Id"],
    )


class _Endpoint:
    """Answers in plain JSON, except to a request for progress or a subscription, which needs a stream."""

    def __init__(self, server: Server[Any], largest_body: int, origins: Sequence[str]) -> None:
        self._largest_body = largest_body
        manager = partial(
            StreamableHTTPSessionManager,
            server,
            # The Host header is not checked, so that proxies work. DNS rebinding would still lack a token.
            security_settings=TransportSecuritySettings(validate_host=False, allowed_origins=list(origins)),
            max_request_body_size=largest_body,
        )
        self.plain, self.streaming = manager(json_response=True, json_cancel_on_disconnect=True), manager()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        headers = request.headers
        # Older revisions have sessions, and a session cannot move between managers.
        can_stream = (
            headers.get("mcp-protocol-version") in MODERN_PROTOCOL_VERSIONS
            and "text/event-stream" in headers.get("accept", "")
            and 0 < int(headers.get("content-length", 0)) <= self._largest_body
        )
        if not can_stream:
            return await self.plain.handle_request(scope, receive, send)
        body = await request.body()
        unread = [{"type": "http.request", "body": body}]

        async def receive_again() -> Message:
            return unread.pop() if unread else await receive()

        manager = (
            self.streaming
            if b'"progressToken"' in body or headers.get("mcp-method") == "subscriptions/listen"
            else self.plain
        )
        return await manager.handle_request(scope, receive_again, send)


def serve_http(options: Options, address: str, port: int) -> None:
    settings = Settings()
    tokens = _Tokens(settings)
    with listen(address, port) as (listener, url):
        uvloop.run(_serve(listener, f"{url}/mcp", tokens, options, settings.mcp_origins))


async def _serve(
    listener: socket.socket, url: str, tokens: _Tokens, options: Options, origins: Sequence[str] | None
) -> None:
    async with AsyncClient() as client:
        rules = (await catalog_of(client)).rules
        conversations = Conversations(client, options.workspace, linger=2 * options.max_wait)
        # Escaping can triple the size of text outside ASCII.
        largest_body = 3 * rules.max_argument_size + 2**16
        server = await build_server(client, conversations, _identify, options)
        endpoint = _Endpoint(server, largest_body, _LOCAL_ORIGINS if origins is None else origins)
        guarded = RequireAuthMiddleware(endpoint, required_scopes=[])
        app = AuthenticationMiddleware(Router([Route("/mcp", guarded)]), BearerAuthBackend(tokens))
        web = uvicorn.Server(
            uvicorn.Config(
                _for_browsers(app, origins) if origins else app,
                lifespan="off",
                ws="none",
                log_config=None,
                timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
            )
        )
        for number in (signal.SIGINT, signal.SIGTERM):
            # uvicorn raises the signal again once it has stopped, which must not cut our own cleanup short.
            signal.signal(number, web.handle_exit)
        async with endpoint.plain.run(), endpoint.streaming.run():
            print(f"MCP      {url}", flush=True)
            await web.serve([listener])
