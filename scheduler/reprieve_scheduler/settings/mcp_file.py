"""Reads an `mcpServers` file, as other clients keep, and fills in the variables in a server's settings."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from reprieve_scheduler.errors import SettingsError
from reprieve_scheduler.settings.servers import McpServer

_VARIABLE = re.compile(r"\$\{(?:env:)?(\w+)(?::-([^}]*))?\}")


class UnsetVariable(Exception):
    pass


def expand(text: str, variables: Mapping[str, str]) -> str:
    """Fills in ${NAME} and ${NAME:-default}, so that secrets can stay out of the settings."""

    def value(match: re.Match[str]) -> str:
        found = variables.get(match[1]) if match[2] is None else variables.get(match[1]) or match[2]
        if found is None:
            raise UnsetVariable(f"its settings use ${{{match[1]}}}, which is not in the worker's environment")
        return found

    return _VARIABLE.sub(value, text)


def read_mcp_file(path: Path) -> dict[str, McpServer]:
    try:
        document = json.loads(path.expanduser().read_bytes())
    except OSError as error:
        raise SettingsError(f"mcp_file {path} cannot be read: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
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
