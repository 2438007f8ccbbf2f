"""Downloads one URL, within a size limit, from addresses that are allowed."""

import ssl
import string
from contextlib import aclosing
from dataclasses import dataclass
from urllib.parse import quote

import ada_url
import httpx2

from reprieve_scheduler.settings.sections import WebSettings
from reprieve_workers.tools.authoring.context import DependencyError, Refusal, ToolError
from reprieve_workers.tools.web.addresses import allowed_addresses

MAX_REDIRECTS = 20
CONNECT_SECONDS = 10
HEADERS = {"User-Agent": "Reprieve", "Accept": "text/*, */*;q=0.8", "Accept-Encoding": "gzip"}
UNREADABLE_ENCODINGS = {"br", "zstd", "compress", "x-compress", "dcb", "dcz"}


@dataclass
class Download:
    url: str  # After redirects.
    response: httpx2.Response
    body: bytes
    cut: bool


async def download(address: str, settings: WebSettings) -> Download:
    url, cookies = None, httpx2.Cookies()
    for _ in range(MAX_REDIRECTS + 1):
        url = _join(url, address)
        try:
            # A transport for each hop: a pooled connection is known only by its IP address, and was
            # verified for another name. A bare transport also ignores proxies, which would evade the check.
            async with (
                _transport(url) as transport,
                aclosing(await _get(transport, url, cookies, settings)) as response,
            ):
                if not response.has_redirect_location:
                    return Download(str(url), response, *await _read(response, settings.max_size))
                cookies.extract_cookies(response)
                # Bytes outside ASCII go back to the server as they came, whatever their encoding.
                response.headers.encoding = "latin-1"
                address = quote(response.headers["location"], string.printable, "latin-1")
        except httpx2.TransportError as error:
            raise DependencyError(
                f"cannot fetch from {url.host}: {str(error) or type(error).__name__}"
            ) from None
    raise ToolError(f"gave up after {MAX_REDIRECTS} redirects, at {url}")


def _join(base: httpx2.URL | None, address: str) -> httpx2.URL:
    """Read as a browser reads it. The host that is then checked is the one that is connected to."""
    try:
        url = httpx2.URL(ada_url.URL(address, str(base) if base else None).href)
    except (httpx2.InvalidURL, ValueError):
        raise Refusal(
            f"{address!r} is not a valid URL: it needs http:// or https://, a host, and no port above 65535"
        ) from None
    if url.scheme not in ("http", "https"):
        raise Refusal(f"{address!r} cannot be fetched: a URL must start with http:// or https:// and a host")
    if url.userinfo:
        raise Refusal("a URL with a user name or password cannot be fetched")
    return url


def _transport(url: httpx2.URL) -> httpx2.AsyncHTTPTransport:
    # Loading the trusted certificates is slow, so plain HTTP gets a context that trusts none.
    return httpx2.AsyncHTTPTransport(verify=url.scheme == "https" or ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))


async def _get(
    transport: httpx2.AsyncHTTPTransport, url: httpx2.URL, cookies: httpx2.Cookies, settings: WebSettings
) -> httpx2.Response:
    host = url.raw_host.decode()
    # Cookies belong to the host's name, not to the address that the request is sent to.
    by_name = httpx2.Request("GET", url, headers=HEADERS, cookies=cookies)

    async def get_from(address: str) -> httpx2.Response:
        request = httpx2.Request(
            "GET",
            url.copy_with(host=address),
            headers=by_name.headers,
            extensions={"sni_hostname": host, "timeout": {"connect": CONNECT_SECONDS}},
        )
        response = await transport.handle_async_request(request)
        response.request = by_name
        return response

    *others, last = await allowed_addresses(host, settings.allow_hosts)
    for address in others:
        try:
            return await get_from(address)
        except (httpx2.ConnectError, httpx2.ConnectTimeout):
            continue
    return await get_from(last)


async def _read(response: httpx2.Response, max_size: int) -> tuple[bytes, bool]:
    """The body and whether it was cut. httpx2 inflates a little at a time, so memory stays bounded."""
    encodings = response.headers.get("content-encoding", "").lower().replace("x-gzip", "gzip")
    if UNREADABLE_ENCODINGS.intersection(map(str.strip, encodings.split(","))):
        raise ToolError(f"the server compressed its answer with {encodings}, though only gzip was offered")
    response.headers["content-encoding"] = encodings
    body = bytearray()
    try:
        async for chunk in response.aiter_bytes():
            body += chunk
            if max(len(body), response.num_bytes_downloaded) > max_size:
                return bytes(body[:max_size]), True
    except httpx2.DecodingError as error:
        raise ToolError(f"the server's {encodings} data is damaged: {error}") from None
    return bytes(body), False
