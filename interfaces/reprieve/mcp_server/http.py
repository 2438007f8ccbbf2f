"""Any number of clients over streamable HTTP, each with a bearer token."""

import hashlib
import re
import signal
import socket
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
from starlette.requests import Request
from starlette.routing import Route, Router
from starlette.types import Message, Receive, Scope, Send

from reprieve.client.async_client import AsyncClient
from reprieve.client.internals import catalog_of
from reprieve.mcp_server.conversations import Caller, Conversations
from reprieve.mcp_server.tasks import Context
from reprieve.mcp_server.tools import Options, build_server
from reprieve_scheduler.errors import SettingsError
from reprieve_scheduler.settings.model import Settings

_TOKEN = re.compile(r"[\w.~+/=-]{16,}", re.ASCII)
_SHUTDOWN_SECONDS = 2
# The Host header is not checked, so that proxies work. A DNS rebinding attack would still lack a token.
_SECURITY = TransportSecuritySettings(
    validate_host=False, allowed_origins=["http://127.0.0.1:*", "http://localhost:*", "http://[::1]:*"]
)


class _Tokens:
    """Kept and compared as digests, so that neither timing nor a run's name gives one away."""

    def __init__(self, settings: Settings) -> None:
        given = settings.mcp_tokens.get_secret_value() if settings.mcp_tokens else ""
        tokens = given.replace(",", " ").split()
        if not tokens:
            raise SettingsError(
                "--http needs a bearer token: set REPRIEVE_MCP_TOKENS, such as to `openssl rand -hex 32`"
            )
        if not all(map(_TOKEN.fullmatch, tokens)):
            raise SettingsError(
                "setting mcp_tokens: a token must be 16 or more letters, digits and -._~+/=; "
                "put commas between tokens"
            )
        self._owners = {_owner(token) for token in tokens}

    async def verify_token(self, token: str) -> AccessToken | None:
        owner = _owner(token)
        return AccessToken(token="", client_id=owner, scopes=[]) if owner in self._owners else None


def _owner(token: str) -> str:
    return hashlib.blake2b(token.encode(), digest_size=16, person=b"reprieve-mcp").hexdigest()


def _identify(context: Context) -> Caller:
    assert context.request
    return Caller(context.request.user.username, context.request.query_params.get("conversation", "default"))


class _Endpoint:
    """Answers in plain JSON, except to a request for progress or a subscription, which needs a stream."""

    def __init__(self, server: Server[Any], largest_body: int) -> None:
        self._largest_body = largest_body
        manager = partial(
            StreamableHTTPSessionManager,
            server,
            security_settings=_SECURITY,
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
    tokens = _Tokens(Settings())
    family, host = (socket.AF_INET6, f"[{address}]") if ":" in address else (socket.AF_INET, address)
    try:
        listener = socket.create_server((address, port), family=family)
    except OSError as error:
        cause = str(error.strerror).partition(" (")[0]
        raise SettingsError(
            f"cannot listen on {host}:{port} ({cause}): choose another --port or --address"
        ) from None
    with listener:
        uvloop.run(_serve(listener, f"http://{host}:{port}/mcp", tokens, options))


async def _serve(listener: socket.socket, url: str, tokens: _Tokens, options: Options) -> None:
    async with AsyncClient() as client:
        rules = (await catalog_of(client)).rules
        conversations = Conversations(client, options.workspace, linger=2 * options.max_wait)
        # Escaping can triple the size of text outside ASCII.
        largest_body = 3 * rules.max_argument_size + 2**16
        endpoint = _Endpoint(await build_server(client, conversations, _identify, options), largest_body)
        guarded = RequireAuthMiddleware(endpoint, required_scopes=[])
        app = AuthenticationMiddleware(Router([Route("/mcp", guarded)]), BearerAuthBackend(tokens))
        web = uvicorn.Server(
            uvicorn.Config(
                app, lifespan="off", ws="none", log_config=None, timeout_graceful_shutdown=_SHUTDOWN_SECONDS
            )
        )
        for number in (signal.SIGINT, signal.SIGTERM):
            # uvicorn raises the signal again once it has stopped, which must not cut our own cleanup short.
            signal.signal(number, web.handle_exit)
        async with endpoint.plain.run(), endpoint.streaming.run():
            print(f"MCP      {url}", flush=True)
            await web.serve([listener])
