"""Any number of clients over streamable HTTP, each with a bearer token."""

import hashlib
import re
import signal
import socket

import uvicorn
import uvloop
from mcp.server.auth.middleware.bearer_auth import BearerAuthBackend, RequireAuthMiddleware
from mcp.server.auth.provider import AccessToken
from mcp.server.streamable_http_manager import StreamableHTTPASGIApp, StreamableHTTPSessionManager
from mcp.server.transport_security import TransportSecuritySettings
from starlette.middleware.authentication import AuthenticationMiddleware
from starlette.routing import Route, Router

from reprieve.client.async_client import AsyncClient
from reprieve.mcp_server.conversations import Caller, Conversations
from reprieve.mcp_server.tasks import Context
from reprieve.mcp_server.tools import build_server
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


def serve_http(workspace: str, address: str, port: int, max_wait: float) -> None:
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
        uvloop.run(_serve(listener, f"http://{host}:{port}/mcp", tokens, workspace, max_wait))


async def _serve(listener: socket.socket, url: str, tokens: _Tokens, workspace: str, max_wait: float) -> None:
    async with AsyncClient() as client:
        rules = (await client._connection.dispatcher.catalog()).rules
        conversations = Conversations(client, workspace, linger=2 * max_wait)
        sessions = StreamableHTTPSessionManager(
            build_server(client, conversations, _identify, max_wait),
            json_response=True,
            json_cancel_on_disconnect=True,
            security_settings=_SECURITY,
            # Escaping can triple the size of text outside ASCII.
            max_request_body_size=3 * rules.max_argument_size + 2**16,
        )
        guarded = RequireAuthMiddleware(StreamableHTTPASGIApp(sessions), required_scopes=[])
        app = AuthenticationMiddleware(Router([Route("/mcp", guarded)]), BearerAuthBackend(tokens))
        web = uvicorn.Server(
            uvicorn.Config(
                app, lifespan="off", ws="none", log_config=None, timeout_graceful_shutdown=_SHUTDOWN_SECONDS
            )
        )
        for number in (signal.SIGINT, signal.SIGTERM):
            # uvicorn raises the signal again once it has stopped, which must not cut our own cleanup short.
            signal.signal(number, web.handle_exit)
        async with sessions.run():
            print(f"MCP      {url}", flush=True)
            await web.serve([listener])
