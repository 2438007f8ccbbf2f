"""Reading settings from the environment and files, and saying what is wrong with them."""

import io
import json
import os
import re
import tomllib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, get_args, get_origin

from dotenv import dotenv_values
from dotenv.parser import parse_stream
from pydantic import ValidationError
from pydantic_settings import BaseSettings, EnvSettingsSource, InitSettingsSource, PydanticBaseSettingsSource

from reprieve_scheduler.errors import SettingsError, did_you_mean

PREFIX = "REPRIEVE_"
_OUR_LINE = re.compile(rf"^[ \t]*(?:(?:export|set|setx|env)[ \t]+)?([\"']?(?:\$env:)?){PREFIX}", re.I | re.M)


class _Variables(EnvSettingsSource):
    """Variables from the environment or from .env. An unknown one with our prefix is an error."""

    def __init__(
        self, settings_cls: type[BaseSettings], variables: Mapping[str, str | None], origin: str
    ) -> None:
        super().__init__(settings_cls)
        self._origin = origin
        self._given = {
            name: value for name, value in variables.items() if value and name.upper().startswith(PREFIX)
        }

    def __call__(self) -> dict[str, Any]:
        known = [PREFIX + name.upper() for name in self.settings_cls.model_fields]
        for name in map(str.upper, self._given):
            if name.partition("__")[0] not in known:
                raise SettingsError(
                    f"{name} in {self._origin} is not a setting{did_you_mean(name, known, 0.8)}"
                )
        self.env_vars = {name.lower(): self._as_json(name, value) for name, value in self._given.items()}
        settings = super().__call__()
        for name in self._given:
            # Keys are read in lower case, but the name of a server's own variable must keep its case.
            if (path := _path(name))[0] == "mcp" and path[2:3] == ("env",) and len(path) == 4:
                variables = settings["mcp"][path[1]]["env"]
                variables.pop(path[3], None)
                variables[name.rpartition("__")[2]] = self._given[name]
        return settings

    def _as_json(self, name: str, value: str) -> str:
        """A list or a table, as the JSON that pydantic wants. Anything else stays as it is."""
        kind = _type_at(self.settings_cls, _path(name))
        is_list = get_origin(kind) is tuple
        if not (is_list or get_origin(kind) is dict or hasattr(kind, "model_fields")):
            return value
        is_command = _path(name)[-1] == "command"  # Its own validator splits text, as a shell would.
        with suppress(ValueError):
            parsed = json.loads(value)
            if isinstance(parsed, (list, str) if is_command else list if is_list else dict) or parsed is None:
                return value
        if is_command and not value.lstrip().startswith("["):
            return json.dumps(value)
        if is_list and not value.lstrip().startswith(("[", "{", "'", '"')):
            return json.dumps([item.strip() for item in value.split(",") if item.strip()])
        shape = (
            'a list, such as a,b or ["a", "b"]' if is_list else f"JSON; set one of its keys as {name}__KEY"
        )
        raise SettingsError(f"{name} in {self._origin} must be {shape}")


def _path(name: str) -> tuple[str, ...]:
    return tuple(name[len(PREFIX) :].lower().split("__"))


def _text(name: str) -> str:
    try:
        return Path(name).read_text(encoding="utf-8-sig") if Path(name).is_file() else ""
    except UnicodeDecodeError:
        raise SettingsError(f"{name} is not UTF-8 text: save it as UTF-8") from None
    except OSError as error:
        raise SettingsError(f"{name} cannot be read: {error.strerror}") from None


def _dotenv() -> dict[str, str | None]:
    text = _text(".env")
    for entry in parse_stream(io.StringIO(text)):
        # python-dotenv would skip the line, and the setting would silently keep its default.
        source = entry.original.string
        ours = _OUR_LINE.search(source)
        if ours and (entry.error or entry.value is None or ours[1].startswith("$")):
            line = entry.original.line + source.count("\n", 0, ours.start())
            raise SettingsError(f".env, line {line}: write a setting as NAME=value, with every quote closed")
    return dotenv_values(stream=io.StringIO(text)) if PREFIX in text.upper() else {}


def dotenv_variables() -> dict[str, str | None]:
    """Everything in .env, ours or not."""
    return dotenv_values(stream=io.StringIO(_text(".env")))


def from_surroundings(settings_cls: type[BaseSettings]) -> tuple[PydanticBaseSettingsSource, ...]:
    try:
        table = tomllib.loads(_text("reprieve.toml"))
    except tomllib.TOMLDecodeError as error:
        raise SettingsError(f"reprieve.toml is not valid TOML: {error}") from None
    return (
        _Variables(settings_cls, os.environ, "the environment"),
        _Variables(settings_cls, _dotenv(), ".env"),
        InitSettingsSource(settings_cls, table),
    )


def _type_at(model: Any, path: tuple[int | str, ...]) -> Any:
    for part in path:
        if get_origin(model) is dict:
            model = get_args(model)[1]
        elif part in getattr(model, "model_fields", ()):
            model = model.model_fields[part].annotation
            if get_args(model)[1:] == (type(None),):
                model = get_args(model)[0]
        else:
            return None
    return model


def explain(settings_cls: type[BaseSettings], error: ValidationError) -> str:
    first = error.errors()[0]
    name = ".".join(map(str, first["loc"]))
    if first["type"] == "extra_forbidden":
        known = list(getattr(_type_at(settings_cls, first["loc"][:-1]), "model_fields", ()))
        advice = did_you_mean(str(first["loc"][-1]), known)
        if not advice and first["loc"][-1] in settings_cls.model_fields:
            advice = ": move it above the first [table] of reprieve.toml"
        return f"{name} is not a setting{advice or ': use one of ' + ', '.join(known)}"
    problem = first["msg"].removeprefix("Value error, ").replace("a valid tuple", 'a list, such as ["a"]')
    return f"setting {name}: {problem}" if name else f"settings: {problem}"
