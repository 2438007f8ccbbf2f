"""Reading settings from the environment and files, and saying what is wrong with them."""

import io
import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, get_args, get_origin

from dotenv import dotenv_values
from dotenv.parser import parse_stream
from pydantic import BaseModel, ValidationError
from pydantic_settings import BaseSettings, EnvSettingsSource, InitSettingsSource, PydanticBaseSettingsSource
from pydantic_settings import SettingsError as UnparsableVariable

from reprieve_scheduler.errors import SettingsError, did_you_mean

PREFIX = "REPRIEVE_"


class _Variables(EnvSettingsSource):
    """Variables from the environment or from .env. An unknown one with our prefix is an error."""

    def __init__(
        self, settings_cls: type[BaseSettings], variables: Mapping[str, str | None], origin: str
    ) -> None:
        super().__init__(settings_cls)
        self._origin = origin
        self.env_vars = {
            name.lower(): value
            for name, value in variables.items()
            if value and name.upper().startswith(PREFIX)
        }

    def __call__(self) -> dict[str, Any]:
        known = [PREFIX + name.upper() for name in self.settings_cls.model_fields]
        for name in map(str.upper, self.env_vars):
            if name.partition("__")[0] not in known:
                raise SettingsError(
                    f"{name} in {self._origin} is not a setting{did_you_mean(name, known, 0.8)}"
                )
        try:
            return super().__call__()
        except UnparsableVariable as error:
            name = PREFIX + str(error).split('"')[1].upper()
            raise SettingsError(
                f'{name} in {self._origin} must be JSON, such as ["a", "b"] for a list; '
                f"set one key of a table as {name}__KEY"
            ) from None


def _text(name: str) -> str:
    try:
        return Path(name).read_text(encoding="utf-8-sig") if Path(name).is_file() else ""
    except UnicodeDecodeError:
        raise SettingsError(f"{name} is not UTF-8 text: save it as UTF-8") from None
    except OSError as error:
        raise SettingsError(f"{name} cannot be read: {error.strerror}") from None


def _dotenv() -> dict[str, str | None]:
    text = _text(".env")
    for line in parse_stream(io.StringIO(text)):
        # python-dotenv would skip the line, and the setting would silently keep its default.
        is_ours = line.original.string.strip().removeprefix("export").lstrip().upper().startswith(PREFIX)
        if is_ours and (line.error or line.value is None):
            raise SettingsError(f".env, line {line.original.line}: write a setting as NAME=value")
    return dotenv_values(stream=io.StringIO(text)) if PREFIX in text.upper() else {}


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


def _keys_at(model: Any, path: tuple[int | str, ...]) -> list[str]:
    for part in path:
        if get_origin(model) is dict:
            model = get_args(model)[1]
        elif isinstance(model, type) and issubclass(model, BaseModel) and part in model.model_fields:
            model = model.model_fields[str(part)].annotation
    return list(getattr(model, "model_fields", ()))


def explain(settings_cls: type[BaseSettings], error: ValidationError) -> str:
    first = error.errors()[0]
    name = ".".join(map(str, first["loc"]))
    if first["type"] == "extra_forbidden":
        known = _keys_at(settings_cls, first["loc"][:-1])
        advice = did_you_mean(str(first["loc"][-1]), known)
        if not advice and first["loc"][-1] in settings_cls.model_fields:
            advice = ": move it above the first [table] of reprieve.toml"
        return f"{name} is not a setting{advice or ': use one of ' + ', '.join(known)}"
    problem = first["msg"].removeprefix("Value error, ").replace("a valid tuple", 'a list, such as ["a"]')
    return f"setting {name}: {problem}" if name else f"settings: {problem}"
