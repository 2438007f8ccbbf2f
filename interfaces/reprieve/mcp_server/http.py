"""Any number of clients over streamable HTTP, each with a bearer token."""

import logging
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import pydantic_core
from mcp.server import Server
from mcp.server.auth.middleware.bearer_auth import BearerAuthBackend, RequireAuthMiddleware
from mcp.server.auth.provider import AccessToken
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.server.transport_security import TransportSecuritySettings
from mcp_types import INVALID_REQUEST
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from starlette.exceptions import HTTPException
from starlette.middleware.authentication import AuthenticationMiddleware
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route, Router
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from reprieve.client.async_client import AsyncClient
from reprieve.client.backend import Backend, Principal
from reprieve.mcp_server.conversations import Caller, Conversations
from reprieve.mcp_server.tasks import Context
from reprieve.mcp_server.tools import Options, build_server
from reprieve.stack.body_limits import MOST_OTHER_VALUES, has_more_values, largest_body, read_body
from reprieve.stack.listening import listen
from reprieve.stack.serving import WebServer
from reprieve_policies.limits.rules import Rules
from reprieve_scheduler.errors import SettingsError, UsageError
from reprieve_scheduler.settings.model import Settings
from reprieve_scheduler.settings.tenants import Bearers, check_token

log = logging.getLogger("reprieve.mcp")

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

    def __init__(self, server: Server[Any], rules: Rules, origins: Sequence[str]) -> None:
        self._rules = rules
        manager = partial(
            StreamableHTTPSessionManager,
            server,
            # The Host header is not checked, so that proxies work. DNS rebinding would still lack a token.
            security_settings=TransportSecuritySettings(validate_host=False, allowed_origins=list(origins)),
            max_request_body_size=largest_body(rules),
        )
        self.plain, self.streaming = manager(json_response=True, json_cancel_on_disconnect=True), manager()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        headers = request.headers
        try:
            body = await read_body(request, self._rules, by_model=True)
            _require_small_envelope(body)
        except HTTPException as refusal:
            error = {"code": INVALID_REQUEST, "message": refusal.detail}
            answer = JSONResponse({"jsonrpc": "2.0", "id": None, "error": error}, refusal.status_code)
            return await answer(scope, receive, send)
        unread = [{"type": "http.request", "body": body}]

        async def receive_again() -> Message:
            return unread.pop() if unread else await receive()

        # Older revisions have sessions, and a session cannot move between managers.
        streams = (
            headers.get("mcp-protocol-version") in MODERN_PROTOCOL_VERSIONS
            and "text/event-stream" in headers.get("accept", "")
            and (b'"progressToken"' in body or headers.get("mcp-method") == "subscriptions/listen")
        )
        return await (self.streaming if streams else self.plain).handle_request(scope, receive_again, send)


def _require_small_envelope(body: bytes) -> None:
    if not has_more_values(body, MOST_OTHER_VALUES):
        return
    with suppress(ValueError):  # The SDK answers what is not JSON.
        match message := pydantic_core.from_json(body):
            case {"method": "tools/call", "params": {"arguments": dict() as arguments}}:
                arguments.clear()
        if has_more_values(pydantic_core.to_json(message), MOST_OTHER_VALUES):
            raise HTTPException(
                413, f"the body holds over {MOST_OTHER_VALUES:,} values outside a tool's arguments"
            )


async def _check_workspace(backend: Backend, workspace: str, settings: Settings) -> None:
    try:
        await backend.check_workspace(workspace)
    except UsageError as error:
        if not settings.mcp_tokens:
            return  # Each tenant has a folder of its own to fall back on.
        if not any(tenant.tokens for tenant in settings.tenants.values()):
            raise UsageError(f"--workspace: {error}") from None
        log.warning("only tenants' tokens will work, and mcp_tokens need another --workspace: %s", error)


async def serve_http(options: Options, address: str, port: int) -> None:
    settings = Settings()
    tokens = _Tokens(settings)
    with listen(address, port) as (listener, url):
        async with AsyncClient() as client:
            rules, origins = await client.backend.rules(), settings.mcp_origins
            for_tokens = client.backend.acting_for(Principal("token", settings.tenant))
            await _check_workspace(for_tokens, options.workspace, settings)
            conversations = Conversations(for_tokens, options.workspace, linger=2 * options.max_wait)
            server = await build_server(client.backend, conversations, _identify, options)
            endpoint = _Endpoint(server, rules, _LOCAL_ORIGINS if origins is None else origins)
            guarded = RequireAuthMiddleware(endpoint, required_scopes=[])
            app = AuthenticationMiddleware(Router([Route("/mcp", guarded)]), BearerAuthBackend(tokens))
            web = WebServer(_for_browsers(app, origins) if origins else app, _SHUTDOWN_SECONDS)
            async with endpoint.plain.run(), endpoint.streaming.run():
                print(f"MCP      {url}/mcp", flush=True)
                await web.serve([listener])
