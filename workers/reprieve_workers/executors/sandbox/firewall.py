"""The packet filter inside a run's network namespace, which lets out the internet and a few openings.

Routes would not do: a socket that is bound to a device, or sends to a multicast group, goes round them.
"""

from collections.abc import Collection, Iterable
from ipaddress import collapse_addresses, ip_network
from typing import Any, NamedTuple

from reprieve_workers.tools.web.addresses import Subnet

# The helper's own subnets. It would hide a real one, and its usual 10.0.2.0/24 is in many clouds.
LINK = {4: ip_network("10.254.213.0/24"), 6: ip_network("fd00::/64")}
_HOSTS_LOOPBACK, _HOSTS_RESOLVER = 2, 3
"""What the helper takes these addresses of its subnets to mean."""
_NEVER = ("0.0.0.0/8", "127.0.0.0/8", "224.0.0.0/3", "::/127", "::ffff:0:0/96", "ff00::/8")
_FAMILY = {4: "ip", 6: "ip6"}


class Opening(NamedTuple):
    subnet: Subnet
    port: int | None
    """None is every port."""
    protocols: str = "tcp, udp"


def ruleset(closed: Iterable[Subnet], openings: Collection[Opening]) -> str:
    """For nft, which puts it in place of the last one in a single step."""
    to_the_host, redirects, allowed = [], [], []
    for opening in sorted(openings, key=str):
        subnet, port, _ = opening
        if not subnet.is_loopback:
            allowed.append(f"{_match(opening)} accept")
        elif port and subnet.version == 4:  # Linux takes no reply for ::1 from another device.
            is_stub = port == 53 and str(subnet[0]) != "127.0.0.1"
            outside = LINK[4][_HOSTS_RESOLVER if is_stub else _HOSTS_LOOPBACK]
            redirects.append(f"{_match(opening)} dnat ip to {outside}")
            to_the_host.append(f"{_match(opening._replace(subnet=ip_network(outside)))} accept")
    chains = _chain(
        "filter hook output priority 0",
        "oifname lo accept",
        "icmpv6 type { nd-router-solicit, nd-neighbor-solicit, nd-neighbor-advert } accept",
        *to_the_host,
        # No opening, however wide, takes in the host's loopback.
        *_reject([*LINK.values(), *map(ip_network, _NEVER)]),
        *allowed,
        *_reject(closed),
    )
    if redirects:
        chains += _chain("nat hook output priority -100", *redirects)
        chains += _chain("nat hook postrouting priority 100", "ct status dnat masquerade")
    return f"flush ruleset\ntable inet sandbox {{\n{chains}}}\n"


def _match(opening: Opening) -> str:
    subnet, port, protocols = opening
    ports = f" meta l4proto {{ {protocols} }} th dport {port}" if port else ""
    return f"{_FAMILY[subnet.version]} daddr {subnet}{ports}"


def _reject(subnets: Iterable[Subnet]) -> list[str]:
    by_version: dict[int, list[Any]] = {4: [], 6: []}
    for subnet in subnets:
        by_version[subnet.version].append(subnet)
    return [
        f"{_FAMILY[version]} daddr {{ {', '.join(map(str, collapse_addresses(each)))} }} "
        "reject with icmpx type host-unreachable"
        for version, each in by_version.items()
    ]


def _chain(kind: str, *rules: str) -> str:
    name = "_".join(kind.split()[:3])
    return "\n".join([f"chain {name} {{", f"type {kind}", *rules, "}\n"])
