"""Settings come from the current folder alone. Whoever put a file elsewhere is told that it has no effect."""

import logging
import os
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
_SWITCH = f"{PREFIX}SANDBOX__ENABLED"
READ_BY_CLIENTS = ("url", "token", "redis_url", "redis_password", "tenant")


def settings_files(folder: Path) -> list[Path]:
    return [file for name in _NAMES if _has_settings(file := folder / name)]


def unread_files(folder: Path) -> list[Path]:
    """Those in or above `folder`, other than the current folder's."""
    try:
        folder, here = folder.resolve(), Path.cwd()
    except FileNotFoundError:  # The current folder has been removed.
        return []
    return [file for each in (folder, *folder.parents) if each != here for file in settings_files(each)]


def report_unread(
    files: Iterable[Path], settings: Settings, *, sandboxed: bool, keys: Collection[str] | None = None
) -> None:
    """Warns of a file that sets what `settings` lack, or any of `keys` that they lack.

    Raises SettingsError if it asks for a sandbox that commands will not have, unless the operator chose that.
    """
    for file in files:
        table = _table(file)
        unread = f"{file} is not read by this program, whose settings come from {Path.cwd()}"
        if _asks_for_sandbox(table) and not sandboxed and not _was_turned_off(settings, file):
            raise SettingsError(
                f"{unread}, so commands would run without the sandbox that it turns on: start Reprieve in "
                f"{file.parent}, or set the variable {_SWITCH} to true or false"
            )
        wanted = Settings.model_fields if keys is None else keys
        if lost := [key for key in table if key in wanted and key not in settings.model_fields_set]:
            _warn_once(f"{unread}. It sets {', '.join(lost)}")


def _was_turned_off(settings: Settings, asking: Path) -> bool:
    """Not by a file in a folder below the one that asks for it: a sandboxed command may have written that."""
    is_below = Path.cwd().is_relative_to(asking.parent)
    if is_below and any("sandbox" in _table(file) for file in settings_files(Path.cwd())):
        return bool(os.environ.get(_SWITCH))
    return "enabled" in settings.sandbox.model_fields_set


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
