"""Decides which network addresses `web_fetch` may connect to."""

import asyncio
import socket
from collections.abc import Iterable
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, IPv6Network, ip_address

import ada_url

from reprieve_workers.tools.authoring.context import DependencyError, Refusal

NAT64 = IPv6Network("64:ff9b::/96")


def is_public(text: str) -> bool:
    address = ip_address(text)
    if isinstance(address, IPv6Address):
        translated = IPv4Address(address.packed[-4:]) if address in NAT64 else None
        if carried := address.ipv4_mapped or address.sixtofour or translated:
            address = carried
        elif address.is_site_local:
            return False
    return address.is_global and not (address.is_multicast or address.is_reserved)


def check_addresses(host: str, addresses: Iterable[str], allow_hosts: Iterable[str]) -> None:
    """Refuse a host with any private address, unless it is listed.

    Hosts are compared by name: listing an address does not admit every name that is pointed at it.
    """
    if _plain(host) in map(_plain, allow_hosts):
        return
    for address in addresses:
        if not is_public(address):
            subject = host if address == host else f"{host} resolves to {address}, which"
            raise Refusal(f"{subject} is a private address. To allow it, add {host!r} to web.allow_hosts")


async def allowed_addresses(host: str, allow_hosts: Iterable[str]) -> list[str]:
    """Connect to these and not to `host`, whose next look-up could give a different answer."""
    try:
        found = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
    except (socket.gaierror, UnicodeError) as error:
        raise DependencyError(f"cannot find the host {host}: {error}") from None
    addresses = list(dict.fromkeys(str(entry[4][0]) for entry in found))
    check_addresses(host, addresses, allow_hosts)
    return addresses


def _plain(host: str) -> str:
    """The host as a parsed URL spells it, so that a listed `bücher.test` or `127.1` matches."""
    host = host.strip("[]")
    with suppress(ValueError):
        host = ada_url.URL(f"http://[{host}]" if ":" in host else f"http://{host}").hostname
    return host.removesuffix(".")
