"""Reading settings from the environment and files, and saying what is wrong with them."""

import io
import json
import os
import re
import tomllib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, get_args, get_origin

from dotenv.parser import parse_stream
from dotenv.variables import parse_variables
from pydantic import ValidationError
from pydantic_settings import BaseSettings, EnvSettingsSource, InitSettingsSource, PydanticBaseSettingsSource

from reprieve_scheduler.errors import SettingsError, did_you_mean

PREFIX = "REPRIEVE_"
_OUR_LINE = re.compile(rf"^[ \t]*(?:(?:export|set|setx|env)[ \t]+)?([\"']?(?:\$env:)?){PREFIX}", re.I | re.M)
_SINGLE_QUOTED = re.compile(r"[^=]*+=[ \t]*'((?:\\.|[^'\\])*+)'", re.DOTALL)
_TOML_KEY = r"""(?:[\w-]++|"[^"\n]*+"|'[^'\n]*+')"""
_TOO_MANY_DOTS = re.compile(rf"(?:^|[{{,])[ \t\[]*+(?:{_TOML_KEY}[ \t]*+\.[ \t]*+){{50}}", re.M)
_LONGEST_FILE = 1_000_000
_LONGEST_QUOTED = 250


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
        for name in map(str.upper, self._given):
            if path_of(name)[0] not in self.settings_cls.model_fields or len(name) > _LONGEST_QUOTED:
                advice = _advice_for(self.settings_cls, name)
                raise SettingsError(f"{_short(name)} in {self._origin} is not a setting{advice}")
        self.env_vars = {name.lower(): self._as_json(name, value) for name, value in self._given.items()}
        settings = super().__call__()
        for name in self._given:
            # Keys are read in lower case, but the name of a server's own variable must keep its case.
            if (path := path_of(name))[0] == "mcp" and path[2:3] == ("env",) and len(path) == 4:
                variables = settings["mcp"][path[1]]["env"]
                variables.pop(path[3], None)
                variables[name.rpartition("__")[2]] = self._given[name]
        return settings

    def _as_json(self, name: str, value: str) -> str:
        """A list or a table, as the JSON that pydantic wants. Anything else stays as it is."""
        kind = _type_at(self.settings_cls, path_of(name))
        is_list = get_origin(kind) is tuple
        if not (is_list or _is_table(kind)):
            return value
        is_command = path_of(name)[-1] == "command"  # Its own validator splits text, as a shell would.
        with suppress(ValueError, RecursionError):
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


def path_of(name: str) -> tuple[str, ...]:
    return tuple(name[len(PREFIX) :].lower().split("__"))


def _text(name: str) -> str:
    file = Path(name)
    if not os.path.lexists(file) or (name == ".env" and file.is_dir()):  # That is a virtual environment.
        return ""
    if file.is_fifo():
        raise SettingsError(f"{name} is a named pipe, which cannot be read by several processes: use a file")
    try:
        with file.open(encoding="utf-8-sig") as opened:
            text = opened.read(_LONGEST_FILE + 1)
    except UnicodeDecodeError:
        raise SettingsError(f"{name} is not UTF-8 text: save it as UTF-8") from None
    except OSError as error:
        cause = "it is a link to nothing" if isinstance(error, FileNotFoundError) else error.strerror
        raise SettingsError(f"{name} cannot be read: {cause}") from None
    if len(text) > _LONGEST_FILE:
        raise SettingsError(f"{name} has over {_LONGEST_FILE:,} characters: is it the right file?")
    return text


class DotenvEntry(NamedTuple):
    name: str
    value: str
    unexpanded: str


def dotenv_entries() -> list[DotenvEntry]:
    """Every assignment in .env, ours or not, in order."""
    entries, known = [], dict(os.environ)
    for entry in parse_stream(io.StringIO(_text(".env"))):
        # python-dotenv would skip the line, and the setting would silently keep its default.
        source = entry.original.string
        ours = _OUR_LINE.search(source)
        if ours and (entry.error or entry.value is None or ours[1].startswith("$")):
            line = entry.original.line + source.count("\n", 0, ours.start())
            raise SettingsError(f".env, line {line}: write a setting as NAME=value, with every quote closed")
        if entry.key is None or entry.value is None:
            continue
        # python-dotenv would also fill in ${NAME} between single quotes, where a shell and Compose do not.
        if quoted := _SINGLE_QUOTED.match(source):
            known[entry.key] = as_written = quoted[1].replace("\\'", "'")
        else:
            as_written = entry.value
            known[entry.key] = "".join(part.resolve(known) for part in parse_variables(as_written))
        entries.append(DotenvEntry(entry.key, known[entry.key], as_written))
    return entries


def dotenv_variables() -> dict[str, str]:
    return {entry.name: entry.value for entry in dotenv_entries()}


def _toml() -> dict[str, Any]:
    text = _text("reprieve.toml")
    try:
        if _TOO_MANY_DOTS.search(text):  # The parser's time and memory grow with the square of their count.
            raise RecursionError
        return tomllib.loads(text)
    except RecursionError:
        raise SettingsError("reprieve.toml is nested too deeply") from None
    except ValueError as error:
        raise SettingsError(f"reprieve.toml is not valid TOML: {_short(str(error))}") from None


def from_surroundings(settings_cls: type[BaseSettings]) -> tuple[PydanticBaseSettingsSource, ...]:
    return (
        _Variables(settings_cls, os.environ, "the environment"),
        _Variables(settings_cls, dotenv_variables(), ".env"),
        InitSettingsSource(settings_cls, _toml()),
    )


def _short(text: str) -> str:
    return text if len(text) <= _LONGEST_QUOTED else f"{text[:100]}…{text[-100:]}"


def _nested(model: Any, words: list[str]) -> list[str] | None:
    """The path of the setting that these words spell, wherever it is that they nest."""
    if not words:
        return []
    is_open = get_origin(model) is dict
    for n in range(1, len(words) + 1):
        key = "_".join(words[:n])
        inner = _type_at(model, (key,))
        rest = _nested(inner, words[n:]) if inner else None
        if rest is not None and (rest or not (is_open and _is_table(inner))):  # A name alone is no setting.
            return [key, *rest]
    return None


def _is_table(kind: Any) -> bool:
    return get_origin(kind) is dict or hasattr(kind, "model_fields")


def _advice_for(settings_cls: type[BaseSettings], name: str) -> str:
    words = re.findall(r"[a-z0-9]+", name[len(PREFIX) : _LONGEST_QUOTED].lower())[:12]
    if path := _nested(settings_cls, words):
        return f" (did you mean {PREFIX}{'__'.join(path).upper()}?)"
    known = [
        f"{PREFIX}{key}{inner}".upper()
        for key in settings_cls.model_fields
        for inner in [f"__{each}" for each in _keys_at(settings_cls, (key,))] or [""]
    ]
    return did_you_mean(name, known, 0.8)


def _keys_at(model: Any, path: tuple[int | str, ...]) -> list[str]:
    return list(getattr(_type_at(model, path), "model_fields", ()))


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
    name = _short(".".join(map(str, first["loc"])))
    if first["type"] == "extra_forbidden":
        known = _keys_at(settings_cls, first["loc"][:-1])
        advice = did_you_mean(str(first["loc"][-1]), known)
        if not advice and first["loc"][-1] in settings_cls.model_fields:
            advice = ": move it above the first [table] of reprieve.toml"
        return f"{name} is not a setting{advice or ': use one of ' + ', '.join(known)}"
    problem = first["msg"].removeprefix("Value error, ").replace("a valid tuple", 'a list, such as ["a"]')
    problem = re.sub(r"\S{250,}", lambda long: _short(long[0]), problem)
    return f"setting {name}: {problem}" if name else f"settings: {problem}"
