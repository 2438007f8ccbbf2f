"""Where Redis is, in the forms that our link and kombu each need."""

import re
import ssl
from dataclasses import dataclass, field
from typing import Any, Self
from urllib.parse import parse_qsl, quote, unquote, urlsplit

_TLS_OPTIONS = ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile")
_SHAPE = (
    "use redis://[user:password@]host[:port][/db], rediss://… for TLS, unix:///path, "
    "or sentinel://host[:port],host[:port][/db]?master=NAME"
)
_PORTS = {"redis": 6379, "rediss": 6379, "unix": 6379, "sentinel": 26379, "sentinels": 26379}


@dataclass(frozen=True)
class Address:
    host: str = ""
    port: int = 6379
    path: str | None = None
    db: int = 0
    username: str | None = None
    password: str | None = field(default=None, repr=False)
    tls: dict[str, str] | None = None
    sentinels: tuple["Address", ...] = ()
    """If there are any, they say where the primary called `master` is, and `host` is empty."""
    master: str = ""

    @classmethod
    def parse(
        cls,
        url: str,
        password: str | None = None,
        sentinel_password: str | None = None,
        sentinel_user: str | None = None,
    ) -> Self:
        """Errors never quote the URL, which may hold a password."""
        try:
            scheme, _, rest = url.strip().partition("://")
            # urlsplit knows nothing of lists, so it gets each host by itself.
            login, names, tail = re.split(r"^([^/?#]*@)?([^/?#]*)", rest)[1:]
            hosts = [urlsplit(f"{scheme}://{login or ''}{name}{tail}") for name in names.split(",")]
            parts = hosts[0] if rest else urlsplit(url.strip())
            options = dict(parse_qsl(parts.query))
            on_socket = parts.scheme == "unix"
            db = int(options.pop("db", 0 if on_socket else parts.path[1:] or 0))
            places = [(each.hostname or "", each.port or _PORTS.get(parts.scheme, 0)) for each in hosts]
        except ValueError:
            raise ValueError(f"not a Redis URL: {_SHAPE}, with / ? # in a password percent-encoded") from None
        by_sentinel, secure = parts.scheme.startswith("sentinel"), parts.scheme in ("rediss", "sentinels")
        named = parts.path if on_socket else all(host for host, _ in places)
        if parts.scheme not in _PORTS or not named or (len(places) > 1 and not by_sentinel):
            raise ValueError(f"not a Redis URL: {_SHAPE}")
        master = options.pop("master", "") if by_sentinel else ""
        if by_sentinel and not master:
            raise ValueError("a Sentinel URL must name the primary: add ?master=NAME")
        if set(options) - set(_TLS_OPTIONS if secure else ()):
            raise ValueError(
                "the URL's only options are db, master with Sentinel, "
                f"and with rediss:// or sentinels://, {', '.join(_TLS_OPTIONS)}"
            )
        tls = options if secure else None
        sentinels = tuple(
            cls(host, port, username=sentinel_user, password=sentinel_password, tls=tls)
            for host, port in places
        )
        return cls(
            host="" if by_sentinel else places[0][0],
            port=places[0][1],
            path=unquote(parts.path) if on_socket else None,
            db=db,
            username=unquote(parts.username or "") or None,
            password=password or unquote(parts.password or "") or None,
            tls=tls,
            sentinels=sentinels if by_sentinel else (),
            master=master,
        )

    def __str__(self) -> str:
        if self.sentinels:
            return f"{','.join(map(str, self.sentinels))} (Sentinel, for {self.master})"
        return self.path or (f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}")

    def ssl_context(self) -> ssl.SSLContext | None:
        if self.tls is None:
            return None
        context = ssl.create_default_context(cafile=self.tls.get("ssl_ca_certs"))
        if "ssl_certfile" in self.tls:
            context.load_cert_chain(self.tls["ssl_certfile"], self.tls.get("ssl_keyfile"))
        return context

    def for_celery(self) -> dict[str, Any]:
        login = ":".join(quote(part or "", safe="") for part in (self.username, self.password))
        login = f"{login}@" if self.password else ""
        if self.path:
            return {
                "broker_url": f"redis+socket://{login}{self.path}"
                + f"?virtual_host={self.db}" * bool(self.db)
            }
        verified = {"ssl_cert_reqs": ssl.CERT_REQUIRED, "ssl_check_hostname": True}
        return {
            # Under Sentinel this host is only shown, since our transport finds the primary itself.
            "broker_url": f"redis://{login}{self.sentinels[0] if self.sentinels else self}/{self.db}",
            "broker_use_ssl": None if self.tls is None else self.tls | verified,
        }
