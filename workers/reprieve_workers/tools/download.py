"""Downloads one URL, within a size limit, from addresses that are allowed."""

import ssl
import zlib
from contextlib import aclosing
from dataclasses import dataclass

import httpx

from reprieve_scheduler.settings.sections import WebSettings
from reprieve_workers.tools.addresses import allowed_addresses
from reprieve_workers.tools.context import DependencyError, Refusal, ToolError

MAX_REDIRECTS = 10
CONNECT_SECONDS = 10
HEADERS = {"User-Agent": "Reprieve", "Accept": "text/*, */*;q=0.8", "Accept-Encoding": "gzip"}
GZIP_WINDOW = zlib.MAX_WBITS | 16


@dataclass
class Download:
    url: str  # After redirects.
    response: httpx.Response
    body: bytes
    cut: bool


async def download(address: str, settings: WebSettings) -> Download:
    url = httpx.URL()
    for _ in range(MAX_REDIRECTS + 1):
        url = _join(url, address)
        try:
            # A transport for each hop: a pooled connection is known only by its IP address, and was
            # verified for another name. A bare transport also ignores proxies, which would evade the check.
            async with (
                _transport(url) as transport,
                aclosing(await _get(transport, url, settings)) as response,
            ):
                if not response.has_redirect_location:
                    return Download(str(url), response, *await _read(response, settings.max_size))
                address = response.headers["location"]
        except httpx.TransportError as error:
            raise DependencyError(
                f"cannot fetch from {url.host}: {str(error) or type(error).__name__}"
            ) from None
    raise ToolError(f"gave up after {MAX_REDIRECTS} redirects, at {url}")


def _join(base: httpx.URL, address: str) -> httpx.URL:
    try:
        url = base.join(address)
        has_host = bool(url.host)
    except (httpx.InvalidURL, ValueError) as error:
        raise Refusal(f"{address!r} is not a valid URL: {error}") from None
    if url.scheme not in ("http", "https") or not has_host:
        raise Refusal(f"{address!r} cannot be fetched: a URL must start with http:// or https:// and a host")
    if "%" in url.host:
        raise Refusal(f"{address!r} is not a valid URL: its host has a character that no name can have")
    if not 0 <= (url.port or 0) <= 65535:
        raise Refusal(f"{address!r} is not a valid URL: its port is out of range")
    if url.userinfo:
        raise Refusal("a URL with a user name or password cannot be fetched")
    return url


def _transport(url: httpx.URL) -> httpx.AsyncHTTPTransport:
    # Loading the trusted certificates is slow, so plain HTTP gets a context that trusts none.
    return httpx.AsyncHTTPTransport(verify=url.scheme == "https" or ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))


async def _get(transport: httpx.AsyncHTTPTransport, url: httpx.URL, settings: WebSettings) -> httpx.Response:
    host = url.raw_host.decode()

    async def get_from(address: str) -> httpx.Response:
        request = httpx.Request(
            "GET",
            url.copy_with(host=address),
            headers=HEADERS | {"Host": url.netloc.decode()},
            extensions={"sni_hostname": host, "timeout": {"connect": CONNECT_SECONDS}},
        )
        return await transport.handle_async_request(request)

    *others, last = await allowed_addresses(host, settings.allow_hosts)
    for address in others:
        try:
            return await get_from(address)
        except (httpx.ConnectError, httpx.ConnectTimeout):
            continue
    return await get_from(last)


async def _read(response: httpx.Response, max_size: int) -> tuple[bytes, bool]:
    """The body and whether it was cut. httpx would inflate each chunk whole, however large it became."""
    encoding = response.headers.get("content-encoding", "").lower()
    if encoding not in ("", "identity", "gzip"):
        raise ToolError(f"the server compressed its answer with {encoding}, though only gzip was offered")
    inflater = zlib.decompressobj(GZIP_WINDOW) if encoding == "gzip" else None
    body = bytearray()
    async for chunk in response.aiter_raw():
        try:
            body += inflater.decompress(chunk, max_size + 1 - len(body)) if inflater else chunk
        except zlib.error as error:
            raise ToolError(f"the server's gzip data is damaged: {error}") from None
        if max(len(body), response.num_bytes_downloaded) > max_size:
            return bytes(body[:max_size]), True
    if inflater and response.num_bytes_downloaded and (not inflater.eof or inflater.unused_data):
        raise ToolError("the server's gzip data is damaged: it does not end where the answer does")
    return bytes(body), False
