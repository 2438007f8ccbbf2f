"""Connections to one server. Redirects are not followed, so the token goes nowhere else."""

import ipaddress
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cached_property
from urllib.request import getproxies, proxy_bypass

import httpx2

from reprieve_scheduler.errors import SettingsError

_MOST_IDLE = 100
_IDLE_SECONDS = 55  # Gateways forget a connection that is idle for long, and tell neither end.
_CONNECT_WITHIN = 5.0


class Connections:
    """Each transport holds one connection. httpx2's own pool looks at all of its own for every request."""

    def __init__(self, url: httpx2.URL) -> None:
        self._url, self._proxy = url, _proxy_for(url)
        self._idle: list[httpx2.AsyncHTTPTransport] = []
        self._closed = False

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        # Without TLS, no time is spent on loading certificates.
        if self._url.scheme == "http":
            return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        try:
            return httpx2.create_ssl_context()
        except OSError as error:
            raise SettingsError(f"the certificates in SSL_CERT_FILE cannot be read: {error}") from None

    async def exchange(self, request: httpx2.Request, silence: float) -> httpx2.Response:
        """The whole reply. Raises httpx2.TransportError, also after `silence` seconds without a byte."""
        request.extensions["timeout"] = {"connect": _CONNECT_WITHIN, "read": silence, "write": silence}
        transport = self._idle.pop() if self._idle else self._new()
        try:
            response = await transport.handle_async_request(request)  # It closes a connection that fails.
            await response.aread()
        except httpx2.TimeoutException:
            await self._close_idle()  # They may have died with it, and each would take as long to show that.
            raise
        if self._closed or len(self._idle) >= _MOST_IDLE:
            await transport.aclose()
        else:
            self._idle.append(transport)
        return response

    @asynccontextmanager
    async def opening(self, request: httpx2.Request, silence: float) -> AsyncIterator[httpx2.Response]:
        """A reply whose body is yet to be read, on a connection of its own."""
        request.extensions["timeout"] = {"connect": _CONNECT_WITHIN, "read": silence, "write": silence}
        async with self._new() as transport:
            yield await transport.handle_async_request(request)

    def _new(self) -> httpx2.AsyncHTTPTransport:
        limits = httpx2.Limits(keepalive_expiry=_IDLE_SECONDS)
        return httpx2.AsyncHTTPTransport(verify=self._tls, limits=limits, proxy=self._proxy)

    async def close(self) -> None:
        self._closed = True
        await self._close_idle()

    async def _close_idle(self) -> None:
        while self._idle:
            await self._idle.pop().aclose()


def _proxy_for(url: httpx2.URL) -> str | None:
    """As HTTPS_PROXY, NO_PROXY and the like say. A proxy's loopback is not ours."""
    try:
        is_local = ipaddress.ip_address(url.host).is_loopback
    except ValueError:
        is_local = url.host == "localhost"
    proxies = {} if is_local or proxy_bypass(url.netloc.decode()) else getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    return proxy if not proxy or "://" in proxy else f"http://{proxy}"
