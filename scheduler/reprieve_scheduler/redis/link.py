"""The way to Redis's primary: it connects on demand, and leaves a server that is the primary no longer."""

import asyncio
import errno
import math
import ssl
import time
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeVar

import hiredis

from reprieve_scheduler.errors import ReprieveError, SettingsError, Unreachable
from reprieve_scheduler.redis.wire import Argument, OnMessage, Wire, ends_within
from reprieve_scheduler.settings.address import Address

__all__ = ["Argument", "Link"]

T = TypeVar("T")

_SLOW_REPLY = 1.5
_SETTLING = 3.0
# OpenSSL's X509_V_ERR codes.
_OUT_OF_DATE, _WRONG_NAME, _STRICT_CHECKS = (9, 10), (62, 64), range(78, 95)
_CHECK_ROLE_EVERY = 1.0
_ASK_SENTINEL_EVERY = 0.25
_SENTINEL_TIMEOUT = 1.0


class Link:
    """Raises Unreachable, and leaves retrying to its user."""

    _server = "Redis"
    _login_settings = "the user and password in redis_url or redis_password"

    def __init__(
        self, locate: Callable[[], Address], timeout: float, on_message: OnMessage | None = None
    ) -> None:
        self._locate, self._timeout, self._on_message = locate, timeout, on_message
        self._wire: Wire | None = None
        self._opening: asyncio.Task[Wire] | None = None
        self._tasks: set[asyncio.Task[Any]] = set()
        self._sentinels: list[_Sentinel] = []
        self._branches: list[Link] = []
        self._troubled_at = -math.inf
        self._needs_primary = False
        self.address = Address()
        self.has_connected = False
        self.loading: set[str] = set()
        """The scripts whose source is on its way to Redis."""

    @property
    def recently_healthy(self) -> bool:
        """Whether Redis has answered promptly for a while."""
        return time.monotonic() - self._troubled_at > _SETTLING

    def branch(self) -> "Link":
        """Another connection to the same server, for what would hold this one up. It closes with this one."""
        self._branches.append(_Branch(self, self._timeout))
        return self._branches[-1]

    async def connect(self, seconds: float) -> "asyncio.Future[None]":
        """Returns a future that is done when this connection is lost."""
        return (await self._live_wire(seconds)).closed

    async def ask(self, *command: Argument, seconds: float = math.inf) -> Any:
        """Redis's reply, unless it is silent for `seconds`. An error is returned, as a hiredis.ReplyError."""
        began, wire = time.monotonic(), await self._live_wire(seconds)
        try:
            reply = await wire.ask(command, seconds)
        except OSError as error:
            raise self._unreachable(error) from None
        finally:
            if time.monotonic() - began > _SLOW_REPLY:
                self._troubled_at = time.monotonic()
        if isinstance(reply, hiredis.ReplyError) and "READONLY " in str(reply)[:300].partition("REPRIEVE")[0]:
            wire.abort()
            raise self._replica()
        return reply

    async def require(self, *command: Argument, seconds: float = math.inf) -> Any:
        """As `ask`, but an error is raised."""
        return self._accepted(await self.ask(*command, seconds=seconds))

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        for link in (*self._branches, *self._sentinels):
            await link.close()
        if self._wire:
            self._wire.abort()
            await asyncio.shield(self._wire.closed)

    def rejection(self, reply: Exception) -> Unreachable:
        self._troubled_at = time.monotonic()
        code, text = str(reply).partition(" ")[0], str(reply).partition(" script:")[0].rstrip(".")
        if code in ("WRONGPASS", "NOAUTH") or "AUTH" in text:
            problem = f"refused the login: check {self._login_settings}"
        elif is_out_of_memory(reply):
            problem = "is out of memory: raise its maxmemory, or lower Reprieve's retention"
        else:
            problem = f"answered: {text}"
        return Unreachable(f"{self._server} at {self.address} {problem}")

    def _accepted(self, reply: Any) -> Any:
        if isinstance(reply, hiredis.ReplyError):
            raise self.rejection(reply)
        return reply

    def start(self, work: Coroutine[Any, Any, T]) -> "asyncio.Task[T]":
        """A task that ends when this link is closed."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        task.add_done_callback(lambda _: task.cancelled() or task.exception())
        return task

    async def _live_wire(self, seconds: float) -> Wire:
        if self._wire and self._wire.is_open:
            return self._wire
        # A task of its own, so that a caller who cannot wait long does not undo the progress made.
        if not self._opening or self._opening.done():
            self._opening = self.start(self._open())
        opening = self._opening
        if not await ends_within(opening, min(seconds, self._timeout)) or opening.cancelled():
            raise self._unreachable(TimeoutError())
        if isinstance(error := opening.exception(), ReprieveError):
            raise type(error)(*error.args)  # A copy, since each caller marks it with its own call.
        return opening.result()

    async def _open(self) -> Wire:
        if self._wire:
            self._troubled_at = time.monotonic()
        self.address = self._locate()
        self.address = address = await self._find()
        wire = Wire(self._timeout, self._on_message)
        try:
            await wire.open(address)
            try:
                if address.password:
                    login = ("AUTH", *filter(None, [address.username]), address.password)
                    self._accepted(await wire.ask(login, math.inf))
                await self._settle_in(wire)
            except BaseException:
                wire.abort()
                raise
        except OSError as error:
            raise self._unreachable(error) from None
        self._wire, self.has_connected = wire, True
        return wire

    async def _find(self) -> Address:
        address = self._locate()
        if not address.sentinels:
            return address
        self._needs_primary = True
        host, port = await self.from_a_sentinel(lambda sentinel: sentinel.primary(address.master))
        return replace(address, host=host, port=port, sentinels=())

    async def from_a_sentinel(self, ask: Callable[["_Sentinel"], Awaitable[T]]) -> T:
        """The answer of the first that does not raise Unreachable."""
        self._sentinels = self._sentinels or [
            _Sentinel(each, min(self._timeout, _SENTINEL_TIMEOUT)) for each in self._locate().sentinels
        ]
        problems = []
        for sentinel in list(self._sentinels):
            try:
                return await ask(sentinel)
            except Unreachable as error:
                problems.append(str(error))
                self._sentinels.sort(key=lambda each: each is sentinel)  # It is asked last next time.
        raise Unreachable("; ".join(problems))

    async def _settle_in(self, wire: Wire) -> None:
        await self._check_role(wire)
        self._accepted(
            await wire.ask(("SELECT", self.address.db) if self.address.db else ("PING",), math.inf)
        )
        self._watch(wire)

    async def _check_role(self, wire: Wire) -> None:
        # HELLO needs no permission. A subscriber may send it only under the third protocol.
        reply = await wire.ask(("HELLO", 3 if self._on_message else 2), math.inf)
        if isinstance(reply, hiredis.ReplyError):
            return  # Some proxies do not know it. READONLY still moves a writer on.
        facts = reply if isinstance(reply, dict) else dict(zip(reply[::2], reply[1::2], strict=True))
        if facts.get(b"mode") == b"cluster":
            raise SettingsError(
                f"Redis at {self.address} is in cluster mode, which Reprieve does not support: "
                "use a single primary, with Sentinel for failover"
            )
        if facts.get(b"mode") == b"sentinel":
            raise SettingsError(f"{self.address} is a Sentinel: write sentinel://{self.address}?master=NAME")
        if facts.get(b"role") != b"replica":
            self._needs_primary = True
        elif self._needs_primary:  # One that was pointed at a replica from the start may read from it.
            raise self._replica()

    def _watch(self, wire: Wire) -> None:
        """A reader or a subscriber is never told READONLY, and a deposed primary learns of it late."""

        async def check_sentinels() -> None:
            with suppress(Unreachable):  # The primary may be well, though no Sentinel answers.
                if await self._find() != self.address:
                    raise ConnectionError("Sentinel has named another primary")

        async def repeat(check: Callable[[], Coroutine[Any, Any, None]], every: float) -> None:
            try:
                while not (await asyncio.wait([wire.closed], timeout=every))[0]:
                    await check()
            except (OSError, ReprieveError) as error:
                wire.abort(error if isinstance(error, OSError) else None)

        self.start(repeat(lambda: self._check_role(wire), _CHECK_ROLE_EVERY))
        if self._sentinels:
            self.start(repeat(check_sentinels, _ASK_SENTINEL_EVERY))

    def _replica(self) -> Unreachable:
        self._troubled_at = time.monotonic()
        return Unreachable(
            f"Redis at {self.address} is a read-only replica: wait for the failover, or correct redis_url"
        )

    def _certificate_advice(self, code: int) -> str:
        if code in _STRICT_CHECKS:
            return (
                "Python 3.13 and later check certificates strictly. Make it again with what it lacks; "
                "for an authority, give openssl `-addext keyUsage=critical,keyCertSign`"
            )
        if code in _WRONG_NAME:
            return "use a host name in redis_url that the certificate lists"
        if code in _OUT_OF_DATE:
            return "renew it, or correct this machine's clock"
        if authority := (self.address.tls or {}).get("ssl_ca_certs"):
            return f"check that {authority} holds the authority that signed it, and any intermediate ones"
        return "name its authority with ?ssl_ca_certs=FILE in redis_url"

    def _unreachable(self, error: OSError) -> Unreachable:
        self._troubled_at = time.monotonic()
        server = f"{self._server} at {self.address}"
        if isinstance(error, ssl.SSLCertVerificationError):
            return Unreachable(
                f"{server} has a certificate that is not trusted ({error.verify_message}): "
                + self._certificate_advice(error.verify_code)
            )
        if error.errno in (errno.EMFILE, errno.ENFILE):
            return Unreachable(
                f"cannot connect to {server}, with too many files open here: raise `ulimit -n`"
            )
        cause = "no answer in time" if isinstance(error, TimeoutError) else error.strerror or str(error)
        cause = "connection refused" if isinstance(error, ConnectionRefusedError) else cause
        return Unreachable(f"cannot reach {server} ({cause}): start it, or correct redis_url")


class _Branch(Link):
    def __init__(self, trunk: Link, timeout: float) -> None:
        super().__init__(lambda: trunk.address, timeout)
        self._trunk = trunk
        self.has_connected = True

    async def _find(self) -> Address:
        self._trunk_lost = await self._trunk.connect(self._timeout)
        self._needs_primary = True
        return self._trunk.address

    def _watch(self, wire: Wire) -> None:
        self._trunk_lost.add_done_callback(lambda _: wire.abort())


class _Sentinel(Link):
    _server = "Sentinel"
    _login_settings = "redis_sentinel_password and redis_sentinel_user"

    def __init__(self, address: Address, timeout: float) -> None:
        super().__init__(lambda: address, timeout)

    async def primary(self, name: str) -> tuple[str, int]:
        if found := await self.require("SENTINEL", "GET-MASTER-ADDR-BY-NAME", name):
            return found[0].decode(), int(found[1])
        raise Unreachable(f"Sentinel at {self.address} has no master named {name!r}: correct redis_url")

    async def _settle_in(self, wire: Wire) -> None:
        pass


def is_out_of_memory(reply: Exception) -> bool:
    return str(reply).startswith("OOM") or "OOM command" in str(reply)
