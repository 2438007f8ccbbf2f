"""Decides which addresses are the internet, for `web_fetch` and for the sandbox."""

import asyncio
import socket
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from ipaddress import IPv4Network, IPv6Network, ip_address, ip_network

import ada_url
import psutil

from reprieve_workers.tools.authoring.context import DependencyError, Refusal

Subnet = IPv4Network | IPv6Network

_NAT64, _6TO4 = IPv6Network("64:ff9b::/96"), IPv6Network("2002::/16")
_RESERVED = (
    *("0.0.0.0/8", "10.0.0.0/8", "100.64.0.0/10", "127.0.0.0/8", "169.254.0.0/16", "172.16.0.0/12"),
    *("192.0.0.0/24", "192.0.2.0/24", "192.168.0.0/16", "198.18.0.0/15", "198.51.100.0/24"),
    *("203.0.113.0/24", "224.0.0.0/3", "2001::/23", "2001:db8::/32", "3fff::/20", "4000::/2", "8000::/1"),
    "168.63.129.16",  # Azure's own services, which each of its machines finds at this address.
    *map(str, IPv6Network("::/3").address_exclude(_NAT64)),
)


def closed_subnets() -> list[Subnet]:
    """All that is not the internet. That takes in this host's addresses: no firewall lies before them."""
    own = [
        each.address.partition("%")[0]
        for addresses in psutil.net_if_addrs().values()
        for each in addresses
        if each.family in (socket.AF_INET, socket.AF_INET6)
    ]
    return list(_with_carriers((*_RESERVED, *own)))


@lru_cache(1)
def _with_carriers(texts: tuple[str, ...]) -> list[Subnet]:
    """Each IPv4 subnet is also within reach of the IPv6 addresses that carry it."""
    subnets = [ip_network(each) for each in texts]
    return subnets + [
        IPv6Network((int(by[0]) | (int(subnet[0]) << (96 - by.prefixlen)), by.prefixlen + subnet.prefixlen))
        for subnet in subnets
        if subnet.version == 4
        for by in (_NAT64, _6TO4)
    ]


def is_public(text: str) -> bool:
    address = ip_address(text)
    address = getattr(address, "ipv4_mapped", None) or address
    return not any(address in subnet for subnet in closed_subnets())


def check_addresses(host: str, addresses: Iterable[str], allow_hosts: Iterable[str]) -> None:
    """Refuse a host with any private address, unless it is listed.

    Hosts are compared by name: listing an address does not admit every name that is pointed at it.
    """
    if _plain(host) in map(_plain, allow_hosts):
        return
    for address in addresses:
        if not is_public(address):
            subject = host if address == host else f"{host} resolves to {address}, which"
            raise Refusal(
                f"{subject} is a private address, or this machine's own. "
                f"To allow it, add {host!r} to web.allow_hosts"
            )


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
