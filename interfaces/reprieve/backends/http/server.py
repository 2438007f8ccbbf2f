"""Asks a server until it answers. Every request is safe to repeat, by its nature or by its key."""

import asyncio
import logging
import random
import secrets
import time
from collections.abc import AsyncIterator, Callable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import httpx2
from pydantic import SecretStr, ValidationError

from reprieve.backends.http import failures
from reprieve.backends.http.connections import Connections
from reprieve.backends.http.failures import Lost, Rejected
from reprieve_scheduler.dispatch.trace_context import callers_context
from reprieve_scheduler.encoding import parse, present, to_json
from reprieve_scheduler.errors import SettingsError, Unreachable, UsageError
from reprieve_scheduler.settings.tenants import check_token

if TYPE_CHECKING:
    from typing_extensions import TypeForm

T = TypeVar("T")

log = logging.getLogger("reprieve.client")

# The three together stay below the 120 s for which the ledger remembers a key.
PATIENCE = 60.0
"""How long a server that has answered before may be away."""
LONGEST_WAIT = 25.0
"""In one request, so that proxies let it be, and a connection that died in silence is noticed."""
_SILENCE = 20.0

STORES_DELAY = 150.0
"""How long a server may wait for its store."""

_STRANGERS_PATIENCE = 5.0  # One that has never answered is more likely misnamed than restarting.
_WARN_AFTER = 5.0


class Request(NamedTuple):
    method: str
    path: str
    fields: dict[str, Any] | None = None
    """The body, or for GET the query. Those that are None are left out."""
    key: str | None = None
    content: bytes | AsyncIterator[bytes] | None = None
    """A body that is not JSON. A stream cannot be repeated, so it is for `try_once`."""


def new_key() -> str:
    return secrets.token_hex(16)


def pauses() -> Iterator[float]:
    """Uneven, so that agents do not all come back at the same moment."""
    longest = 0.02
    while True:
        yield random.uniform(longest / 2, longest)
        longest = min(2 * longest, 1)


class Server:
    def __init__(self, url: str, token: SecretStr | None) -> None:
        self._base = _checked_url(url)
        self.url = str(self._base).rstrip("/")
        self._headers = {"Authorization": f"Bearer {_checked_token(token)}", "User-Agent": "reprieve"}
        self._connections = Connections(self._base)
        self._has_answered = self._has_warned = self.closed = False
        self.loop: asyncio.AbstractEventLoop | None = None

    def require_usable(self) -> None:
        if self.closed:
            raise UsageError("this client is closed: make a new one")
        self.loop = self.loop or asyncio.get_running_loop()
        if self.loop is not asyncio.get_running_loop():
            raise UsageError(
                "this AsyncClient belongs to another event loop: make one in each loop, or use a Client"
            )

    async def close(self) -> None:
        self.closed = True
        await self._connections.close()

    async def try_once(self, answer: "TypeForm[T]", request: Request, waits: float = 0) -> T:
        """`waits` is how long the server may take on purpose. Raises Lost if no server answers."""
        self.require_usable()
        try:
            response = await self._connections.exchange(self._encoded(request), waits + _SILENCE)
        except httpx2.RequestError as error:
            raise failures.of_transport(error, self.url) from None
        try:
            if response.is_success:
                parsed = parse(answer, response.content or b"null")
                self._has_answered, self._has_warned = True, False
                return parsed
        except ValidationError:
            pass
        raise failures.of_reply(response, self.url)

    async def stream(self, request: Request) -> AsyncIterator[bytes]:
        """A reply's body, as it comes. After a loss it is asked for again, and goes on where it was."""
        given, give_up, pausing = 0, None, pauses()
        while True:
            self.require_usable()
            try:
                async with self._connections.opening(self._encoded(request), STORES_DELAY) as response:
                    if not response.is_success:
                        await response.aread()
                        raise failures.of_reply(response, self.url)
                    came = 0
                    async for chunk in response.aiter_bytes(2**20):
                        if (came := came + len(chunk)) > given:
                            new, given, give_up = chunk[given - came :], came, None
                            yield new
                    return
            except (httpx2.RequestError, Lost) as error:
                lost = error if isinstance(error, Lost) else failures.of_transport(error, self.url)
                give_up = give_up or time.monotonic() + PATIENCE
                if not isinstance(lost, Lost) or time.monotonic() >= give_up:
                    raise lost from None
            await asyncio.sleep(next(pausing))

    def _encoded(self, request: Request) -> httpx2.Request:
        url, fields = f"{self.url}/v1{request.path}", present(**request.fields or {})
        trace = {name: text.strip() for name, text in callers_context().items() if text.isprintable()}
        headers = self._headers | trace | present(**{"Idempotency-Key": request.key})
        if request.method == "GET" or request.content is not None or not fields:
            return httpx2.Request(
                request.method, url, params=fields or None, headers=headers, content=request.content
            )
        headers["Content-Type"] = "application/json"
        return httpx2.Request(request.method, url, content=to_json(fields), headers=headers)

    async def ask(self, answer: "TypeForm[T]", request: Request, waits: float = 0) -> T:
        """Repeats the request while no server answers, and raises Unreachable when patience ends."""
        first_loss, was_sent, pausing = None, False, pauses()
        while True:
            try:
                return await self.try_once(answer, request, waits)
            except Lost as lost:
                first_loss, was_sent = first_loss or time.monotonic(), was_sent or lost.was_sent
                away = time.monotonic() - first_loss
                if away >= (PATIENCE if self._has_answered else _STRANGERS_PATIENCE if was_sent else 0):
                    self._has_answered = False  # So that cleaning up does not wait as long again.
                    raise
                if away >= _WARN_AFTER and not self._has_warned:
                    self._has_warned = True
                    log.warning("%s is not answering: trying again for up to %.0f s", self.url, PATIENCE)
            await asyncio.sleep(next(pausing))

    async def wait(self, answer: "TypeForm[T]", waiting: Callable[[float], Request], seconds: float) -> T:
        """`waiting` makes a request that waits so long. An outage is an error if it outlasts the wait."""
        end, pausing = time.monotonic() + seconds, pauses()
        while (left := round(end - (began := time.monotonic()), 3)) > 0:
            request = waiting(part := min(left, LONGEST_WAIT))
            try:
                result = await self.try_once(answer, request, part)
                if part == left or time.monotonic() - began < 0.9 * part:
                    return result
            except Rejected:
                raise
            except Unreachable:
                await asyncio.sleep(min(left, next(pausing)))
                if request.key:  # The key would be forgotten in a long outage.
                    await self.ask(answer, waiting(0))
        return await self.ask(answer, waiting(0))


def _checked_url(given: str) -> httpx2.URL:
    """The URL is never quoted, since it may hold a password."""
    try:
        url = httpx2.URL(given.strip())
    except httpx2.InvalidURL:
        url = httpx2.URL()
    if url.scheme not in ("http", "https") or not url.host or (url.port or 0) > 65535:
        raise SettingsError(
            "setting url: give the address of `reprieve serve`, such as https://reprieve.example.com or "
            "http://127.0.0.1:8770. Redis's address is the setting redis_url"
        )
    if url.userinfo or url.query or url.fragment:
        raise SettingsError(
            "setting url: leave out its login, ? and #, and give the token as the setting token"
        )
    return url.copy_with(raw_path=url.raw_path.rstrip(b"/").removesuffix(b"/v1") or b"/")


def _checked_token(given: SecretStr | None) -> str:
    if not given:
        raise SettingsError(
            "url needs a token: set REPRIEVE_TOKEN, or pass token=, to one that the server has"
        )
    try:
        token = SecretStr(given.get_secret_value().strip().removeprefix("Bearer "))
        return check_token(token).get_secret_value()
    except ValueError:
        raise SettingsError(
            "setting token: give one token, of 16 or more letters, digits and -._~+/="
        ) from None
