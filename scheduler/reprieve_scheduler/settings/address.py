"""Where Redis is, in the forms that our link and kombu each need."""

import ssl
from dataclasses import dataclass, field
from typing import Any, Self
from urllib.parse import parse_qsl, quote, unquote, urlsplit

_TLS_OPTIONS = ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile")
_SHAPE = "use redis://[user:password@]host[:port][/db], rediss://… for TLS, or unix:///path"


@dataclass(frozen=True)
class Address:
    host: str = ""
    port: int = 6379
    path: str | None = None
    db: int = 0
    username: str | None = None
    password: str | None = field(default=None, repr=False)
    tls: dict[str, str] | None = None

    @classmethod
    def parse(cls, url: str, password: str | None = None) -> Self:
        """Errors never quote the URL, which may hold a password."""
        try:
            parts = urlsplit(url.strip())
            options = dict(parse_qsl(parts.query))
            on_socket = parts.scheme == "unix"
            port, db = parts.port or 6379, int(options.pop("db", 0 if on_socket else parts.path[1:] or 0))
        except ValueError:
            raise ValueError(f"not a Redis URL: {_SHAPE}, with / ? # in a password percent-encoded") from None
        if parts.scheme not in ("redis", "rediss", "unix") or not (
            parts.path if on_socket else parts.hostname
        ):
            raise ValueError(f"not a Redis URL: {_SHAPE}")
        if set(options) - set(_TLS_OPTIONS if parts.scheme == "rediss" else ()):
            raise ValueError(f"the URL's only options are db and, with rediss://, {', '.join(_TLS_OPTIONS)}")
        return cls(
            host=parts.hostname or "",
            port=port,
            path=unquote(parts.path) if on_socket else None,
            db=db,
            username=unquote(parts.username or "") or None,
            password=password or unquote(parts.password or "") or None,
            tls=options if parts.scheme == "rediss" else None,
        )

    def __str__(self) -> str:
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
            "broker_url": f"redis://{login}{self}/{self.db}",
            "broker_use_ssl": None if self.tls is None else self.tls | verified,
        }
