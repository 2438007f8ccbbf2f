"""Settings come from the current folder alone. Whoever put a file elsewhere is told that it has no effect."""

import logging
import tomllib
from collections.abc import Collection, Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from dotenv import dotenv_values

from reprieve_scheduler.errors import SettingsError
from reprieve_scheduler.settings.model import Settings
from reprieve_scheduler.settings.sources import PREFIX

log = logging.getLogger("reprieve.settings")

_NAMES = ("reprieve.toml", ".env")


def settings_files(folder: Path) -> list[Path]:
    return [file for name in _NAMES if _has_settings(file := folder / name)]


def unread_files(folder: Path) -> list[Path]:
    """The nearest of each name in or above `folder`, unless it is the current folder's."""
    folder = folder.resolve()
    nearest = (
        next(filter(_has_settings, (each / name for each in (folder, *folder.parents))), None)
        for name in _NAMES
    )
    return [file for file in nearest if file and file.parent != Path.cwd()]


def report_unread(
    files: Iterable[Path], settings: Settings, *, sandboxed: bool, keys: Collection[str] | None = None
) -> None:
    """Warns of a file that sets what `settings` lack, or any of `keys` that they lack.

    Raises SettingsError if it asks for a sandbox that commands will not have, unless `settings` chose that.
    """
    for file in files:
        table = _table(file)
        unread = f"{file} is not read, since settings come from the current folder ({Path.cwd()})"
        if _asks_for_sandbox(table) and not sandboxed and "enabled" not in settings.sandbox.model_fields_set:
            raise SettingsError(
                f"{unread}, so commands would run without the sandbox that it turns on: start Reprieve in "
                f"{file.parent}, or set REPRIEVE_SANDBOX__ENABLED to true or false"
            )
        wanted = Settings.model_fields if keys is None else keys
        if lost := [key for key in table if key in wanted and key not in settings.model_fields_set]:
            _warn_once(f"{unread}. It sets {', '.join(lost)}")


@cache
def _warn_once(text: str) -> None:
    log.warning("%s", text)


def _has_settings(file: Path) -> bool:
    with suppress(OSError):
        return file.is_file() and (file.name != ".env" or bool(_table(file)))
    return False


def _table(file: Path) -> dict[str, Any]:
    """Enough of a file to say what it sets. Its mistakes are for whoever does read it to name."""
    table: dict[str, Any] = {}
    with suppress(OSError, ValueError, RecursionError):
        text = file.read_text(encoding="utf-8-sig")
        if file.name != ".env":
            return tomllib.loads(text)
        if PREFIX in text.upper():
            for name, value in dotenv_values(file, interpolate=False, encoding="utf-8-sig").items():
                if value and name.upper().startswith(PREFIX):
                    key, _, rest = name[len(PREFIX) :].lower().partition("__")
                    table.setdefault(key, {})[rest] = value
    return table


def _asks_for_sandbox(table: dict[str, Any]) -> bool:
    section = table.get("sandbox")
    enabled = section.get("enabled") if isinstance(section, dict) else None
    if enabled is None:
        return bool(table.get("tenants"))
    return str(enabled).lower() not in ("false", "f", "no", "n", "off", "0")
