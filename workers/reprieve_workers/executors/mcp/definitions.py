"""The servers in force: those of the settings and of an `mcpServers` file, with presets filled in."""

import json
import os
import re
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from reprieve_scheduler.errors import SettingsError
from reprieve_scheduler.settings.model import Settings
from reprieve_scheduler.settings.servers import McpServer

PLAYWRIGHT_PACKAGE = "@playwright/mcp@0.0.86"
INSIDE_WORKER = "STARTED_BY_REPRIEVE"
_VARIABLE = re.compile(r"\$\{(?:env:)?(\w+)(?::-([^}]*))?\}")


class UnsetVariable(Exception):
    pass


def servers_in(settings: Settings) -> dict[str, McpServer]:
    servers = (_read_file(settings.mcp_file) if settings.mcp_file else {}) | settings.mcp
    return {name: _playwright(server) if server.preset else server for name, server in servers.items()}


def expand(text: str, variables: Mapping[str, str]) -> str:
    """Fills in ${NAME} and ${NAME:-default}, so that secrets can stay out of the settings."""

    def value(match: re.Match[str]) -> str:
        found = variables.get(match[1]) if match[2] is None else variables.get(match[1]) or match[2]
        if found is None:
            raise UnsetVariable(f"its settings use ${{{match[1]}}}, which is not in the worker's environment")
        return found

    return _VARIABLE.sub(value, text)


def _read_file(path: Path) -> dict[str, McpServer]:
    try:
        document = json.loads(path.expanduser().read_bytes())
    except OSError as error:
        raise SettingsError(f"mcp_file {path} cannot be read: {error.strerror}") from None
    except ValueError as error:
        raise SettingsError(f"mcp_file {path} is not valid JSON: {error}") from None
    entries = document.get("mcpServers") if isinstance(document, dict) else None
    if not isinstance(entries, dict) or not all(isinstance(entry, dict) for entry in entries.values()):
        raise SettingsError(f'mcp_file {path} must look like {{"mcpServers": {{"name": {{"command": …}}}}}}')
    return {
        re.sub(r"[^\w-]", "_", name, flags=re.ASCII): _from_entry(entry, f"mcp_file {path}, server {name}")
        for name, entry in entries.items()
        if not entry.get("disabled") and not _is_our_own(entry)
    }


def _is_our_own(entry: dict[str, Any]) -> bool:
    """A client's file may well list `reprieve mcp`, and serving that would never end."""
    return bool(
        re.search(r"""\breprieve['", \[]+mcp['"]""", f"{entry.get('command')!r}, {entry.get('args')}")
    )


def _from_entry(entry: dict[str, Any], place: str) -> McpServer:
    """Other programs keep keys of their own in these files, so unknown ones are passed over."""
    fields = {name: value for name, value in entry.items() if name in McpServer.model_fields}
    if not isinstance(arguments := entry.get("args", []), list):
        raise SettingsError(f"{place}: args must be a list")
    if "command" in entry:
        fields["command"] = [entry["command"], *arguments]
    try:
        return McpServer(**{"sse": entry.get("type") == "sse"} | fields)
    except ValidationError as error:
        first = error.errors()[0]
        where = "".join(f", {part}" for part in first["loc"])
        raise SettingsError(f"{place}{where}: {first['msg'].removeprefix('Value error, ')}") from None


def _playwright(server: McpServer) -> McpServer:
    installed = shutil.which("playwright-mcp")
    program = server.command or ([installed] if installed else ["npx", "--yes", PLAYWRIGHT_PACKAGE])
    flags = ["--headless", "--isolated"]
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium and not {"--browser", "--executable-path"} & set(program):
        flags += ["--executable-path", chromium]
    if os.geteuid() == 0:
        flags.append("--no-sandbox")  # Chromium does not start as root without it.
    changes = {"command": (*program, *flags), "stateful": True, "category": server.category or "browser"}
    return server.model_copy(update=changes)
