"""What a run may reach that is not public: resolvers, proxies, package indexes and `sandbox.allow_hosts`."""

import re
import socket
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from ipaddress import ip_network
from pathlib import Path

from reprieve_scheduler.errors import SettingsError
from reprieve_workers.executors.sandbox import firewall
from reprieve_workers.executors.sandbox.firewall import Opening
from reprieve_workers.executors.sandbox.indexes import Indexes
from reprieve_workers.tools.web.addresses import Subnet, closed_subnets

FRESH_FOR = 30
_LOOKUP_TIME = 3


class Openings:
    def __init__(self, allowed: Iterable[tuple[str, int | None]], indexes: Indexes) -> None:
        self._wanted = {(host, port, "tcp, udp") for host, port in allowed}
        self._found: dict[str, list[Subnet]] = {host: [] for host, _, _ in self._wanted}
        self._lock, self._stale_at = threading.Lock(), 0.0
        self.ruleset = firewall.ruleset(closed_subnets(), ())
        self.is_known = threading.Event()
        """Until then, which takes a second or so, `ruleset` opens nothing."""
        threading.Thread(target=self._learn, args=[indexes], daemon=True).start()

    def _learn(self, indexes: Indexes) -> None:
        try:
            indexes.ask_for_defaults()
            self.add(indexes.hosts)
            self.refresh()
        finally:
            self.is_known.set()

    def add(self, hosts: Iterable[tuple[str, int]]) -> None:
        """Proxies and indexes, which the next `refresh` opens. It may block."""
        if new := {(host, port, "tcp") for host, port in hosts} - self._wanted:
            with self._lock:
                self._wanted = self._wanted | new
                self._found = {host: [] for host, _, _ in new} | self._found
                self._stale_at = 0.0

    def refresh(self) -> None:
        """Brings `ruleset` up to date, since names move and the host's own addresses change. It blocks."""
        with self._lock:
            if time.monotonic() < self._stale_at:
                return
            lookups = [threading.Thread(target=self._look_up, args=[h], daemon=True) for h in self._found]
            deadline = time.monotonic() + _LOOKUP_TIME
            for lookup in lookups:
                lookup.start()
            for lookup in lookups:
                lookup.join(deadline - time.monotonic())
            closed = closed_subnets()
            openings = {Opening(subnet, 53) for subnet in _resolvers()} | {
                Opening(subnet, port, protocols)
                for host, port, protocols in self._wanted
                for subnet in self._found.get(host, ())
                if any(subnet.overlaps(each) for each in closed)
            }
            self.ruleset = firewall.ruleset(closed, openings)
            self._stale_at = time.monotonic() + FRESH_FOR

    def _look_up(self, host: str) -> None:
        """A name that gets no answer keeps its last one."""
        try:
            self._found[host] = [_subnet(host)]
        except ValueError:
            with suppress(OSError, UnicodeError):
                answers = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
                self._found[host] = [_subnet(str(each[4][0])) for each in answers]


def allowed_host(entry: str) -> tuple[str, int | None]:
    """The host and port of an entry of `sandbox.allow_hosts`. Raises SettingsError."""
    try:
        host, port = _split(entry)
    except ValueError:
        raise SettingsError(
            f"sandbox.allow_hosts has {entry!r}: give a name, an address or a subnet, with or without a "
            'port, such as "db.internal:5432" or "10.1.0.0/16". It takes no URL and no wildcard'
        ) from None
    if host == "::1" or (not port and re.fullmatch(r"localhost\.?|127\.[\d./]+", host, re.IGNORECASE)):
        raise SettingsError(
            f"sandbox.allow_hosts has {entry!r}, but each run has a loopback of its own: "
            'name a port of the worker\'s 127.0.0.1 to be put in it, as in "localhost:5432"'
        )
    return host, port


def _split(entry: str) -> tuple[str, int | None]:
    """Takes a name, an address or a subnet, each with or without a port. Raises ValueError."""
    found = re.fullmatch(r"\[(.+)\](?::(\d+))?|([^:]+)(?::(\d+))?", entry)
    host, port = (found[1] or found[3], found[2] or found[4]) if found else (entry, None)
    if not re.fullmatch(r"[\w.-]*[^\W\d][\w.-]*", host):
        ip_network(host, strict=False)
    if port and not 0 < int(port) < 1 << 16:
        raise ValueError(port)
    return host, int(port) if port else None


def _subnet(text: str) -> Subnet:
    return ip_network(text.partition("%")[0], strict=False)


def _resolvers() -> list[Subnet]:
    found = []
    with suppress(OSError):
        for address in re.findall(
            r"(?m)^nameserver\s+([^\s#;]+)", Path("/etc/resolv.conf").read_text(errors="replace")
        ):
            with suppress(ValueError):
                found.append(_subnet(address))
    return found or [_subnet("127.0.0.1")]  # As the C library does.
