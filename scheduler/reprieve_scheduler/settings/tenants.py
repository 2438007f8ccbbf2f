"""The settings of tenants, and whose a bearer token is."""

import hashlib
import hmac
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field, PositiveInt, SecretStr

from reprieve_policies.limits.tenants import Priority
from reprieve_policies.quantities import AnyCase, Words
from reprieve_scheduler.settings.sections import ResourceSettings, Section
from reprieve_scheduler.settings.webhooks import WebhookSettings


def check_name(name: str) -> str:
    """In lower case, because that is how the name in a variable is read."""
    if not (isinstance(name, str) and re.fullmatch(r"[a-z0-9_-]{1,64}", name)):
        raise ValueError("a tenant's name must be 1 to 64 lower-case letters, digits, - and _")
    return name


def check_token(token: SecretStr) -> SecretStr:
    if not re.fullmatch(r"[\w.~+/=-]{16,}", token.get_secret_value(), re.ASCII):
        raise ValueError("a token must be 16 or more letters, digits and -._~+/=; put commas between tokens")
    return token


def split_tokens(given: object) -> object:
    return given.replace(",", " ").split() if isinstance(given, str) else given


TenantName = Annotated[str, AfterValidator(check_name)]
Tokens = Annotated[
    tuple[Annotated[SecretStr, AfterValidator(check_token)], ...], BeforeValidator(split_tokens)
]


class TenantSettings(Section):
    workspace_roots: tuple[Path, ...] | None = Field(default=None, min_length=1)
    tools: Words = ("*",)
    max_running: PositiveInt | None = None
    priority: Annotated[Priority, AnyCase] = "normal"
    resources: ResourceSettings = ResourceSettings()
    tokens: Tokens = ()
    webhook: WebhookSettings | None = None


@dataclass(frozen=True)
class Bearer:
    tenant: str | None
    id: str
    """Tells one token from another, and gives none away."""


class Bearers:
    """Those who may use a server: the tenants, and the holders of `others`, who have no tenant."""

    def __init__(self, tenants: Mapping[str, TenantSettings], others: Iterable[SecretStr]) -> None:
        held = [(None, others), *((name, tenant.tokens) for name, tenant in tenants.items())]
        self._all = [Bearer(name, _id(each.get_secret_value())) for name, tokens in held for each in tokens]

    def __len__(self) -> int:
        return len(self._all)

    def of(self, token: str) -> Bearer | None:
        """None for an unknown token. The time taken does not depend on which one it is, or is like."""
        id = _id(token)
        matches = [bearer for bearer in self._all if hmac.compare_digest(bearer.id, id)]
        return matches[0] if matches else None


def _id(token: str) -> str:
    # Stored names of MCP runs hold this digest, so it must not change.
    return hashlib.blake2b(token.encode(errors="replace"), digest_size=16, person=b"reprieve-mcp").hexdigest()
