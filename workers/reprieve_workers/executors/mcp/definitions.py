"""The servers in force: those of the settings and of an `mcpServers` file, with presets filled in."""

import os
import shutil

from reprieve_scheduler.settings.mcp_file import read_mcp_file
from reprieve_scheduler.settings.model import Settings
from reprieve_scheduler.settings.servers import McpServer

PLAYWRIGHT_PACKAGE = "@playwright/mcp@0.0.86"
INSIDE_WORKER = "STARTED_BY_REPRIEVE"


def servers_in(settings: Settings) -> dict[str, McpServer]:
    servers = (read_mcp_file(settings.mcp_file) if settings.mcp_file else {}) | settings.mcp
    return {name: _playwright(server) if server.preset else server for name, server in servers.items()}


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
