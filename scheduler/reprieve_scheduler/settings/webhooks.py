"""The settings of a webhook."""

import base64
import hashlib
import re
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, SecretStr

from reprieve_scheduler.settings.sections import Section

HOW_TO_MAKE_A_SECRET = 'make one with: echo "whsec_$(openssl rand -base64 32)"'


def _check_url(url: SecretStr) -> SecretStr:
    text = url.get_secret_value().strip()
    try:
        parts = urlsplit(text)
        is_sound = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:  # Its message would quote the URL, which may hold a key.
        is_sound = False
    if not is_sound or re.search(r"[\0-\x20\x7f]", text):
        raise ValueError("it must be an http or https URL, such as https://agents.example.com/reprieve")
    return SecretStr(text)


def _check_secret(secret: SecretStr) -> SecretStr:
    text = secret.get_secret_value().strip()
    encoded = text.removeprefix("whsec_").rstrip("=")
    try:
        size = len(base64.b64decode(encoded + "=" * (-len(encoded) % 4), validate=True))
    except ValueError:
        size = 0
    if not 24 <= size <= 64:
        raise ValueError(f"a secret is whsec_ and then 24 to 64 bytes in base64; {HOW_TO_MAKE_A_SECRET}")
    return SecretStr(text)


def _split(given: object) -> object:
    if isinstance(given, list) and all(isinstance(each, str) for each in given):
        given = " ".join(given)
    return given.replace(",", " ").split() if isinstance(given, str) else given


class WebhookSettings(Section):
    url: Annotated[SecretStr, AfterValidator(_check_url)]
    secret: Annotated[
        tuple[Annotated[SecretStr, AfterValidator(_check_secret)], ...], BeforeValidator(_split)
    ] = ()
    """Only a worker insists on one, so that agents can share its settings file without the secret."""

    @property
    def url_digest(self) -> str:
        """Tells one URL from another. It is too short to confirm a guess at a key in the URL."""
        return hashlib.sha256(self.url.get_secret_value().encode(errors="replace")).hexdigest()[:6]
