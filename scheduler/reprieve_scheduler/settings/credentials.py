"""Finds the passwords and keys that are masked although no rule names them. They never leave this host."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import count
from typing import Any
from urllib.parse import unquote

from pydantic import SecretStr

from reprieve_policies.limits.rules import SharedRules
from reprieve_scheduler.errors import SettingsError
from reprieve_scheduler.masking import SHORTEST_SECRET
from reprieve_scheduler.settings import sources
from reprieve_scheduler.settings.mcp_file import UnsetVariable, expand, read_mcp_file
from reprieve_scheduler.settings.model import Settings

_Found = Iterator[tuple[str, str]]

_SHORTEST_KEY = 16
_SAYS_SECRET = re.compile(
    r"(key|token|secret|passw(or)?d|passphrase)s?(?![a-z])|(?<![a-z])(pass|pwd|pat)$|authorization|(?<![a-z])(auth|cookie)$"
)
_SAYS_OTHERWISE = re.compile(r"git_config_key_\d+")
_ABOUT_ONE = re.compile(r"_(UR[LI]|ENDPOINT|NAME|TYPE|PREFIX|HEADER|ALGORITHM)$", re.I)
_LOGIN = re.compile(r"://([^/\s:]*?)(?::([^/\s]*))?@")
_PARAMETER = re.compile(r"(?<![\w-])([\w-]++)=([^&;\s]+)")
_AFTER_SCHEME = re.compile(r"\b(?:[Bb]earer|Basic|Token) ([\w.~+/=-]+)")
_REFERENCE = re.compile(r"\$\{[^}]*\}|\$[A-Z_]+")
_RANDOM = re.compile(r"(?<![a-z\d])(?=[a-z]*+\d)(?=\d*+[a-z])[a-z\d]{16}|[\da-f]{8}(-[\da-f]{4}){3}", re.I)
_FILE_NAME = re.compile(
    r"[\w./-]+\.(pem|key|json|p8|p12|pfx|jks|gpg|asc|pub|crt|txt|ya?ml|toml)|([a-z._-]+/)+[a-z_-]+\d{0,5}"
)
_BASE64 = re.compile(r"(?=.*[a-z])(?=.*[A-Z])[A-Za-z\d+/=]+")


def credentials(settings: Settings, rules: SharedRules | None = None) -> dict[str, str]:
    """By name: Reprieve's own, and those in the environment and .env, whether in force or outranked."""
    variables, found = list(os.environ.items()), list(_in_settings(settings.model_dump()))
    with suppress(SettingsError):  # Whoever needs these files has reported what is wrong with them.
        on_file = sources.dotenv_entries()[::-1]
        variables += [(each.name, each.value) for each in on_file]
        variables += [(each.name, each.unexpanded) for each in on_file]
        for source in sources.from_surroundings(Settings):
            found += _in_settings(source())
        for name, server in read_mcp_file(settings.mcp_file).items() if settings.mcp_file else ():
            found += _in_settings(server.model_dump(), ("mcp", name))
    named = {name for rule in (rules or settings).tools.values() for name in rule.secrets or ()}
    # Variables come first, since a command can use a value that is shown by its variable's name.
    return _by_name(
        [
            *((name, value) for name, value in variables if name in named and len(value) >= SHORTEST_SECRET),
            *(each for variable in variables for each in _in_variable(*variable)),
            *found,
        ]
    )


def _by_name(found: list[tuple[str, str]]) -> dict[str, str]:
    """Further values of one name are numbered."""
    values: dict[str, str] = {}
    for name, value in found:
        if value.strip() and not _REFERENCE.fullmatch(value):
            plain = re.sub(r"[^\w. -]", "_", name, flags=re.ASCII)[:150]
            names = (f"{plain} {n}" if n > 1 else plain for n in count(1))
            values[next(each for each in names if values.get(each, value) == value)] = value
    return values


def _in_variable(name: str, value: str) -> _Found:
    if name.upper().startswith(sources.PREFIX):
        if sources.path_of(name)[0] != "mcp":
            yield from _in_setting(name, value)
        return
    if _says_secret(name) and _could_be_key(value) and (_RANDOM.search(value) or not _ABOUT_ONE.search(name)):
        yield name, value
    yield from _within(name, value)


def _in_settings(value: Any, path: tuple[str, ...] = ()) -> _Found:
    if isinstance(value, Mapping):
        for key, each in value.items():
            yield from _in_settings(each, (*path, str(key)))
    elif isinstance(value, list | tuple):
        for before, each in zip(["", *value], value, strict=False):
            is_flag = isinstance(before, str) and before.startswith("-") and "=" not in before
            yield from _in_settings(each, (*path, before.lstrip("-")) if is_flag else path)
    elif isinstance(value, str | SecretStr):
        text = value.get_secret_value() if isinstance(value, SecretStr) else value
        if path[0] in ("mcp", "lsp"):
            yield from _of_server(path, text)
        else:
            yield from _in_setting(".".join(path), text)


def _in_setting(name: str, text: str) -> _Found:
    """Reprieve's own are masked however short they are."""
    if re.search(r"(tokens|webhook[._]+secret)$", name, re.I):
        yield from ((name, token) for token in re.findall(r"""[^\s,"'\[\]]+""", text))
    elif name.lower().endswith(("password", "secret", "token")):
        yield name, text
    elif name.lower().endswith("url"):
        for password in re.findall(r"://[^/:]*+:([^/]+)@", text):
            yield from _escaped_or_not(f"{name} password", password)
        if re.search(r"webhook[._]+url$", name, re.I):
            yield from _keys_in_url(name, text)


def _keys_in_url(name: str, url: str) -> _Found:
    """Some services put the key in the path."""
    return ((f"{name} key", part) for part in re.split(r"[/?&=]", url)[3:] if _RANDOM.search(part))


def _of_server(path: tuple[str, ...], text: str) -> _Found:
    """A server's settings also hold ordinary values, such as a level of logging or a content type."""
    name, section = ".".join(path), "".join(path[2:3])
    with suppress(UnsetVariable):
        text = expand(text, os.environ)
    if section == "rename" or "${" in text:
        return
    yield from (parts := list(_within(name, text, SHORTEST_SECRET)))
    if section == "url":
        yield from _keys_in_url(name, text)
    elif not parts:
        said = _says_secret(path[-1])
        # TOKEN is a secret however it looks, but TOKEN_TYPE may well be a word.
        shortest = SHORTEST_SECRET if said and said.end() == len(said.string) else _SHORTEST_KEY
        if (said or (section == "headers" and _RANDOM.search(text))) and _could_be_key(text, shortest):
            yield name, text


def _within(name: str, value: str, shortest: int = _SHORTEST_KEY) -> _Found:
    """A URL's password, or a token in place of its user; `password=…`; and `Bearer …`."""
    yield from ((name, token) for token in _AFTER_SCHEME.findall(value) if len(token) >= shortest)
    for user, password in _LOGIN.findall(value):
        if len(password) >= shortest:
            yield from _escaped_or_not(f"{name} password", password)
        elif _RANDOM.search(user):
            yield from _escaped_or_not(f"{name} password", user)
    for parameter, text in _PARAMETER.findall(value):
        if _says_secret(parameter) and _could_be_key(text, shortest):
            yield from _escaped_or_not(f"{name} {parameter.lstrip('-')}", text)


def _escaped_or_not(name: str, in_url: str) -> _Found:
    return ((name, each) for each in (unquote(in_url), in_url))


def _says_secret(name: str) -> re.Match[str] | None:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()
    return None if _SAYS_OTHERWISE.fullmatch(words) else _SAYS_SECRET.search(words)


def _could_be_key(value: str, shortest: int = _SHORTEST_KEY) -> bool:
    return len(value.strip()) >= shortest and not _is_path(value)


def _is_path(value: str) -> bool:
    if value.startswith("/"):  # So does one key in 64, if it is in base64.
        top = value.split("/")[1]
        return not _BASE64.fullmatch(value) or bool(top and os.path.lexists(f"/{top}"))
    starts_as_one = value.startswith(("./", "../", "~/", "$HOME/", "${HOME}/"))
    return starts_as_one or bool(_FILE_NAME.fullmatch(value)) or os.path.lexists(value)
